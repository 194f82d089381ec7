package conformance

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

var integerOperators = []string{"+", "-", "*", "/", "%", "&", "|", "^", "&^", "<<", ">>"}

// expr writes an expression of a type. It is never a constant, which could overflow or divide by zero.
func (a *generator) expr(typ string, depth int) string {
	if shapes[typ] != nil {
		return a.composite(typ, depth)
	}
	if depth == 0 || a.one(6) {
		return a.leaf(typ)
	}
	depth--
	if call, ok := a.callFor(typ, depth); ok {
		return call
	}
	switch {
	case typ == "bool":
		return a.condition(depth)
	case a.one(5):
		return fmt.Sprintf("%s(%s)", typ, a.expr(pickOf(a, numberTypes...), depth))
	case a.one(8):
		return fmt.Sprintf("%s(%s, %s)", pickOf(a, "min", "max"), a.expr(typ, depth), a.operand(typ, depth))
	case slices.Contains(floatTypes, typ):
		return a.float(typ, depth)
	case a.one(7):
		return fmt.Sprintf("(%s%s)", pickOf(a, "-", "^", "+"), a.expr(typ, depth))
	}
	// The operators of a chain meet with no parentheses, so their precedence shows.
	chain := []string{a.expr(typ, depth)}
	for range 1 + a.IntN(2) {
		op := pickOf(a, integerOperators...)
		right := a.rightOperand(op, typ, depth)
		if chain = append(chain, op, right); strings.Trim(right, "0123456789") == "" {
			break // a second constant could join this one
		}
	}
	return "(" + strings.Join(chain, " ") + ")"
}

func (a *generator) operand(typ string, depth int) string {
	switch {
	case !a.one(4):
		return a.expr(typ, depth)
	case slices.Contains(floatTypes, typ):
		return pickOf(a, "0.1", "3", "1e30", "1e-40", "2.5")
	}
	return strconv.Itoa(1 + a.IntN(127))
}

func (a *generator) rightOperand(op, typ string, depth int) string {
	switch {
	case op == "<<" || op == ">>":
		count := a.expr(pickOf(a, integerTypes...), depth)
		if a.one(30) {
			return count
		}
		return pickOf(a, strconv.Itoa(a.IntN(70)), "("+count+" & 7)", "("+count+" & 79)")
	case (op == "/" || op == "%") && !a.one(30):
		return pickOf(a, strconv.Itoa(1+a.IntN(9)), "("+a.expr(typ, depth)+" | 1)")
	}
	return a.operand(typ, depth)
}

func (a *generator) float(typ string, depth int) string {
	x := a.expr(typ, depth)
	switch reachesTable := a.handler || a.index != ""; {
	case a.one(8):
		return "(-" + x + ")"
	case a.one(6):
		return fmt.Sprintf("%s(math.%s(float64(%s)))", typ, pickOf(a, "Abs", "Floor", "Round", "Sqrt", "Trunc"), x)
	case reachesTable && a.one(4):
		row := "int(" + a.subscript("8", depth) + ")"
		read := pickOf(a, "Norm("+row+")", "At("+row+", int("+a.subscript("16", depth)+"))", "Dot("+row+", &in.Cells)")
		return fmt.Sprintf("(%s + %s(k.Table.%s))", x, typ, read)
	}
	// The conversion forbids a fused multiply-add, where Go has one.
	return fmt.Sprintf("%s(%s %s %s)", typ, x, pickOf(a, "+", "-", "*", "/"), a.operand(typ, depth))
}

func (a *generator) condition(depth int) string {
	switch typ := pickOf(a, valueTypes...); {
	case a.one(6):
		return "!" + a.expr("bool", depth)
	case a.one(4):
		return fmt.Sprintf("(%s %s %s)", a.expr("bool", depth), pickOf(a, "&&", "||"), a.expr("bool", depth))
	case slices.Contains(numberTypes, typ):
		return fmt.Sprintf("(%s %s %s)", a.expr(typ, depth), pickOf(a, "<", "<=", ">", ">=", "==", "!="), a.operand(typ, depth))
	default:
		return fmt.Sprintf("(%s %s %s)", a.expr(typ, depth), pickOf(a, "==", "!="), a.expr(typ, depth))
	}
}

