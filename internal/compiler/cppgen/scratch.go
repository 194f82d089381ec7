package cppgen

import (
	"go/ast"
	"go/types"
)

// A team's scratch is mostly in a GPU's shared memory, which has loads and stores of its own that are faster than
// the generic ones. NVRTC loses sight of that when a pointer passes from a leader to its team, so the translator follows it.

// liesInScratch reports whether e is known to be in scratch or, if it is a pointer, to point there.
// No struct or array holds a pointer, so that depends only on the variable that e starts from.
func (f *writer) liesInScratch(e ast.Expr) bool {
	switch e := ast.Unparen(e).(type) {
	case *ast.SelectorExpr:
		return f.liesInScratch(e.X)
	case *ast.IndexExpr:
		return f.liesInScratch(e.X)
	case *ast.StarExpr:
		return f.liesInScratch(e.X)
	case *ast.UnaryExpr:
		return f.liesInScratch(e.X)
	}
	return f.scratched[f.usage.variable(e)]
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

// scratchParamsOf returns those of a call. A function is translated once for each set of them, so
// there are none unless it runs a team loop.
func (f *writer) scratchParamsOf(e *ast.CallExpr, fn *types.Func) (params scratchParams) {
	if f.def.Threads == 1 || !f.UsesTeam(fn) {
		return 0
	}
	if recv := fn.Signature().Recv(); recv != nil && isPointer(recv.Type()) && f.liesInScratch(f.Receiver(e)) {
		params = 1
	}
	for i, arg := range e.Args {
		if isPointer(f.Info.TypeOf(arg)) && f.liesInScratch(arg) {
			params |= 2 << i
		}
	}
	return params
}

// noteScratchParams is scratchParamsOf's other end, in the function that is called.
func (f *writer) noteScratchParams(s *types.Signature, params scratchParams) {
	if params&1 != 0 {
		f.scratched[s.Recv()] = true
	}
	for i := range s.Params().Len() {
		f.scratched[s.Params().At(i)] = params&(2<<i) != 0
	}
}
