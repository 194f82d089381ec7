package cppgen

import (
	"fmt"
	"go/token"
	"go/types"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

// operand is a translated expression, some of whose evaluation is still to come.
//
// Go's compiler runs a statement in two phases. First come its calls, min, max, && and ||,
// from left to right; only then does it read variables, index, divide and shift. So in
// x + f(&x) it is the new x that is added. Translating an expression writes the first phase
// at once, and leaves the second in steps and code for whoever uses the value.
type operand struct {
	typ     types.Type
	steps   []step
	code    string   // a C++ expression with no effects, which cannot fail once steps have run
	literal *literal // set instead of code for a composite literal
	fresh   bool     // nothing can change what code names: a constant or a temporary
	bounds  string   // in a team loop's body, a range that holds every value; empty if none is known
}

// step is a C++ statement that declares a temporary or makes a check.
type step struct {
	code string
	late bool // it checks an index of the operand itself, which an assignment does only as it stores
}

// flush writes x's steps.
func (f *writer) flush(x *operand) {
	for _, s := range x.steps {
		f.line("%s", s.code)
	}
	x.steps = nil
}

// use writes x's steps and returns its code.
func (f *writer) use(x operand) string {
	x = f.built(x)
	f.flush(&x)
	return x.code
}

// built gives a literal a temporary to be in, as further steps.
func (f *writer) built(x operand) operand {
	if x.literal == nil {
		return x
	}
	return f.later(x)
}

// later is snapshot as further steps of x.
func (f *writer) later(x operand) operand {
	if x.fresh {
		return x
	}
	var steps []step
	outer := f.divert
	f.divert = &steps
	x = f.snapshot(x)
	f.divert = outer
	x.steps = steps
	return x
}

// derive makes the operand that computes code from others.
func derive(t types.Type, code string, from ...operand) operand {
	x := operand{typ: t, code: code}
	for _, source := range from {
		for _, s := range source.steps {
			x.steps = append(x.steps, step{code: s.code})
		}
	}
	return x
}

// check makes the step that faults unless holds. In a team loop's body, a proof
// that is not empty says for the whole loop that it cannot.
func (f *writer) check(holds, fault string, pos token.Pos, proof string) step {
	f.faults = true
	if proof != "" {
		f.body.require(proof)
		holds = "!kChecked || " + holds
	}
	return step{code: fmt.Sprintf("RB_CHECK(%s, %s, %d);", holds, fault, f.lineOf(pos))}
}

// store assigns x to the place to, whose steps have run.
func (f *writer) store(to, x operand) {
	if x.literal != nil && len(x.literal.parts) > 0 {
		x = f.snapshot(x) // its parts may read the place
	}
	f.initialise(to, x)
}

// initialise is store to a place that x does not read.
func (f *writer) initialise(to, x operand) {
	f.flush(&x)
	size, align := f.sizeof(to.typ), int(f.Sizes.Alignof(to.typ))
	switch {
	case size == 0:
	case x.literal == nil && size > stackBytes:
		f.move("&"+to.code, "&"+x.code, size, align)
	case x.literal == nil:
		f.line("%s = %s;", to.code, x.code)
	case x.literal.complete:
	case size > stackBytes:
		f.move("&"+to.code, "nullptr", size, align)
	default:
		f.line("%s = {};", to.code)
	}
	if x.literal != nil {
		for _, p := range x.literal.parts {
			f.initialise(operand{typ: p.value.typ, code: to.code + p.path}, p.value)
		}
	}
}

// move copies bytes between two addresses, or clears them if from is nullptr.
func (f *writer) move(to, from string, size, align int) {
	if f.role == leader && f.def.Threads > 1 && size >= executor.TeamCopyBytes {
		f.line("team_move<Crew, %d>(c, %s, %s, %d);", align, to, from, size)
	} else {
		f.line("move<%d>(%s, %s, %d);", align, to, from, size)
	}
}

// then returns x with more steps.
func (x operand) then(steps ...step) operand {
	x.steps = slices.Concat(x.steps, steps)
	return x
}
