package lang

import (
	"cmp"
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"math/big"
	"slices"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// A call that fails must leave its key's state as it was. This file and the flow files find the stores that a failed call can
// have made, by following every path through a handler with an interval for each integer. Backends keep the old bytes of only those.

const (
	loggedBytes = 256    // a store that can land anywhere in more than this is logged when it runs, where a backend can
	mergedGap   = 32     // one copy is cheaper than two this close together
	maxFlowWork = 200000 // steps for one handler; past that, it is assumed to fail after writing all of its state
)

// FailureTraits is what the compiler can tell of a kernel's failures. It errs towards true, and says nothing of hand-written CUDA.
type FailureTraits struct {
	Possible     bool // some handler can fail
	AfterEffects bool // a call that fails can also have written state, emitted or called Forget, which is then undone
}

// Range is the bytes of a state from From up to To. Both are multiples of 8, to which every state is padded.
type Range struct{ From, To int }

// Undo is the parts of the state that a failed call of one handler can have written. Each list is ascending, with no overlap.
type Undo struct {
	All      []Range
	Unlogged []Range // what remains for a backend that logs the old bytes at each of [Kernel.LoggedStores]
}

// WholeState returns the Undo of a handler about which nothing is known.
func (k *Kernel) WholeState() Undo {
	if k.State == nil {
		return Undo{}
	}
	all := mergeRanges([]Range{{0, k.State.Size}})
	return Undo{all, all}
}

// planUndo fills in what a backend needs to undo each kernel's failed calls.
func (c *checker) planUndo() {
	for _, k := range c.Kernels {
		k.Undo, k.LoggedStores = map[*types.Func]Undo{}, map[ast.Expr]bool{}
		for _, handler := range k.Handlers {
			k.Undo[handler.Method] = c.undoOf(k, handler.Method)
		}
		if k.Ticks {
			k.Undo[k.Tick] = c.undoOf(k, k.Tick)
		}
	}
}

func (c *checker) undoOf(k *Kernel, method *types.Func) Undo {
	w := &flowWalk{
		checker: c, flow: &flow{known: map[extent]interval{}, effects: new(big.Int)},
		pointers: map[*types.Var]region{}, hoisted: map[ast.Expr]value{}, numbers: map[effect]int{},
	}
	var args []value
	for _, param := range Parameters(method) {
		// A root of its own, since the file may also call the handler with other arguments.
		root := types.NewVar(token.NoPos, nil, "", Indirect(param.Type()))
		args = append(args, value{region: regionOf(root)})
	}
	if k.State != nil {
		w.state = args[2].root
	}
	for _, p := range k.Params {
		if bounds := k.boundsOf(&p); bounds.isInteger() {
			w.flow.known[extent{args[0].root, int64(p.Offset), int64(p.Offset + p.Type.Size)}] = bounds
		}
	}
	w.function(c.functions[method], args, &flowFrame{})
	if w.work > maxFlowWork {
		k.Failure = FailureTraits{true, true}
		return k.WholeState()
	}

	k.Failure.Possible = k.Failure.Possible || w.failures > 0
	var all, unlogged []Range
	for e, number := range w.numbers {
		if w.undone.Bit(number) == 0 {
			continue
		}
		k.Failure.AfterEffects = true
		if all = append(all, e.Range); e.To-e.From > loggedBytes && !e.inTeam {
			k.LoggedStores[e.target] = true
		} else {
			unlogged = append(unlogged, e.Range)
		}
	}
	return Undo{mergeRanges(all), mergeRanges(unlogged)}
}

// boundsOf returns the values that a pipeline can give an integer parameter.
func (k *Kernel) boundsOf(p *Param) interval {
	field, _, _ := types.LookupFieldOrMethod(k.Type, true, k.File.Package, p.GoName)
	bounds := intervalOf(field.Type())
	limit := func(op token.Token, literal string) {
		if literal == "" || !bounds.isInteger() {
			return
		}
		if v := constant.MakeFromLiteral(schema.Format(p.Type, p.literal(literal)), token.INT, 0); v.Kind() == constant.Int { // not a time or a duration
			bounds = bounds.given(op, interval{v, v})
		}
	}
	limit(token.GEQ, p.Min)
	limit(token.LEQ, p.Max)
	for _, other := range k.Params {
		if other.Name == p.MinParam {
			limit(token.GEQ, other.Min)
		}
		if other.Name == p.MaxParam {
			limit(token.LEQ, other.Max)
		}
	}
	return bounds
}

// mergeRanges widens ranges to whole words, drops empty ones, and joins those that overlap or lie close together.
func mergeRanges(ranges []Range) (merged []Range) {
	slices.SortFunc(ranges, func(a, b Range) int { return cmp.Compare(a.From, b.From) })
	for _, r := range ranges {
		switch from, to, last := r.From&^7, (r.To+7)&^7, len(merged)-1; {
		case r.From == r.To:
		case last >= 0 && from <= merged[last].To+mergedGap:
			merged[last].To = max(merged[last].To, to)
		default:
			merged = append(merged, Range{from, to})
		}
	}
	return merged
}
