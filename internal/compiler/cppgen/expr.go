package cppgen

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"

	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// longestCode bounds the nesting of C++ expressions, which compilers limit and Go does not.
const longestCode = 160

// operators names the functions of language.h, and of team_range.h too.
var operators = map[token.Token]string{
	token.ADD: "add", token.SUB: "sub", token.MUL: "mul", token.QUO: "quo", token.REM: "rem",
	token.AND: "bit_and", token.OR: "bit_or", token.XOR: "bit_xor", token.AND_NOT: "bit_clear",
	token.SHL: "shl", token.SHR: "shr",
}

// value translates an expression that gives one value, which may be a literal.
func (f *writer) value(e ast.Expr) operand {
	x := f.evaluate(ast.Unparen(e))
	if f.body != nil {
		x.bounds = cmp.Or(f.body.known[x.code], x.bounds)
	}
	return x
}

func (f *writer) evaluate(e ast.Expr) operand {
	typ := types.Default(f.Info.TypeOf(e))
	if v := f.Info.Types[e].Value; v != nil {
		return f.constantOperand(v, typ)
	}
	if f.body != nil && f.body.outside(e) {
		return f.body.capture(e, isAggregate(typ))
	}
	switch e := e.(type) {
	case *ast.Ident:
		v := f.usage.variable(e)
		return operand{typ: typ, code: f.vars[v], fresh: !isAggregate(typ) && f.usage.steady(v)}
	case *ast.SelectorExpr:
		return f.field(e)
	case *ast.IndexExpr:
		return f.element(e)
	case *ast.StarExpr:
		return dereference(f.expr(e.X))
	case *ast.UnaryExpr:
		return f.short(f.unary(e, typ))
	case *ast.BinaryExpr:
		if e.Op == token.LAND || e.Op == token.LOR {
			return f.logical(e)
		}
		x, y := f.expr(e.X), f.expr(e.Y)
		if f.body != nil {
			f.body.seen[e.X], f.body.seen[e.Y] = x, y
		}
		return f.short(f.binary(e.Op, e.OpPos, typ, x, y, f.Info.Types[e.Y].Value != nil))
	case *ast.CompositeLit:
		if table, ok := f.constantTable(e, typ); ok {
			return table
		}
		return f.composite(e, typ)
	case *ast.CallExpr:
		return f.short(f.call(e)[0])
	}
	panic(f.unsupported(e.Pos(), "this expression"))
}

// expr is value for a user that needs code.
func (f *writer) expr(e ast.Expr) operand { return f.built(f.value(e)) }

// values translates a list of expressions, or one call that gives several values.
func (f *writer) values(list []ast.Expr) []operand {
	var values []operand
	for _, e := range list {
		if _, several := f.Info.TypeOf(e).(*types.Tuple); several {
			return f.call(ast.Unparen(e).(*ast.CallExpr))
		}
		values = append(values, f.value(e))
	}
	return values
}

func (f *writer) short(x operand) operand {
	if len(x.code) > longestCode && !isAggregate(x.typ) {
		return f.later(x)
	}
	return x
}

func (f *writer) constantOperand(v constant.Value, t types.Type) operand {
	x := operand{typ: t, code: f.constant(v, t), fresh: true}
	if f.body != nil && isInteger(t) {
		x.bounds = "range::only(" + x.code + ")"
	}
	return x
}

// dereference follows x if it is a pointer.
func dereference(x operand) operand {
	if isPointer(x.typ) {
		x.typ, x.code, x.fresh = lang.Indirect(x.typ), "(*"+x.code+")", false
	}
	return x
}

func (f *writer) address(e ast.Expr) operand {
	var x operand
	if f.body != nil && f.body.outside(e) {
		x = f.body.capture(e, true)
	} else {
		x = f.expr(e)
	}
	return derive(types.NewPointer(x.typ), "(&"+x.code+")", x)
}

func (f *writer) field(e *ast.SelectorExpr) operand {
	x := f.expr(e.X)
	fields, dot := lang.Indirect(x.typ).Underlying().(*types.Struct), "."
	if isPointer(x.typ) {
		dot = "->"
	}
	i := f.Info.Selections[e].Index()[0]
	return operand{typ: fields.Field(i).Type(), steps: x.steps, code: x.code + dot + fieldName(fields, i)}
}

