package cppgen

import (
	"go/ast"
	"go/token"
	"go/types"
	"maps"
)

// inlineNodes is the most syntax, with that of all that it calls, of a function that is inlined.
const inlineNodes = 4000

// inlining is a call whose function is being written in its place.
type inlining struct {
	done    jump
	returns int
}

// inline writes a function into the team loop's body that calls it, so that the leader's
// captures and the prover's ranges reach inside it as if the user had written it there.
func (f *writer) inline(e *ast.CallExpr, fn *types.Func) []operand {
	b, signature := f.body, fn.Signature()
	aliases, scratched := map[*types.Var]string{}, map[*types.Var]bool{}
	var params []*types.Var
	var args []operand
	if x := f.Receiver(e); x != nil && b.canAlias(signature.Recv(), x) {
		aliases[signature.Recv()] = b.outer.receiver(x, fn).code
		scratched[signature.Recv()] = b.outer.liesInScratch(x)
	} else if x != nil {
		params, args = append(params, signature.Recv()), append(args, f.receiver(x, fn))
	}
	for i := range signature.Params().Len() {
		if param := signature.Params().At(i); len(e.Args) == signature.Params().Len() && b.canAlias(param, e.Args[i]) {
			aliases[param] = b.outer.expr(e.Args[i]).code
			scratched[param] = b.outer.liesInScratch(e.Args[i])
		} else if params = append(params, param); i < len(e.Args) {
			args = append(args, f.values(e.Args[i:i+1])...)
		}
	}

	results, _ := f.resultsOf(fn)
	caller, call := f.scope, &inlining{}
	f.scope = scope{vars: map[*types.Var]string{}, results: results, inlining: call}
	maps.Copy(b.outer.vars, aliases) // only now, since an argument may call the same function
	maps.Copy(b.outer.scratched, scratched)
	f.block("", func() {
		for i, param := range params {
			f.put(target{fresh: param}, args[i])
		}
		f.declareNamedResults(signature)
		f.statements(f.Decl(fn).Body.List)
	})
	f.land(&call.done)
	for v := range aliases {
		delete(b.outer.vars, v)
	}
	f.scope = caller
	return results
}

// canAlias reports whether a parameter can stand for its argument in the leader's own variables.
// What a body reads whole it does not write, so even an argument that is passed by value needs no copy.
func (b *body) canAlias(param *types.Var, arg ast.Expr) bool {
	if address, ok := ast.Unparen(arg).(*ast.UnaryExpr); ok && address.Op == token.AND {
		arg = address.X
	}
	return (isPointer(param.Type()) || isAggregate(param.Type())) && b.usage.steady(param) && b.outside(arg)
}

// inlineReturn ends an inlined function. A result has a range only if there is one way to give it.
func (f *writer) inlineReturn(values []operand) {
	f.inlining.returns++
	for i, value := range values {
		if f.inlining.returns > 1 {
			value.bounds = ""
		}
		f.results[i].bounds = value.bounds
	}
	f.line("%s", f.goTo(&f.inlining.done, "returned"))
}
