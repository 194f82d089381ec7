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

// maxExprBytes bounds the length, and so the nesting, of a C++ expression. C++ compilers limit nesting and Go does not.
const maxExprBytes = 160

// operators names the C++ function for each operator. language.h defines them on values, and team_range.h on ranges.
var operators = map[token.Token]string{
	token.ADD: "add", token.SUB: "sub", token.MUL: "mul", token.QUO: "quo", token.REM: "rem",
	token.AND: "bit_and", token.OR: "bit_or", token.XOR: "bit_xor", token.AND_NOT: "bit_clear",
	token.SHL: "shl", token.SHR: "shr",
}

// value translates an expression that gives one value. A composite literal stays unbuilt.
func (w *writer) value(e ast.Expr) operand {
	x := w.evaluate(ast.Unparen(e))
	if w.body != nil {
		x.bounds = cmp.Or(w.body.known[x.code], x.bounds)
	}
	return x
}

func (w *writer) evaluate(e ast.Expr) operand {
	typ := types.Default(w.Info.TypeOf(e))
	if v := w.Info.Types[e].Value; v != nil {
		return w.constantOperand(v, typ)
	}
	if w.body != nil && w.body.outside(e) {
		return w.body.capture(e, isAggregate(typ))
	}
	switch e := e.(type) {
	case *ast.Ident:
		v := w.Variable(e)
		return operand{typ: typ, code: w.vars[v], stable: !isAggregate(typ) && w.IsImmutable(v)}
	case *ast.SelectorExpr:
		return w.field(e)
	case *ast.IndexExpr:
		return w.element(e)
	case *ast.StarExpr:
		return dereference(w.expr(e.X))
	case *ast.UnaryExpr:
		return w.limitNesting(w.unary(e, typ))
	case *ast.BinaryExpr:
		if e.Op == token.LAND || e.Op == token.LOR {
			return w.logical(e)
		}
		x, y := w.expr(e.X), w.expr(e.Y)
		if w.body != nil {
			w.body.seen[e.X], w.body.seen[e.Y] = x, y
		}
		return w.limitNesting(w.binary(e.Op, e.OpPos, typ, x, y, w.Info.Types[e.Y].Value != nil))
	case *ast.CompositeLit:
		if table, ok := w.constantTable(e, typ); ok {
			return table
		}
		return w.composite(e, typ)
	case *ast.CallExpr:
		return w.limitNesting(w.call(e)[0])
	}
	panic(w.unsupported(e.Pos(), "this expression"))
}

// expr is like value, but builds a composite literal in a temporary, so that the result always has code.
func (w *writer) expr(e ast.Expr) operand { return w.materialize(w.value(e)) }

// values translates a list of expressions, or one call that gives several values.
func (w *writer) values(list []ast.Expr) []operand {
	var values []operand
	for _, e := range list {
		if _, several := w.Info.TypeOf(e).(*types.Tuple); several {
			return w.call(ast.Unparen(e).(*ast.CallExpr))
		}
		values = append(values, w.value(e))
	}
	return values
}

// limitNesting moves x into a temporary if its code has grown too long.
func (w *writer) limitNesting(x operand) operand {
	if len(x.code) > maxExprBytes && !isAggregate(x.typ) {
		return w.deferSnapshot(x)
	}
	return x
}

func (w *writer) constantOperand(v constant.Value, t types.Type) operand {
	x := operand{typ: t, code: w.constant(v, t), stable: true}
	if w.body != nil && isInteger(t) {
		x.bounds = "range::only(" + x.code + ")"
	}
	return x
}

// dereference follows x if it is a pointer.
func dereference(x operand) operand {
	if lang.IsPointer(x.typ) {
		x.typ, x.code, x.stable = lang.Indirect(x.typ), "(*"+x.code+")", false
	}
	return x
}

func (w *writer) address(e ast.Expr) operand {
	var x operand
	if w.body != nil && w.body.outside(e) {
		x = w.body.capture(e, true)
	} else {
		x = w.expr(e)
	}
	return derive(types.NewPointer(x.typ), "(&"+x.code+")", x)
}

func (w *writer) field(e *ast.SelectorExpr) operand {
	x := w.expr(e.X)
	fields, dot := lang.Indirect(x.typ).Underlying().(*types.Struct), "."
	if lang.IsPointer(x.typ) {
		dot = "->"
	}
	i := w.Info.Selections[e].Index()[0]
	return operand{typ: fields.Field(i).Type(), pending: x.pending, code: x.code + dot + fieldName(fields, i)}
}

