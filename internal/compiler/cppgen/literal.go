package cppgen

import (
	"fmt"
	"go/ast"
	"go/constant"
	"go/types"
	"strings"
)

// tableElements is the fewest constants that are kept as data rather than stored one by one.
const tableElements = 16

// literal is a composite literal, flattened so that it can be built where it is wanted.
type literal struct {
	parts    []part
	complete bool // the parts leave nothing zero
}

type part struct {
	path  string // from the whole
	value operand
}

func zero(t types.Type) operand { return operand{typ: t, literal: &literal{}} }

func (w *writer) composite(e *ast.CompositeLit, t types.Type) operand {
	whole := operand{typ: t, literal: &literal{}}
	position, wanted, complete := 0, 0, true
	for _, element := range e.Elts {
		if pair, ok := element.(*ast.KeyValueExpr); ok {
			position, element = w.position(t, pair.Key), pair.Value
		}
		path := fmt.Sprintf(".at[%d]", position)
		switch under := t.Underlying().(type) {
		case *types.Struct:
			path, wanted = "."+fieldName(under, position), under.NumFields()
		case *types.Array:
			wanted = int(under.Len())
		}
		position++

		x := w.value(element)
		whole = whole.then(derive(x.typ, "", x).pending...)
		if x.pending = nil; x.literal == nil {
			whole.literal.parts = append(whole.literal.parts, part{path, x})
			continue
		}
		complete = complete && x.literal.complete
		for _, p := range x.literal.parts {
			whole.literal.parts = append(whole.literal.parts, part{path + p.path, p.value})
		}
	}
	whole.literal.complete = complete && wanted > 0 && len(e.Elts) == wanted
	return whole
}

// position returns the index of the field or element that a literal's key names.
func (w *writer) position(t types.Type, key ast.Expr) int {
	if fields, ok := t.Underlying().(*types.Struct); ok {
		for i := range fields.NumFields() {
			if fields.Field(i).Name() == key.(*ast.Ident).Name {
				return i
			}
		}
	}
	i, _ := constant.Int64Val(constant.ToInt(w.Info.Types[key].Value)) // it is within an array's length
	return int(i)
}

// constantTable translates a long list of constants, such as a look-up table.
func (w *writer) constantTable(e *ast.CompositeLit, t types.Type) (operand, bool) {
	array, ok := t.Underlying().(*types.Array)
	if !ok || len(e.Elts) < tableElements || int(array.Len()) != len(e.Elts) {
		return operand{}, false
	}
	elements := make([]string, len(e.Elts))
	for i, element := range e.Elts {
		v := w.Info.Types[element].Value
		if v == nil {
			return operand{}, false
		}
		elements[i] = w.constant(v, array.Elem())
	}
	table := operand{typ: t, code: w.name("table", "")}
	w.line("static const %s %s = {{%s}};", w.typeName(t), table.code, strings.Join(elements, ", "))
	return table, true
}
