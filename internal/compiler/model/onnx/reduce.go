package onnx

import (
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// reduction returns an operator that folds axes. The function keeps them, with a length of 1.
func reduction(fold func(c *call, x tensor, axes []int) tensor) operator {
	return operator{"axes keepdims noop_with_empty_axes", one(func(c *call) value {
		x := c.in(0)
		axes := axesOf(c.list("axes", 1), len(x.Shape))
		if len(axes) == 0 && !c.flag("noop_with_empty_axes") {
			axes = upTo(len(x.Shape))
		}
		if x.Len() == 0 && x.Type == program.Int64 && x.element != typeInt64 {
			program.Failf("an empty tensor of %v cannot be reduced", x.element)
		}
		return c.wrapped(x.element, c.dropAxes(fold(c, x.tensor, axes), axes...))
	})}
}

// dropAxes removes folded axes, unless keepdims is set.
func (c *call) dropAxes(t tensor, axes ...int) tensor {
	if c.int("keepdims", 1) != 0 {
		return t
	}
	return t.Reshape(without(t.Shape, axes...)...)
}

// without returns a shape without some axes.
func without(shape []int, axes ...int) (rest []int) {
	for axis, size := range shape {
		if !slices.Contains(axes, axis) {
			rest = append(rest, size)
		}
	}
	return rest
}

func folding(op program.Op) func(*call, tensor, []int) tensor {
	return func(c *call, x tensor, axes []int) tensor { return c.Reduce(op, x, axes...) }
}

func reduceMean(c *call, x tensor, axes []int) tensor {
	n := 1
	for _, axis := range axes {
		n *= x.Shape[axis]
	}
	if n == 1 {
		return x
	}
	return c.by(program.OpDiv, c.Reduce(program.OpAdd, x, axes...), float64(n))
}

func reduceL1(c *call, x tensor, axes []int) tensor {
	return c.Reduce(program.OpAdd, c.Map(program.OpAbs, x), axes...)
}

func reduceSumSquare(c *call, x tensor, axes []int) tensor {
	return c.Reduce(program.OpAdd, c.Map(program.OpMul, x, x), axes...)
}

func reduceL2(c *call, x tensor, axes []int) tensor {
	return c.Map(program.OpSqrt, reduceSumSquare(c, x, axes))
}

func reduceLogSum(c *call, x tensor, axes []int) tensor {
	return c.Map(program.OpLog, c.Reduce(program.OpAdd, x, axes...))
}

// reduceLogSumExp takes out the highest element, so that nothing overflows, unless that is infinite.
func reduceLogSumExp(c *call, x tensor, axes []int) tensor {
	highest := c.Reduce(program.OpMax, x, axes...)
	highest = c.Map(program.OpWhere, c.by(program.OpLess, c.Map(program.OpAbs, highest), math.Inf(1)), highest, c.Scalar(x.Type, 0))
	return c.Map(program.OpAdd, highest, reduceLogSum(c, c.Map(program.OpExp, c.Map(program.OpSub, x, highest)), axes))
}

// reversedOrder returns numbers that compare the other way round.
func (c *compiler) reversedOrder(x tensor) tensor {
	return c.Map(program.OpSub, c.Scalar(x.Type, choose(x.Type == program.Int64, -1., 0)), x)
}

// reversed returns t with an axis backwards.
func (c *compiler) reversed(t tensor, axis int) tensor {
	return c.Slice(t, axis, t.Shape[axis]-1, t.Shape[axis], -1)
}

// along returns a list in the shape in which it is broadcast along one axis of a tensor of some rank.
func along(list tensor, axis, rank int) tensor {
	shape := slices.Repeat([]int{1}, rank)
	shape[axis] = list.Len()
	return list.Reshape(shape...)
}

// places returns the coordinates along one axis of a shape, to be broadcast.
func (c *compiler) places(shape []int, axis int) tensor {
	return along(c.count(shape[axis]), axis, len(shape))
}

func argMax(c *call) value { return c.placeOfHighest(c.in(0).tensor) }
func argMin(c *call) value { return c.placeOfHighest(c.reversedOrder(c.in(0).tensor)) }

func (c *call) placeOfHighest(x tensor) value {
	axis := c.axis(c.in(0), 0)
	if x.Shape[axis] == 0 {
		program.Failf("axis %d is empty", axis)
	}
	if c.flag("select_last_index") {
		last := c.Scalar(program.Int64, float64(x.Shape[axis]-1))
		return plain(c.dropAxes(c.Map(program.OpSub, last, c.ArgMax(c.reversed(x, axis), axis)), axis))
	}
	return plain(c.dropAxes(c.ArgMax(x, axis), axis))
}

// overClasses adapts Softmax and its like. Before opset 13 they take all the axes from theirs on as one.
func overClasses(f func(c *call, x tensor, axis int) tensor) operator {
	return operator{"axis", ofFloats(func(c *call, x tensor) tensor {
		if c.opset >= 13 {
			return f(c, x, c.axis(c.in(0), -1))
		}
		return f(c, asMatrix(x, c.axis(c.in(0), 1)), 1).Reshape(x.Shape...)
	})}
}

// asMatrix makes rows of the axes before one, and columns of the rest.
func asMatrix(t tensor, axis int) tensor {
	return t.Reshape(program.Elements(t.Shape[:axis]), program.Elements(t.Shape[axis:]))
}

func logSoftmax(c *call, x tensor, axis int) tensor {
	x = c.Map(program.OpSub, x, c.Reduce(program.OpMax, x, axis))
	return c.Map(program.OpSub, x, reduceLogSum(c, c.Map(program.OpExp, x), []int{axis}))
}

func hardmax(c *call, x tensor, axis int) tensor {
	return c.Cast(c.Map(program.OpEqual, c.places(x.Shape, axis), c.ArgMax(x, axis)), x.Type)
}

func cumSum(c *call) value {
	x := c.in(0).tensor
	axis := axisOf(c.staticInt(1), len(x.Shape))
	if x.Len() == 0 {
		return c.in(0)
	}
	n := x.Shape[axis]
	c.charge(n)
	sums, sum := make([]tensor, n), c.Identity(program.OpAdd, x.Type, c.Slice(x, axis, 0, 1, 1).Shape...)
	for i := range n {
		at := choose(c.flag("reverse"), n-1-i, i)
		next := c.Map(program.OpAdd, sum, c.Slice(x, axis, at, 1, 1))
		sums[at], sum = choose(c.flag("exclusive"), sum, next), next
	}
	return c.wrapped(c.in(0).element, c.concat(axis, sums...))
}

// topK takes the best of what is left, k times. The lowest index wins a tie.
func topK(c *call) []value {
	x, axis := c.in(0), c.axis(c.in(0), -1)
	k := first(c.list("k", 1))
	if k < 1 || k > x.Shape[axis] {
		program.Failf("k is %d, and must be from 1 to %d", k, x.Shape[axis])
	}
	c.charge(k)
	left, all := x.tensor, c.places(x.Shape, axis)
	if c.int("largest", 1) == 0 {
		left = c.reversedOrder(left)
	}
	none, best := c.Scalar(program.Int64, math.MaxInt64), make([]tensor, k)
	for i := range best {
		wins := c.Map(program.OpMax, c.Map(program.OpEqual, left, c.Reduce(program.OpMax, left, axis)), c.IsNaN(left))
		best[i] = c.Reduce(program.OpMin, c.Map(program.OpWhere, wins, all, none), axis)
		taken := c.Map(program.OpEqual, all, best[i])
		left, all = c.Map(program.OpWhere, taken, c.Identity(program.OpMax, x.Type), left), c.Map(program.OpWhere, taken, none, all)
	}
	indexes := c.concat(axis, best...)
	return []value{x.with(c.Take(x.tensor, c.elementPositions(x.Shape, indexes, axis))), plain(indexes)}
}