func (w *writer) element(e *ast.IndexExpr) operand {
	x, i := dereference(w.expr(e.X)), w.expr(e.Index)
	array := x.typ.Underlying().(*types.Array)
	if w.Info.Types[e.Index].Value == nil {
		i = w.index(i, fmt.Sprint(array.Len()), e.Lbrack, true)
		i.pending[len(i.pending)-1].checksOwnIndex = true
	}
	return operand{typ: array.Elem(), pending: x.pending, code: x.code + ".at[" + i.code + "]"}.then(i.pending...)
}

// index adds a bounds check to i. invariant says that the length is the same throughout a team loop,
// so that the check may be proved before the loop.
func (w *writer) index(i operand, length string, pos token.Pos, invariant bool) operand {
	i = w.deferSnapshot(i)
	proof := ""
	if i.bounds != "" && invariant {
		proof = fmt.Sprintf("range::can_index(%s, %s)", i.bounds, length)
	}
	fault := fmt.Sprintf("kFaultIndex, %d, bounds_of(%s, %s)", w.lineOf(pos), i.code, length)
	return derive(i.typ, i.code, i).then(w.panicUnless(fmt.Sprintf("u64(%s) < u64(%s)", i.code, length), fault, proof))
}

func (w *writer) unary(e *ast.UnaryExpr, t types.Type) operand {
	if e.Op == token.AND {
		return w.address(e.X)
	}
	x := w.expr(e.X)
	switch e.Op {
	case token.ADD:
		return x
	case token.NOT:
		return derive(t, "!"+x.code, x)
	case token.XOR:
		return derive(t, "bit_not("+x.code+")", x)
	case token.SUB:
		negated := derive(t, "neg("+x.code+")", x)
		negated.bounds = w.body.apply("sub", t, operand{bounds: "range::only(0)"}, x)
		return negated
	}
	panic(w.unsupported(e.Pos(), "this operator"))
}

// binary applies an operator other than && and ||. A constant y needs no check for zero or a negative shift: the type checker has made it.
func (w *writer) binary(op token.Token, pos token.Pos, t types.Type, x, y operand, constantY bool) operand {
	name, arithmetic := operators[op]
	if !arithmetic {
		return w.compare(op, t, x, y)
	}
	switch {
	case constantY || !isInteger(t):
	case op == token.QUO || op == token.REM:
		y = w.deferSnapshot(y)
		y = y.then(w.check(y.code+" != 0", "kFaultDivide", pos, proofOf("can_divide", y)))
	case (op == token.SHL || op == token.SHR) && !hasInfo(y.typ, types.IsUnsigned):
		y = w.deferSnapshot(y)
		y = y.then(w.check(y.code+" >= 0", "kFaultShift", pos, proofOf("can_shift", y)))
	}
	result := derive(t, fmt.Sprintf("%s(%s, %s)", name, x.code, y.code), x, y)
	result.bounds = w.body.apply(name, t, x, y)
	if result.bounds != "" && (x.bounds == "" || y.bounds == "") {
		return w.deferSnapshot(result) // a range is remembered by its code, whose value must then stay the same
	}
	return result
}

func (w *writer) compare(op token.Token, t types.Type, x, y operand) operand {
	if hasInfo(x.typ, types.IsFloat) {
		return derive(t, fmt.Sprintf("(opaque(%s) %s opaque(%s))", x.code, op, y.code), x, y)
	}
	if !isAggregate(x.typ) {
		return derive(t, fmt.Sprintf("(%s %s %s)", x.code, op, y.code), x, y)
	}
	w.needEqual(x.typ)
	code := fmt.Sprintf("equal(%s, %s)", x.code, y.code)
	if op == token.NEQ {
		code = "!" + code
	}
	return derive(t, code, x, y)
}

func (w *writer) logical(e *ast.BinaryExpr) operand {
	result := w.evaluateInto(w.name("t", ""), w.expr(e.X))
	if e.Op == token.LAND {
		w.open("if (%s) {", result.code)
	} else {
		w.open("if (!%s) {", result.code)
	}
	w.assuming(e.X, e.Op == token.LAND, func() { w.store(result, w.expr(e.Y)) })
	w.close("}")
	result.stable = true
	return result
}

func (w *writer) convert(x operand, to types.Type) operand {
	name := w.typeName(to)
	if w.typeName(x.typ) == name {
		x.typ = to
		return x
	}
	if isInteger(to) && !isInteger(x.typ) {
		arch := "arm64" // other processors saturate too
		if w.arch == "amd64" {
			arch = w.arch
		}
		return derive(to, fmt.Sprintf("truncate_%s<%s>(%s)", arch, name, x.code), x)
	}
	converted := derive(to, fmt.Sprintf("%s(%s)", name, x.code), x)
	converted.bounds = w.body.converted(x, to)
	return converted
}
