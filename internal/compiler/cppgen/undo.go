package cppgen

import (
	"fmt"
	"go/ast"
	"go/types"
)

// undoLogHeaderBytes is what an UndoLog of undo.h takes besides its copy of the state.
const undoLogHeaderBytes = 136

// logsStores reports whether the unit's code has an undo log. It lies in scratch, right after the team's job.
func (u *unit) logsStores() bool { return u.handwritten == nil && len(u.def.LoggedStores) > 0 }

func (u *unit) undoLog() string {
	return fmt.Sprintf("place<UndoLog<%d>>(c.scratch + %d)", alignUp(u.def.State.Size, 8), jobBytes(u.def.Threads))
}

// reservedScratch returns the bytes at the start of scratch that no frame may use.
func (u *unit) reservedScratch() int {
	if !u.logsStores() {
		return jobBytes(u.def.Threads)
	}
	return jobBytes(u.def.Threads) + undoLogHeaderBytes + alignUp(u.def.State.Size, 8)
}

// logStore comes before a store to target, whose place has been checked. It logs the old bytes if a failure could need them.
func (w *writer) logStore(target ast.Expr, place operand) {
	if w.role == leader && w.def.LoggedStores[target] {
		w.line("%s.keep(&%s, %d);", w.undoLog(), place.code, w.sizeof(place.typ))
	}
}

// undoable writes a call of a handler, and the code that puts its state back if it fails.
// Nothing is known of a hand-written handler, so all of its state is copied.
func (w *writer) undoable(method *types.Func, call func()) {
	ranges := w.def.Undo[method].Unlogged
	if w.handwritten != nil {
		ranges = w.def.WholeState().All
	}
	copies := make([]string, len(ranges))
	for i, r := range ranges {
		words := types.NewArray(types.Typ[types.Uint64], int64(r.To-r.From)/8)
		copies[i] = "&" + w.declare(w.name("old", ""), words, true).code // in scratch, since a GPU has no registers to spare
		w.move(copies[i], fmt.Sprint("state + ", r.From), r.To-r.From, 8)
	}
	if w.logsStores() {
		w.line("%s.open(state);", w.undoLog())
	}
	if call(); len(ranges) == 0 && !w.logsStores() {
		return
	}
	w.open("if (RB_UNLIKELY(c.fault.code != 0)) {")
	if w.logsStores() { // first, since a chunk that it kept may hold an earlier store to one of the ranges
		w.line("%s.roll_back();", w.undoLog())
	}
	for i, r := range ranges {
		w.move(fmt.Sprint("state + ", r.From), copies[i], r.To-r.From, 8)
	}
	w.close("}")
}
