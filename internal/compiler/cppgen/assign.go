package cppgen

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// target is the left side of an assignment: a new variable or an existing place. With neither, it is the blank identifier.
type target struct {
	newVar *types.Var
	place  *operand
	syntax ast.Expr   // of the place
	owner  *types.Var // the variable that the place is in; nil if it is behind a pointer
}

// targetsOf translates the left sides of an assignment, and reserves frame space for the new variables among them.
func (w *writer) targetsOf(list []ast.Expr) []target {
	targets := make([]target, len(list))
	for i, e := range list {
		name, _ := ast.Unparen(e).(*ast.Ident)
		switch v, _ := w.Info.Defs[name].(*types.Var); {
		case lang.IsBlank(ast.Unparen(e)):
		case v != nil:
			w.predeclare(v)
			targets[i].newVar = v
		default:
			place := w.expr(e)
			targets[i] = target{place: &place, syntax: e, owner: w.Owner(e)}
		}
	}
	return targets
}

func (w *writer) assignment(s *ast.AssignStmt) {
	if s.Tok == token.ASSIGN || s.Tok == token.DEFINE {
		w.assign(s.Lhs, s.Rhs)
		return
	}
	op := s.Tok - token.ADD_ASSIGN + token.ADD // the two lists of tokens have one order
	w.update(s.Lhs[0], w.expr(s.Lhs[0]), op, s.TokPos, w.expr(s.Rhs[0]), w.Info.Types[s.Rhs[0]].Value != nil)
}

func (w *writer) increment(s *ast.IncDecStmt) {
	place, op := w.expr(s.X), token.ADD
	if s.Tok == token.DEC {
		op = token.SUB
	}
	w.update(s.X, place, op, s.TokPos, w.constantOperand(constant.MakeInt64(1), place.typ), true)
}

// update translates place op= y.
func (w *writer) update(target ast.Expr, place operand, op token.Token, pos token.Pos, y operand, constantY bool) {
	w.flush(&place)
	w.logStore(target, place)
	w.store(place, w.binary(op, pos, place.typ, place, y, constantY))
}

func (w *writer) variables(spec *ast.ValueSpec) {
	names := lang.Targets(spec)
	if spec.Values != nil {
		w.assign(names, spec.Values)
		return
	}
	for _, to := range w.targetsOf(names) {
		if to.newVar != nil {
			w.assignTo(to, zero(to.newVar.Type()))
		}
	}
}

func (w *writer) assign(left, right []ast.Expr) {
	targets := w.targetsOf(left)
	w.scoped(func() {
		values := w.values(right)
		if len(targets) == 1 {
			w.assignTo(targets[0], values[0])
			return
		}
		for i, to := range targets {
			w.evaluateIndexes(to)
			if len(right) == 1 || !w.unaffected(right[i], targets[:i]) {
				values[i] = w.snapshot(values[i])
			}
		}
		for i, to := range targets {
			w.assignTo(to, values[i])
		}
	})
}

// evaluateIndexes evaluates the indexes of a target now, but leaves their bounds checks for the store, as Go does.
func (w *writer) evaluateIndexes(to target) {
	if to.place == nil {
		return
	}
	to.place.pending = slices.DeleteFunc(slices.Clone(to.place.pending), func(s pendingLine) bool {
		if !s.checksOwnIndex {
			w.line("%s", s.code)
		}
		return !s.checksOwnIndex
	})
}

// unaffected reports whether storing to the earlier targets of a tuple assignment cannot change e.
// Go's compiler evaluates such a value only after those stores, which shows if it then faults.
func (w *writer) unaffected(e ast.Expr, earlier []target) bool {
	stored := slices.ContainsFunc(earlier, func(to target) bool {
		return to.place != nil && (to.owner == nil || w.Addressed[to.owner])
	})
	affected := false
	ast.Inspect(e, func(node ast.Node) bool {
		x, ok := node.(ast.Expr)
		if !ok || w.Info.Types[x].Value != nil || w.Info.Types[x].IsType() {
			return false
		}
		switch x := x.(type) {
		case *ast.Ident:
			v := w.Variable(x)
			affected = affected || v != nil && (stored && (w.Addressed[v] || lang.IsPointer(v.Type())) ||
				slices.ContainsFunc(earlier, func(to target) bool { return to.owner == v }))
		case *ast.CallExpr:
			return w.Info.Types[x.Fun].IsType() // any other call has been evaluated already
		case *ast.BinaryExpr:
			if x.Op == token.LAND || x.Op == token.LOR {
				return false
			}
			affected = affected || stored && operators[x.Op] == ""
		case *ast.ParenExpr, *ast.SelectorExpr:
		case *ast.UnaryExpr:
			affected = affected || stored && (x.Op == token.NOT || x.Op == token.AND)
		default:
			affected = affected || stored
		}
		return true
	})
	return !affected
}

// assignTo writes the pending lines of x, then those of the target, and then the store.
func (w *writer) assignTo(to target, x operand) {
	w.flush(&x)
	switch {
	case to.newVar != nil:
		w.define(to.newVar, x)
		w.body.bind(to.newVar, x.bounds)
	case to.place != nil:
		w.flush(to.place)
		w.logStore(to.syntax, *to.place)
		w.store(*to.place, x)
	}
}
