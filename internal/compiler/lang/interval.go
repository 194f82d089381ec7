package lang

import (
	"go/constant"
	"go/token"
	"go/types"
)

// interval holds every value that an integer can have, from lo to hi inclusive. The zero interval is for other types.
type interval struct{ lo, hi constant.Value }

var zero, one = constant.MakeInt64(0), constant.MakeInt64(1)

func less(a, b constant.Value) bool { return constant.Compare(a, token.LSS, b) }

func plus(a constant.Value, n int64) constant.Value {
	return constant.BinaryOp(a, token.ADD, constant.MakeInt64(n))
}

func ordered(a, b constant.Value) interval {
	if less(b, a) {
		return interval{b, a}
	}
	return interval{a, b}
}

// intervalOf returns all the values of a type.
func intervalOf(t types.Type) interval {
	basic, ok := t.Underlying().(*types.Basic)
	if !ok || basic.Info()&types.IsInteger == 0 {
		return interval{}
	}
	bits := 8 * uint(sizes.Sizeof(types.Default(basic)))
	if basic.Info()&types.IsUnsigned != 0 {
		return interval{zero, plus(constant.Shift(one, token.SHL, bits), -1)}
	}
	half := constant.Shift(one, token.SHL, bits-1)
	return interval{constant.UnaryOp(token.SUB, half, 0), plus(half, -1)}
}

// indexesBelow returns the values of i in a loop from 0 to n-1.
func indexesBelow(n constant.Value) interval { return interval{zero, ordered(zero, plus(n, -1)).hi} }

func (a interval) isInteger() bool { return a.lo != nil }
func (a interval) isSingle() bool  { return !less(a.lo, a.hi) }

func (a interval) within(b interval) bool { return !less(a.lo, b.lo) && !less(b.hi, a.hi) }

func (a interval) union(b interval) interval {
	return interval{ordered(a.lo, b.lo).lo, ordered(a.hi, b.hi).hi}
}

// intersect returns a itself if the two have nothing in common: the code that follows then never runs.
func (a interval) intersect(b interval) interval {
	if both := (interval{ordered(a.lo, b.lo).hi, ordered(a.hi, b.hi).lo}); !less(both.hi, both.lo) {
		return both
	}
	return a
}

// as returns the values that a has once it is converted to t, where one that does not fit wraps around.
func (a interval) as(t types.Type) interval {
	all := intervalOf(t)
	if a.isInteger() && all.isInteger() && a.within(all) {
		return a
	}
	return all
}

// given returns the values x of a for which "x op y" is true for some y of b.
func (a interval) given(op token.Token, b interval) interval {
	switch op {
	case token.LSS:
		return a.intersect(interval{a.lo, plus(b.hi, -1)})
	case token.LEQ:
		return a.intersect(interval{a.lo, b.hi})
	case token.GTR:
		return a.intersect(interval{plus(b.lo, 1), a.hi})
	case token.GEQ:
		return a.intersect(interval{b.lo, a.hi})
	case token.EQL:
		return a.intersect(b)
	}
	switch {
	case b.isSingle() && constant.Compare(a.lo, token.EQL, b.lo):
		return a.given(token.GTR, b)
	case b.isSingle() && constant.Compare(a.hi, token.EQL, b.lo):
		return a.given(token.LSS, b)
	}
	return a
}

// apply returns the results of "a op b" before they wrap around, or the zero interval if they are not known.
func (a interval) apply(op token.Token, b interval) interval {
	corners := func(op token.Token, b interval) interval {
		at := func(x constant.Value) interval {
			return ordered(constant.BinaryOp(x, op, b.lo), constant.BinaryOp(x, op, b.hi))
		}
		return at(a.lo).union(at(a.hi))
	}
	naturalA, naturalB := !less(a.lo, zero), !less(b.lo, zero)
	switch count, _ := constant.Uint64Val(b.lo); {
	case op == token.ADD, op == token.SUB, op == token.MUL:
		return corners(op, b)
	case op == token.QUO && less(zero, b.lo):
		return corners(token.QUO_ASSIGN, b) // package constant's name for integer division
	case op == token.REM && naturalA && naturalB:
		return indexesBelow(b.hi)
	case op == token.AND && naturalA && naturalB:
		return interval{zero, ordered(a.hi, b.hi).lo}
	case op == token.AND && naturalB:
		return interval{zero, b.hi}
	case (op == token.SHL || op == token.SHR) && naturalB && b.isSingle() && count < 64:
		return interval{constant.Shift(a.lo, op, uint(count)), constant.Shift(a.hi, op, uint(count))}
	case (op == token.AND || op == token.AND_NOT || op == token.SHR) && naturalA:
		return interval{zero, a.hi}
	}
	return interval{}
}