func (a *generator) leaf(typ string) string {
	if place, ok := a.place(typ, false, 0); ok {
		return place
	}
	source, _ := a.place("uint64", false, 0) // every setting has one
	if typ == "bool" {
		return "(" + source + "&4 == 0)"
	}
	return typ + "(" + source + ")"
}

func (a *generator) composite(typ string, depth int) string {
	if place, ok := a.place(typ, false, depth); ok && (depth == 0 || !a.one(3)) {
		return place
	}
	var parts []string
	for _, part := range shapes[typ] {
		if length, err := strconv.Atoi(part.name); err == nil {
			part.name = strconv.Itoa(a.IntN(length))
		}
		if depth > 0 && a.one(2) {
			parts = append(parts, part.name+": "+a.expr(part.typ, depth-1))
		}
	}
	return typ + "{" + strings.Join(parts, ", ") + "}"
}

func holds(whole, typ string) bool {
	return whole == typ || slices.ContainsFunc(shapes[whole], func(part variable) bool { return holds(part.typ, typ) })
}

// place picks a variable of a type, or a part of one.
func (a *generator) place(typ string, writable bool, depth int) (string, bool) {
	fitting := func(list []variable) []variable {
		return slices.DeleteFunc(slices.Clone(list), func(v variable) bool { return !holds(v.typ, typ) })
	}
	roots := slices.DeleteFunc(fitting(a.vars), func(v variable) bool { return writable && !v.writable })
	if len(roots) == 0 {
		return "", false
	}
	v := pickOf(a, roots...)
	for v.typ != typ {
		part := pickOf(a, fitting(shapes[v.typ])...)
		if _, err := strconv.Atoi(part.name); err == nil {
			v.name += "[" + a.subscript(part.name, depth) + "]"
		} else {
			v.name += "." + part.name
		}
		v.typ = part.typ
	}
	return v.name, true
}

func (a *generator) subscript(length string, depth int) string {
	n, _ := strconv.Atoi(length) // it comes from shapes
	switch {
	case a.index != "" && n == 128 && a.one(2):
		return a.index
	case depth == 0 || a.one(4):
		return strconv.Itoa(a.IntN(n))
	case a.one(30):
		return a.expr(pickOf(a, "int", "int8", "int64"), depth-1) + " % " + strconv.Itoa(min(n+1, 127))
	}
	return a.expr(pickOf(a, integerTypes...), depth-1) + " & " + strconv.Itoa(n-1)
}

// affine writes arithmetic on a team loop's index and on values that are the same for the whole loop.
func (a *generator) affine(depth int) string {
	if depth == 0 {
		return a.index
	}
	x := a.affine(depth - 1)
	switch op := pickOf(a, append([]string{"min", "max", "convert", "+", "-", "-"}, integerOperators...)...); op {
	case "min", "max":
		return fmt.Sprintf("%s(%s, int(in.I16))", op, x)
	case "convert":
		return fmt.Sprintf("int(%s(%s*3))", pickOf(a, integerTypes...), x)
	case "<<", ">>", "/", "%":
		return fmt.Sprintf("(%s %s %s)", x, op, pickOf(a, "1", "3", "(int(in.U8&3) + 1)", "(int(in.I16&7) + 1)"))
	default:
		other := pickOf(a, strconv.Itoa(a.IntN(130)), "int(in.I16)", "int(in.U8)", "int(in.I64)", a.affine(depth-1))
		return pickOf(a, fmt.Sprintf("(%s %s %s)", x, op, other), fmt.Sprintf("(%s %s %s)", other, op, x))
	}
}

// callFor sometimes calls a function for a value of a type.
func (a *generator) callFor(typ string, depth int) (string, bool) {
	if len(a.functions) == 0 || typ == "bool" || !a.one(5) {
		return "", false
	}
	r := pickOf(a, a.functions...)
	if len(r.results) > 1 {
		return "", false
	}
	call, ok := a.call(r, depth)
	return typ + "(" + call + ")", ok
}

func (a *generator) call(r routine, depth int) (string, bool) {
	if a.pure && !r.pure {
		return "", false
	}
	var args []string
	for _, typ := range r.params {
		target, byPointer := strings.CutPrefix(typ, "*")
		if !byPointer {
			args = append(args, a.expr(typ, depth))
		} else if place, ok := a.place(target, !r.pure, depth); ok && place != a.index {
			args = append(args, "&"+place)
		} else {
			return "", false
		}
	}
	return r.name + "(" + strings.Join(args, ", ") + ")", true
}
