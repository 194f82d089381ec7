package cppgen

import (
	"fmt"
	"go/constant"
	"go/token"
	"go/types"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

var basicNames = map[types.BasicKind]string{
	types.Bool: "bool", types.Float32: "float", types.Float64: "double",
	types.Int8: "i8", types.Int16: "i16", types.Int32: "i32", types.Int64: "i64", types.Int: "i64",
	types.Uint8: "u8", types.Uint16: "u16", types.Uint32: "u32", types.Uint64: "u64", types.Uint: "u64", types.Uintptr: "u64",
}

// typeName returns t's C++ type. Types that Go can convert without changing a bit have the same one.
func (u *unit) typeName(t types.Type) string {
	switch lang.RingType(t) {
	case "Context", "Text":
		return lang.RingType(t)
	case "Out":
		return "u32"
	case "Table", "Lookup":
		return lang.RingType(t) + "<" + u.typeName(lang.TypeArgument(t)) + ">"
	}
	switch under := types.Default(t).Underlying().(type) {
	case *types.Basic:
		if name, ok := basicNames[under.Kind()]; ok {
			return name
		}
	case *types.Pointer:
		return u.typeName(under.Elem()) + "*"
	case *types.Array:
		return fmt.Sprintf("Array<%s, %d>", u.typeName(under.Elem()), under.Len())
	case *types.Struct:
		return u.structName(t, under)
	}
	panic(u.unsupported(u.def.Type.Obj().Pos(), "the type "+t.String()))
}

func (u *unit) structName(t types.Type, s *types.Struct) string {
	var fields strings.Builder
	for i := range s.NumFields() {
		fmt.Fprintf(&fields, "  %s %s;\n", u.typeName(s.Field(i).Type()), fieldName(s, i))
	}
	if name, ok := u.structs[fields.String()]; ok {
		return name
	}
	user := ""
	if named, ok := types.Unalias(t).(*types.Named); ok {
		user = named.Obj().Name()
	}
	name := u.name("S", user)
	u.structs[fields.String()] = name

	fmt.Fprintf(&u.typeCode, "\nstruct %s {\n%s};\n", name, &fields)
	for i, offset := range u.Sizes.Offsetsof(slices.Collect(s.Fields())) {
		fmt.Fprintf(&u.typeCode, "static_assert(RB_OFFSET(%s, %s) == %d);\n", name, fieldName(s, i), offset)
	}
	if s.NumFields() > 0 {
		fmt.Fprintf(&u.typeCode, "static_assert(sizeof(%s) == %d);\n", name, u.sizeof(s))
	}
	return name
}

func fieldName(s *types.Struct, i int) string {
	return fmt.Sprintf("f%d_%s", i, alphanumeric(s.Field(i).Name()))
}

// needEqual makes sure that equal has an overload for each struct in t.
func (u *unit) needEqual(t types.Type) {
	switch under := t.Underlying().(type) {
	case *types.Array:
		u.needEqual(under.Elem())
	case *types.Struct:
		name := u.typeName(t)
		if name == "Text" || u.compared[name] {
			return
		}
		u.compared[name] = true
		terms := []string{"true"}
		for i := range under.NumFields() {
			if field := under.Field(i); field.Name() != "_" {
				u.needEqual(field.Type())
				terms = append(terms, fmt.Sprintf("equal(a.%s, b.%[1]s)", fieldName(under, i)))
			}
		}
		fmt.Fprintf(&u.typeCode, "using go::equal;\nRB_INLINE bool equal(const %s& a, const %[1]s& b) {\n  return %s;\n}\n",
			name, strings.Join(terms[min(1, len(terms)-1):], " && "))
	}
}

// constant prints a value of type t exactly.
func (u *unit) constant(v constant.Value, t types.Type) string {
	name := u.typeName(t)
	switch name {
	case "bool":
		return strconv.FormatBool(constant.BoolVal(v))
	case "float":
		x, _ := constant.Float32Val(constant.ToFloat(v)) // the type checker has rounded it
		return floatLiteral(float64(x), 32) + "f"
	case "double":
		x, _ := constant.Float64Val(constant.ToFloat(v))
		return floatLiteral(x, 64)
	}
	v = constant.ToInt(v)
	if n, fits := constant.Int64Val(v); !fits || n == math.MinInt64 {
		return fmt.Sprintf("%s(%sull)", name, v.ExactString())
	}
	return fmt.Sprintf("%s(%s)", name, v.ExactString())
}

// floatLiteral uses decimal only where that needs no rounding, so that no compiler's parser matters.
func floatLiteral(x float64, bits int) string {
	switch {
	case x == 0: // a constant has no -0
		return "0.0"
	case math.Abs(x) < 1e6 && x*1024 == math.Trunc(x*1024):
		digits := strconv.FormatFloat(x, 'f', -1, 64)
		if !strings.Contains(digits, ".") {
			digits += ".0"
		}
		return digits
	}
	return strconv.FormatFloat(x, 'x', -1, bits)
}

// textLiteral prints ring.TextOf(s).
func textLiteral(s string) string {
	var words [(ring.MaxText + 1) / 8]uint64
	for i, b := range append([]byte{byte(len(s))}, s...) {
		words[i/8] |= uint64(b) << (i % 8 * 8)
	}
	literals := make([]string, len(s)/8+1)
	for i := range literals {
		literals[i] = fmt.Sprintf("%#xull", words[i])
	}
	return "Text{{" + strings.Join(literals, ", ") + "}}"
}

func hasInfo(t types.Type, info types.BasicInfo) bool {
	basic, ok := t.Underlying().(*types.Basic)
	return ok && basic.Info()&info != 0
}

func isInteger(t types.Type) bool { return hasInfo(t, types.IsInteger) }

// isAggregate reports whether t is an array or a struct.
func isAggregate(t types.Type) bool {
	_, basic := t.Underlying().(*types.Basic)
	return !basic && !lang.IsPointer(t)
}

// hasPart reports whether t, or an element or a field of it at any depth, has an underlying type that matches.
func hasPart(t types.Type, matches func(types.Type) bool) bool {
	switch under := t.Underlying().(type) {
	case *types.Array:
		return matches(under) || hasPart(under.Elem(), matches)
	case *types.Struct:
		return matches(under) || slices.ContainsFunc(slices.Collect(under.Fields()), func(f *types.Var) bool { return hasPart(f.Type(), matches) })
	}
	return matches(t.Underlying())
}

func isArray(t types.Type) bool {
	_, ok := t.(*types.Array)
	return ok
}

// unsupported returns the error for a construct that package lang should have refused.
func (u *unit) unsupported(pos token.Pos, what string) lang.Error {
	return lang.Error{Pos: u.Fset.PositionFor(pos, false), Message: "cannot translate " + what + " to C++"}
}
