package cppgen

import (
	"fmt"
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

// operand is a translated expression, some of whose evaluation is still to come.
//
// Go's compiler runs a statement in two phases. First come its calls, min, max, && and ||,
// from left to right; only then does it read variables, index, divide and shift. So in
// x + f(&x) it is the new x that is added. Translating an expression writes the first phase
// at once, and leaves the second in pending and code for whoever uses the value.
type operand struct {
	typ     types.Type
	pending []pendingLine
	code    string   // a C++ expression with no effects, which cannot fail once pending has run
	literal *literal // set instead of code for a composite literal
	stable  bool     // code names a constant or a temporary, so no write can change its value
	bounds  string   // in a team loop's body, a range that holds every value; empty if none is known
}

// pendingLine is a C++ statement that declares a temporary or makes a check, and is not written yet.
type pendingLine struct {
	code           string
	checksOwnIndex bool // it checks an index of the operand itself, which an assignment does only as it stores
}

// flush writes x's pending lines.
func (w *writer) flush(x *operand) {
	for _, s := range x.pending {
		w.line("%s", s.code)
	}
	x.pending = nil
}

// use writes x's pending lines and returns its code.
func (w *writer) use(x operand) string {
	x = w.materialize(x)
	w.flush(&x)
	return x.code
}

// materialize builds x in a temporary if it is a composite literal. The lines that do so become pending.
func (w *writer) materialize(x operand) operand {
	if x.literal == nil {
		return x
	}
	return w.deferSnapshot(x)
}

// deferSnapshot is like snapshot, but the lines that copy x become pending and are not written yet.
func (w *writer) deferSnapshot(x operand) operand {
	if x.stable {
		return x
	}
	var steps []pendingLine
	outer := w.deferred
	w.deferred = &steps
	x = w.snapshot(x)
	w.deferred = outer
	x.pending = steps
	return x
}

// derive returns an operand for code, which is computed from other operands and so takes over their pending lines.
func derive(t types.Type, code string, from ...operand) operand {
	x := operand{typ: t, code: code}
	for _, source := range from {
		for _, s := range source.pending {
			x.pending = append(x.pending, pendingLine{code: s.code})
		}
	}
	return x
}

// check returns a line that faults unless the C++ condition holds is true. In a team loop's body, proof may
// be a condition on ranges which implies holds for every iteration. The loop skips the check if all its proofs are true.
func (w *writer) check(holds, fault string, pos token.Pos, proof string) pendingLine {
	return w.panicUnless(holds, fmt.Sprintf("%s, %d", fault, w.lineOf(pos)), proof)
}

// panicUnless is like check, given all the arguments of the C++ context's panic.
func (w *writer) panicUnless(holds, args, proof string) pendingLine {
	w.faults = true
	if proof != "" {
		w.body.require(proof)
		holds = "!kChecked || " + holds
	}
	return pendingLine{code: fmt.Sprintf("RB_CHECK(%s, %s);", holds, args)}
}

// store assigns x to a place, whose pending lines have been written.
func (w *writer) store(to, x operand) {
	if x.literal != nil && len(x.literal.parts) > 0 {
		x = w.snapshot(x) // its parts may read the place
	}
	w.initialise(to, x)
}

// initialise is like store, for a place that x does not read.
func (w *writer) initialise(to, x operand) {
	w.flush(&x)
	size, align := w.sizeof(to.typ), int(w.Sizes.Alignof(to.typ))
	switch {
	case size == 0:
	case x.literal == nil && size > stackBytes:
		w.move("&"+to.code, "&"+x.code, size, align)
	case x.literal == nil:
		w.line("%s = %s;", to.code, x.code)
	case x.literal.complete:
	case size > stackBytes:
		w.move("&"+to.code, "nullptr", size, align)
	default:
		w.line("%s = {};", to.code)
	}
	if x.literal != nil {
		for _, p := range x.literal.parts {
			w.initialise(operand{typ: p.value.typ, code: to.code + p.path}, p.value)
		}
	}
}

// move copies bytes between two addresses, or clears them if from is nullptr.
func (w *writer) move(to, from string, size, align int) {
	if w.role == leader && w.def.Threads > 1 && size >= executor.TeamCopyBytes {
		w.line("team_move<TeamJobs, %d>(c, %s, %s, %d);", align, to, from, size)
	} else {
		w.line("move<%d>(%s, %s, %d);", align, to, from, size)
	}
}

// then returns x with more pending lines.
func (x operand) then(steps ...pendingLine) operand {
	x.pending = slices.Concat(x.pending, steps)
	return x
}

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
		return slices.Index(slices.Collect(fields.Fields()), w.Info.Uses[key.(*ast.Ident)].(*types.Var))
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
