package cppgen

import (
	"go/ast"
	"go/types"
)

// A team's scratch is mostly in a GPU's shared memory, which has loads and stores of its own that are faster than
// the generic ones. NVRTC loses sight of that when a pointer passes from a leader to its team, so this file tracks such pointers and marks them.

// liesInScratch reports whether e is known to be in scratch or, if it is a pointer, to point there.
// No struct or array holds a pointer, so that depends only on the variable that e starts from.
func (w *writer) liesInScratch(e ast.Expr) bool {
	switch e := ast.Unparen(e).(type) {
	case *ast.SelectorExpr:
		return w.liesInScratch(e.X)
	case *ast.IndexExpr:
		return w.liesInScratch(e.X)
	case *ast.StarExpr:
		return w.liesInScratch(e.X)
	case *ast.UnaryExpr:
		return w.liesInScratch(e.X)
	}
	return w.scratchVars[w.usage.variable(e)]
}

// inScratchIf returns the code of a pointer, with the hint that it points to scratch if it is known to.
func (u *unit) inScratchIf(known bool, pointer string) string {
	if known && u.def.Threads > 1 {
		return "in_scratch(" + pointer + ")"
	}
	return pointer
}

// scratchParams has a bit for each of a function's first parameters that points to scratch. The receiver's is the lowest.
type scratchParams uint64

// scratchParamsOf returns the arguments of a call that point to scratch. A function is translated once
// for each such set, so the set is left empty unless the function runs a team loop.
func (w *writer) scratchParamsOf(e *ast.CallExpr, fn *types.Func) (params scratchParams) {
	if w.def.Threads == 1 || !w.UsesTeam(fn) {
		return 0
	}
	if recv := fn.Signature().Recv(); recv != nil && isPointer(recv.Type()) && w.liesInScratch(w.Receiver(e)) {
		params = 1
	}
	for i, arg := range e.Args {
		if isPointer(w.Info.TypeOf(arg)) && w.liesInScratch(arg) {
			params |= 2 << i
		}
	}
	return params
}

// noteScratchParams records, in the function that is being translated, which parameters point to scratch.
func (w *writer) noteScratchParams(s *types.Signature, params scratchParams) {
	if params&1 != 0 {
		w.scratchVars[s.Recv()] = true
	}
	for i := range s.Params().Len() {
		w.scratchVars[s.Params().At(i)] = params&(2<<i) != 0
	}
}
