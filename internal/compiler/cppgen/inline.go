package cppgen

import (
	"go/ast"
	"go/token"
	"go/types"
	"maps"
)

// inlineNodes is the largest inlinedSize of a function that is inlined into a team loop.
const inlineNodes = 4000

// inlining is a call whose function is being written in its place.
type inlining struct {
	done    gotoLabel
	returns int
}

// inline writes a function's code into the team loop's body that calls it, so that capturing
// and range analysis see it as if the user had written it there.
func (w *writer) inline(e *ast.CallExpr, fn *types.Func) []operand {
	b, signature := w.body, fn.Signature()
	aliases, scratched := map[*types.Var]string{}, map[*types.Var]bool{}
	var params []*types.Var
	var args []operand
	if x := w.Receiver(e); x != nil && b.canAlias(signature.Recv(), x) {
		aliases[signature.Recv()] = b.outer.receiver(x, fn).code
		scratched[signature.Recv()] = b.outer.liesInScratch(x)
	} else if x != nil {
		params, args = append(params, signature.Recv()), append(args, w.receiver(x, fn))
	}
	for i := range signature.Params().Len() {
		if param := signature.Params().At(i); len(e.Args) == signature.Params().Len() && b.canAlias(param, e.Args[i]) {
			aliases[param] = b.outer.expr(e.Args[i]).code
			scratched[param] = b.outer.liesInScratch(e.Args[i])
		} else if params = append(params, param); i < len(e.Args) {
			args = append(args, w.values(e.Args[i:i+1])...)
		}
	}

	results, _ := w.resultsOf(fn)
	caller, call := w.scope, &inlining{}
	w.scope = scope{vars: map[*types.Var]string{}, results: results, inlining: call}
	maps.Copy(b.outer.vars, aliases) // only now, since an argument may call the same function
	maps.Copy(b.outer.scratchVars, scratched)
	w.block("", func() {
		for i, param := range params {
			w.assignTo(target{newVar: param}, args[i])
		}
		w.declareNamedResults(signature)
		w.statements(w.Decl(fn).Body.List)
	})
	w.placeLabel(&call.done)
	for v := range aliases {
		delete(b.outer.vars, v)
	}
	w.scope = caller
	return results
}

// canAlias reports whether an inlined function's parameter can simply name its argument, a variable of the leader.
// A body never writes an aggregate that it reads whole, so even an argument that is passed by value needs no copy.
func (b *teamBody) canAlias(param *types.Var, arg ast.Expr) bool {
	if address, ok := ast.Unparen(arg).(*ast.UnaryExpr); ok && address.Op == token.AND {
		arg = address.X
	}
	return (isPointer(param.Type()) || isAggregate(param.Type())) && b.usage.isImmutable(param) && b.outside(arg)
}

// inlineReturn jumps to the end of an inlined function. Its results keep their ranges only if it has one return statement.
func (w *writer) inlineReturn(values []operand) {
	w.inlining.returns++
	for i, value := range values {
		if w.inlining.returns > 1 {
			value.bounds = ""
		}
		w.results[i].bounds = value.bounds
	}
	w.line("%s", w.goTo(&w.inlining.done, "returned"))
}
