package onnx

import (
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// alike returns input i, which must have the type of input 0.
func (c *call) alike(i int) value {
	if c.in(i).element != c.in(0).element {
		program.Failf("its inputs hold %v and %v, and must be alike", c.in(0).element, c.in(i).element)
	}
	return c.in(i)
}

// wrapped returns a result as its type holds it: a narrow integer keeps its low bits, and a bool is 1 unless it is 0.
func (c *compiler) wrapped(e elementType, t tensor) value {
	switch bits := 8 * elementTypes[e].size; {
	case e == typeBool:
		t = c.Not(c.by(program.OpEqual, t, 0))
	case t.Type != program.Int64 || bits == 64:
	case e.kind().Signed():
		half := math.Ldexp(1, bits-1)
		t = c.by(program.OpSub, c.by(program.OpAnd, c.by(program.OpAdd, t, half), 2*half-1), half)
	default:
		t = c.by(program.OpAnd, t, math.Ldexp(1, bits)-1)
	}
	return value{tensor: t, element: e}
}

// unary returns an operator that applies op to each element.
func unary(op program.Op) func(*call) []value {
	return one(func(c *call) value { return c.wrapped(c.in(0).element, c.Map(op, c.in(0).tensor)) })
}

// chain returns an operator that joins its inputs with op, from left to right.
func chain(op program.Op) func(*call) []value {
	return one(func(c *call) value { return c.chain(op) })
}

func (c *call) chain(op program.Op) value {
	x := c.in(0)
	for i := 1; i < len(c.inputs); i++ {
		x = x.with(c.Map(op, x.tensor, c.alike(i).tensor))
	}
	if op == program.OpMin || op == program.OpMax {
		return x
	}
	return c.wrapped(x.element, x.tensor)
}

// add takes a constant that follows a product into that product, as its bias.
func add(c *call) value {
	for i := range 2 {
		x, bias := c.alike(i), c.alike(1-i)
		if x.withBias != nil && len(bias.Shape) <= len(x.Shape) && byColumn(bias.tensor, x.Shape[len(x.Shape)-1]) {
			return x.with(x.withBias(bias.tensor))
		}
	}
	return c.chain(program.OpAdd)
}

func mean(c *call) value {
	return c.real(0).with(c.by(program.OpDiv, c.chain(program.OpAdd).tensor, float64(len(c.inputs))))
}

// quotient divides. It makes a record fail that divides an integer by zero.
func (c *compiler) quotient(x, y tensor) tensor {
	if y.Type == program.Int64 {
		c.Require(c.Not(c.by(program.OpEqual, y, 0)), "an integer is divided by zero")
	}
	return c.Map(program.OpDiv, x, y)
}

func div(c *call) value {
	return c.wrapped(c.in(0).element, c.quotient(c.in(0).tensor, c.alike(1).tensor))
}

// mod gives the remainder with the sign of the divisor, or under fmod with that of the dividend.
func mod(c *call) value {
	x, y := c.in(0).tensor, c.alike(1).tensor
	if x.Type != program.Int64 {
		if !c.flag("fmod") {
			program.Failf("floats need fmod = 1")
		}
		return c.in(0).with(c.Cast(c.floatRemainder(c.Cast(x, program.Float64), c.Cast(y, program.Float64)), x.Type))
	}
	rest := c.Map(program.OpFMA, x, c.quotient(x, y), c.Map(program.OpNeg, y))
	if !c.flag("fmod") {
		opposed := c.by(program.OpLess, c.Map(program.OpMul, c.sign(rest), c.sign(y)), 0)
		rest = c.Map(program.OpFMA, rest, opposed, y)
	}
	return c.in(0).with(rest)
}

// floatRemainder is exact, since the rounded quotient is at most one too high.
func (c *compiler) floatRemainder(x, y tensor) tensor {
	size, divisor := c.Map(program.OpAbs, x), c.Map(program.OpAbs, y)
	times := c.Map(program.OpFloor, c.Map(program.OpDiv, size, divisor))
	inexact := c.Map(program.OpMin, c.Not(c.by(program.OpLessEqual, times, 1<<53)), c.by(program.OpLessEqual, times, math.MaxFloat64))
	c.Require(c.Not(inexact), "Mod cannot give the remainder of a quotient above 2^53")
	rest := c.Map(program.OpFMA, size, c.Map(program.OpNeg, times), divisor)
	rest = c.Map(program.OpWhere, c.by(program.OpLess, rest, 0), c.Map(program.OpAdd, rest, divisor), rest)
	return c.Map(program.OpWhere, c.Map(program.OpLess, size, divisor), x, c.Map(program.OpMul, rest, c.sign(x)))
}

// sign keeps zero and NaN.
func (c *compiler) sign(x tensor) tensor {
	above := c.Map(program.OpWhere, c.Map(program.OpLess, c.Scalar(x.Type, 0), x), c.Scalar(x.Type, 1), x)
	return c.Map(program.OpWhere, c.by(program.OpLess, x, 0), c.Scalar(x.Type, -1), above)
}

func pow(c *call) value {
	x, y, n := c.in(0), c.in(1).tensor, math.NaN()
	if y.IsConstant() && y.Len() == 1 {
		x, n = x.with(c.Broadcast(x.tensor, program.BroadcastShape(x.Shape, y.Shape)...)), program.Values[float64](c.Builder, y)[0]
	}
	switch whole := x.Type == program.Int64; {
	case n == math.Trunc(n) && n >= 1 && (n <= 4 || whole && n <= 64):
		power := x.tensor
		for range int(n) - 1 {
			power = c.Map(program.OpMul, power, x.tensor)
		}
		return c.wrapped(x.element, power)
	case whole:
		program.Failf("integers can be raised only to one constant power from 1 to 64")
	case n == 0.5:
		return x.with(c.Map(program.OpSqrt, x.tensor))
	}
	return x.with(c.Map(program.OpPow, x.tensor, c.Cast(y, x.Type)))
}

func choose[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

// compare returns a comparison of the inputs a and b.
func compare(op program.Op, a, b int) func(*call) []value {
	return one(func(c *call) value { return boolean(c.Map(op, c.alike(a).tensor, c.alike(b).tensor)) })
}

// truth returns an input of bools.
func (c *call) truth(i int) tensor {
	if c.in(i).element != typeBool {
		program.Failf("its input %d must hold bools, and holds %v", i+1, c.in(i).element)
	}
	return c.in(i).tensor
}

func not(c *call) value { return boolean(c.Not(c.truth(0))) }

func xor(c *call) value { return boolean(c.Not(c.Map(program.OpEqual, c.truth(0), c.truth(1)))) }

// bitwise returns the operator that gives x + y less some times the bits that they share: once for "or", and twice for "xor".
func bitwise(times float64) func(*call) []value {
	return one(func(c *call) value {
		x, y := c.in(0), c.alike(1)
		return x.with(c.Map(program.OpFMA, c.Map(program.OpAdd, x.tensor, y.tensor), c.Map(program.OpAnd, x.tensor, y.tensor), c.Scalar(x.Type, -times)))
	})
}

func bitwiseNot(c *call) value {
	return c.wrapped(c.in(0).element, c.Map(program.OpSub, c.Scalar(program.Int64, -1), c.in(0).tensor))
}

func where(c *call) value {
	parts := c.sameType(c.data(1), c.data(2))
	return parts[1].with(c.Map(program.OpWhere, c.truth(0), parts[0].tensor, parts[1].tensor))
}

// sameType fails unless values have one type. It gives texts one list of labels.
func (c *compiler) sameType(values ...value) []value {
	var labels []string
	for i, v := range values {
		if v.element != values[0].element {
			program.Failf("its inputs hold %v and %v, and must be alike", values[0].element, v.element)
		}
		if v.element == typeString {
			c.charge(len(v.labels))
			values[i].tensor, labels = c.by(program.OpAdd, v.tensor, float64(len(labels))), append(labels, v.labels...)
		}
	}
	for i := range values {
		values[i].labels = slices.Clip(labels)
	}
	return values
}

func isNaN(c *call) value { return boolean(c.IsNaN(c.real(0).tensor)) }

func isInf(c *call) value {
	is := func(setting string, sign int) tensor {
		return c.by(program.OpEqual, c.real(0).tensor, choose(c.int(setting, 1) != 0, math.Inf(sign), math.NaN()))
	}
	return boolean(c.Map(program.OpMax, is("detect_negative", -1), is("detect_positive", 1)))
}

// cast converts x as ONNX does.
func (c *compiler) cast(x value, to elementType) value {
	switch held := to.held(); {
	case x.element == to:
		return x
	case x.element == typeString || to == typeString:
		program.Failf("text cannot be converted to or from numbers")
	case to == typeFloat16:
		return value{tensor: c.roundedTo(x.tensor, 11, -14, 15), element: to}
	case to == typeBFloat16:
		return value{tensor: c.roundedTo(x.tensor, 8, -126, 127), element: to}
	case to != typeBool:
		x.tensor = c.Cast(x.tensor, held)
	}
	return c.wrapped(to, x.tensor)
}

// roundedTo rounds to the nearest float with so many significant bits and such exponents, and returns that as a Float32.
func (c *compiler) roundedTo(x tensor, bits, least, most int) tensor {
	limit := math.Ldexp(1, most+1)
	x = c.clamp(c.Cast(x, program.Float64), -limit, limit)
	split := c.by(program.OpMul, x, math.Ldexp(1, 53-bits)+1) // Veltkamp's splitting
	normal := c.Map(program.OpSub, split, c.Map(program.OpSub, split, x))
	unit := math.Ldexp(1, least-bits+1)
	subnormal := c.by(program.OpMul, c.Map(program.OpRound, c.by(program.OpDiv, x, unit)), unit)
	x = c.Map(program.OpWhere, c.by(program.OpLess, c.Map(program.OpAbs, x), math.Ldexp(1, least)), subnormal, normal)
	return c.Cast(c.Map(program.OpWhere, c.by(program.OpLess, c.Map(program.OpAbs, x), limit), x, c.by(program.OpMul, x, math.Inf(1))), program.Float32)
}

func cast(c *call) value { return c.cast(c.data(0), elementType(first(c.required("to").ints))) }

func castLike(c *call) value { return c.cast(c.data(0), c.data(1).element) }
