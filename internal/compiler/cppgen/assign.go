package cppgen

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// target is the left side of an assignment: a new variable, a place, or with neither the blank name.
type target struct {
	fresh *types.Var
	place *operand
	owner *types.Var // the variable that the place is in; nil if it is behind a pointer
}

// targetsOf translates left sides, and takes room for the new variables among them.
func (f *writer) targetsOf(list []ast.Expr) []target {
	targets := make([]target, len(list))
	for i, e := range list {
		name, _ := ast.Unparen(e).(*ast.Ident)
		switch v, _ := f.Info.Defs[name].(*types.Var); {
		case name != nil && name.Name == "_":
		case v != nil:
			f.predeclare(v)
			targets[i].fresh = v
		default:
			place := f.expr(e)
			targets[i] = target{place: &place, owner: f.usage.owner(e)}
		}
	}
	return targets
}

func (f *writer) assignment(s *ast.AssignStmt) {
	if s.Tok == token.ASSIGN || s.Tok == token.DEFINE {
		f.assign(s.Lhs, s.Rhs)
		return
	}
	place := f.expr(s.Lhs[0])
	op := s.Tok - token.ADD_ASSIGN + token.ADD // the two lists of tokens have one order
	f.update(place, op, s.TokPos, f.expr(s.Rhs[0]), f.Info.Types[s.Rhs[0]].Value != nil)
}

func (f *writer) increment(s *ast.IncDecStmt) {
	place, op := f.expr(s.X), token.ADD
	if s.Tok == token.DEC {
		op = token.SUB
	}
	f.update(place, op, s.TokPos, f.constantOperand(constant.MakeInt64(1), place.typ), true)
}

func (f *writer) update(place operand, op token.Token, pos token.Pos, y operand, constantY bool) {
	f.flush(&place)
	f.store(place, f.binary(op, pos, place.typ, place, y, constantY))
}

func (f *writer) variables(spec *ast.ValueSpec) {
	names := lang.Targets(spec)
	if spec.Values != nil {
		f.assign(names, spec.Values)
		return
	}
	for _, to := range f.targetsOf(names) {
		if to.fresh != nil {
			f.put(to, zero(to.fresh.Type()))
		}
	}
}

func (f *writer) assign(left, right []ast.Expr) {
	targets := f.targetsOf(left)
	f.scoped(func() {
		values := f.values(right)
		if len(targets) == 1 {
			f.put(targets[0], values[0])
			return
		}
		for i, to := range targets {
			f.pin(to)
			if len(right) == 1 || !f.unaffected(right[i], targets[:i]) {
				values[i] = f.snapshot(values[i])
			}
		}
		for i, to := range targets {
			f.put(to, values[i])
		}
	})
}

// pin evaluates the indexes of a place, but leaves their checks for when it is stored to.
func (f *writer) pin(to target) {
	if to.place == nil {
		return
	}
	to.place.steps = slices.DeleteFunc(slices.Clone(to.place.steps), func(s step) bool {
		if !s.late {
			f.line("%s", s.code)
		}
		return !s.late
	})
}

// unaffected reports whether storing to the earlier targets of a tuple assignment cannot change e.
// Go's compiler evaluates such a value only after those stores, which shows if it then faults.
func (f *writer) unaffected(e ast.Expr, earlier []target) bool {
	stored := slices.ContainsFunc(earlier, func(to target) bool {
		return to.place != nil && (to.owner == nil || f.usage.addressed[to.owner])
	})
	affected := false
	ast.Inspect(e, func(node ast.Node) bool {
		x, ok := node.(ast.Expr)
		if !ok || f.Info.Types[x].Value != nil || f.Info.Types[x].IsType() {
			return false
		}
		switch x := x.(type) {
		case *ast.Ident:
			v := f.usage.variable(x)
			affected = affected || v != nil && (stored && (f.usage.addressed[v] || isPointer(v.Type())) ||
				slices.ContainsFunc(earlier, func(to target) bool { return to.owner == v }))
		case *ast.CallExpr:
			return f.Info.Types[x.Fun].IsType() // any other has been made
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

// put evaluates what is left of x, then what is left of the target, and stores.
func (f *writer) put(to target, x operand) {
	f.flush(&x)
	switch {
	case to.fresh != nil:
		f.define(to.fresh, x)
		f.body.bind(to.fresh, x.bounds)
	case to.place != nil:
		f.flush(to.place)
		f.store(*to.place, x)
	}
}
