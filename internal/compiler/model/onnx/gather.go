package onnx

import (
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// indexes returns an input of integers.
func (c *call) indexes(i int) tensor {
	if c.in(i).Type != program.Int64 {
		program.Failf("its input %d must hold integers, and holds %v", i+1, c.in(i).element)
	}
	return c.in(i).tensor
}

// fromStart counts negative indexes from the end of an axis of length n.
func (c *compiler) fromStart(index tensor, n int) tensor {
	return c.Map(program.OpFMA, index, c.by(program.OpLess, index, 0), c.Scalar(program.Int64, float64(n)))
}

// inRange is fromStart, and makes a record fail that has an index outside the axis.
func (c *call) inRange(index tensor, n int) tensor {
	index = c.fromStart(index, n)
	inside := c.Map(program.OpMin, c.Not(c.by(program.OpLess, index, 0)), c.by(program.OpLess, index, float64(n)))
	c.Require(inside, fmt.Sprintf("an index of %s is outside the range from %d to %d", c.node.operator, -n, n-1))
	return index
}

// positions returns, for each element of a shape, the sum of its coordinates times their strides.
func (c *compiler) positions(shape, strides []int) tensor {
	grid := c.Grid(0, shape, strides)
	return program.Generate(c.Builder, shape, func(i int) int64 { return int64(grid[i]) })
}

// advanced returns positions that are index times stride further on.
func (c *compiler) advanced(positions, index tensor, stride int) tensor {
	return c.Map(program.OpFMA, positions, index, c.Scalar(program.Int64, float64(stride)))
}

func gather(c *call, x tensor) tensor {
	axis := c.axis(c.data(0), 0)
	index := c.inRange(c.indexes(1), x.Shape[axis])
	outer, inner := program.Elements(x.Shape[:axis]), program.Elements(x.Shape[axis+1:])
	dims := shapeOf(slices.Concat(x.Shape[:axis], index.Shape, x.Shape[axis+1:]))
	rest := c.positions([]int{outer, 1, inner}, []int{x.Shape[axis] * inner, 0, 1})
	return c.Take(x, c.advanced(rest, index.Reshape(index.Len(), 1), inner)).Reshape(dims...)
}

// elementPositions returns the elements of a shape that have their own coordinates in index, but index's value along one axis.
func (c *compiler) elementPositions(shape []int, index tensor, axis int) tensor {
	if len(index.Shape) != len(shape) || !slices.EqualFunc(without(index.Shape, axis), without(shape, axis), func(a, b int) bool { return a <= b }) {
		program.Failf("indexes of shape %v do not suit the shape %v", index.Shape, shape)
	}
	strides := program.Strides(shape)
	stride := strides[axis]
	strides[axis] = 0
	return c.advanced(c.positions(index.Shape, strides), index, stride)
}

// byElement returns the positions that GatherElements and ScatterElements name.
func byElement(c *call, x tensor) tensor {
	axis := c.axis(c.data(0), 0)
	return c.elementPositions(x.Shape, c.inRange(c.indexes(1), x.Shape[axis]), axis)
}

// byTuple returns the positions that GatherND and ScatterND name.
func byTuple(c *call, x tensor) tensor {
	index, batch := c.indexes(1), c.int("batch_dims", 0)
	last := len(index.Shape) - 1
	if batch < 0 || batch > last || batch+index.Shape[last] > len(x.Shape) || !slices.Equal(index.Shape[:batch], x.Shape[:batch]) {
		program.Failf("indexes of shape %v do not suit the shape %v", index.Shape, x.Shape)
	}
	strides, inner := program.Strides(x.Shape), x.Shape[batch+index.Shape[last]:]
	starts := c.positions(index.Shape[:last], slices.Concat(strides[:batch], make([]int, last-batch)))
	for i := range index.Shape[last] {
		starts = c.advanced(starts, c.inRange(c.item(index, last, i), x.Shape[batch+i]), strides[batch+i])
	}
	return c.Map(program.OpAdd, starts.Reshape(starts.Len(), 1), c.count(program.Elements(inner))).Reshape(slices.Concat(starts.Shape, inner)...)
}

func gathering(positions func(*call, tensor) tensor) func(*call) []value {
	return moving(func(c *call, x tensor) tensor { return c.Take(x, positions(c, x)) })
}

// scattering returns an operator that replaces elements. It works out where each result comes from. The last update wins.
func scattering(positions func(*call, tensor) tensor) func(*call) []value {
	return one(func(c *call) value {
		x, updates := c.in(0), c.alike(2)
		targets, n, m := positions(c, x.tensor), x.Len(), updates.Len()
		if !slices.Equal(targets.Shape, updates.Shape) {
			program.Failf("its updates have the shape %v, and need %v", updates.Shape, targets.Shape)
		}
		both := c.Concat(0, x.Reshape(n), updates.Reshape(m))
		if targets.IsConstant() {
			index := c.Grid(0, []int{n}, []int{1})
			for i, at := range program.Values[int64](c.Builder, targets) {
				index[at] = int32(n + i)
			}
			return x.with(c.Select(both, index, x.Shape...))
		}
		own := c.count(n).Reshape(n, 1)
		sources := c.Map(program.OpWhere, c.Map(program.OpEqual, own, targets.Reshape(m)), c.by(program.OpAdd, c.count(m), float64(n)), own)
		return x.with(c.Take(both, c.Reduce(program.OpMax, sources, 1)).Reshape(x.Shape...))
	})
}

func oneHot(c *call) value {
	index, depth, values := c.Cast(c.in(0).tensor, program.Int64), c.staticInt(1), c.data(2)
	axis := axisOf(c.int("axis", -1), len(index.Shape)+1)
	index = c.stack(axis, c.fromStart(index, depth))
	hot, pair := c.Map(program.OpEqual, index, along(c.count(depth), axis, len(index.Shape))), values.Reshape(2)
	return values.with(c.Map(program.OpWhere, hot, c.item(pair, 0, 1), c.item(pair, 0, 0)))
}

func reverseSequence(c *call, x tensor) tensor {
	batch, time := axisOf(c.int("batch_axis", 1), len(x.Shape)), axisOf(c.int("time_axis", 0), len(x.Shape))
	lengths, steps := along(c.lengths(1, x.Shape[batch], x.Shape[time]), batch, len(x.Shape)), c.places(x.Shape, time)
	from := c.Map(program.OpWhere, c.Map(program.OpLess, steps, lengths), c.Map(program.OpSub, c.by(program.OpSub, lengths, 1), steps), steps)
	return c.Take(x, c.elementPositions(x.Shape, c.Broadcast(from, x.Shape...), time))
}

// lengths returns an input that says how many steps each sequence of a batch has.
func (c *call) lengths(i, batch, steps int) tensor {
	lengths := c.indexes(i).Reshape(batch)
	c.Require(c.Map(program.OpEqual, lengths, c.clamp(lengths, 0, float64(steps))), fmt.Sprintf("a sequence's length is outside the range from 0 to %d", steps))
	return lengths
}