func (f *writer) element(e *ast.IndexExpr) operand {
	x, i := dereference(f.expr(e.X)), f.expr(e.Index)
	array := x.typ.Underlying().(*types.Array)
	if f.Info.Types[e.Index].Value == nil {
		i = f.index(i, fmt.Sprint(array.Len()), e.Lbrack, true)
		i.steps[len(i.steps)-1].late = true
	}
	return operand{typ: array.Elem(), steps: x.steps, code: x.code + ".at[" + i.code + "]"}.then(i.steps...)
}

// index checks i against a length, which is invariant if it is the same for all of a team loop.
func (f *writer) index(i operand, length string, pos token.Pos, invariant bool) operand {
	i = f.later(i)
	proof := ""
	if i.bounds != "" && invariant {
		proof = fmt.Sprintf("range::can_index(%s, %s)", i.bounds, length)
	}
	return derive(i.typ, i.code, i).then(f.check(fmt.Sprintf("u64(%s) < u64(%s)", i.code, length), "kFaultIndex", pos, proof))
}

func (f *writer) unary(e *ast.UnaryExpr, t types.Type) operand {
	if e.Op == token.AND {
		return f.address(e.X)
	}
	x := f.expr(e.X)
	switch e.Op {
	case token.ADD:
		return x
	case token.NOT:
		return derive(t, "!"+x.code, x)
	case token.XOR:
		return derive(t, "bit_not("+x.code+")", x)
	case token.SUB:
		negated := derive(t, "neg("+x.code+")", x)
		negated.bounds = f.body.apply("sub", t, operand{bounds: "range::only(0)"}, x)
		return negated
	}
	panic(f.unsupported(e.Pos(), "this operator"))
}

// binary applies an operator other than && and ||. The type checker has checked a constant y.
func (f *writer) binary(op token.Token, pos token.Pos, t types.Type, x, y operand, constantY bool) operand {
	name, arithmetic := operators[op]
	if !arithmetic {
		return f.compare(op, t, x, y)
	}
	switch {
	case constantY || !isInteger(t):
	case op == token.QUO || op == token.REM:
		y = f.later(y)
		y = y.then(f.check(y.code+" != 0", "kFaultDivide", pos, proofOf("can_divide", y)))
	case (op == token.SHL || op == token.SHR) && !hasInfo(y.typ, types.IsUnsigned):
		y = f.later(y)
		y = y.then(f.check(y.code+" >= 0", "kFaultShift", pos, proofOf("can_shift", y)))
	}
	result := derive(t, fmt.Sprintf("%s(%s, %s)", name, x.code, y.code), x, y)
	result.bounds = f.body.apply(name, t, x, y)
	if result.bounds != "" && (x.bounds == "" || y.bounds == "") {
		return f.later(result) // a range is remembered by its code, whose value must then stay the same
	}
	return result
}

func (f *writer) compare(op token.Token, t types.Type, x, y operand) operand {
	if hasInfo(x.typ, types.IsFloat) {
		return derive(t, fmt.Sprintf("(opaque(%s) %s opaque(%s))", x.code, op, y.code), x, y)
	}
	if !isAggregate(x.typ) {
		return derive(t, fmt.Sprintf("(%s %s %s)", x.code, op, y.code), x, y)
	}
	f.needEqual(x.typ)
	code := fmt.Sprintf("equal(%s, %s)", x.code, y.code)
	if op == token.NEQ {
		code = "!" + code
	}
	return derive(t, code, x, y)
}

func (f *writer) logical(e *ast.BinaryExpr) operand {
	result := f.keep(f.name("t", ""), f.expr(e.X))
	if e.Op == token.LAND {
		f.open("if (%s) {", result.code)
	} else {
		f.open("if (!%s) {", result.code)
	}
	f.assuming(e.X, e.Op == token.LAND, func() { f.store(result, f.expr(e.Y)) })
	f.close("}")
	result.fresh = true
	return result
}

func (f *writer) convert(x operand, to types.Type) operand {
	name := f.typeName(to)
	if f.typeName(x.typ) == name {
		x.typ = to
		return x
	}
	if isInteger(to) && !isInteger(x.typ) {
		arch := "arm64" // other processors saturate too
		if f.arch == "amd64" {
			arch = f.arch
		}
		return derive(to, fmt.Sprintf("truncate_%s<%s>(%s)", arch, name, x.code), x)
	}
	converted := derive(to, fmt.Sprintf("%s(%s)", name, x.code), x)
	converted.bounds = f.body.converted(x, to)
	return converted
}
