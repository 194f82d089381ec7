package onnx

import (
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// moving adapts an operator that only rearranges the elements of its first input.
func moving(f func(c *call, x tensor) tensor) func(*call) []value {
	return one(func(c *call) value { return c.data(0).with(f(c, c.data(0).tensor)) })
}

func (c *compiler) integers(list []int, shape ...int) value {
	return plain(program.Generate(c.Builder, shape, func(i int) int64 { return int64(list[i]) }))
}

func constant(c *call) value {
	if len(c.node.attributes) != 1 {
		program.Failf("it must have one setting")
	}
	a := c.node.attributes[0]
	if a.tensor != nil {
		return c.constant(a.tensor)
	}
	c.charge(len(a.floats) + len(a.ints) + len(a.texts))
	switch a.name {
	case "value_float":
		return plain(c.Scalar(program.Float32, float64(first(a.floats))))
	case "value_floats":
		return plain(program.Generate(c.Builder, []int{len(a.floats)}, func(i int) float32 { return a.floats[i] }))
	case "value_int":
		return plain(program.Generate(c.Builder, nil, func(int) int64 { return first(a.ints) }))
	case "value_ints":
		return plain(program.Generate(c.Builder, []int{len(a.ints)}, func(i int) int64 { return a.ints[i] }))
	case "value_string":
		return value{tensor: c.count(1).Reshape(), element: typeString, labels: []string{first(a.texts)}}
	case "value":
		program.Failf("its value is no tensor")
	}
	return value{tensor: c.count(len(a.texts)), element: typeString, labels: a.texts}
}

func constantOfShape(c *call) value {
	fill := plain(c.Scalar(program.Float32, 0))
	if a := c.attribute("value"); a != nil && a.tensor != nil {
		fill = c.constant(a.tensor)
	}
	return fill.with(c.Broadcast(fill.Reshape(), shapeOf(c.staticInts(0))...))
}

func rangeOf(c *call) value {
	number := func(i int) float64 { return program.Values[float64](c.Builder, c.static(i).Reshape())[0] }
	x, n := c.in(0), math.Ceil((number(1)-number(0))/number(2))
	if number(2) == 0 || !(n <= program.MaxElements) {
		program.Failf("there is no range from %v to %v in steps of %v", number(0), number(1), number(2))
	}
	return x.with(c.Map(program.OpFMA, x.Reshape(), c.Cast(c.count(int(max(n, 0))), x.Type), c.alike(2).Reshape()))
}

// within counts a negative index from the end of a size, and brings it into a range.
func within(index, size, least, most int) int {
	return min(max(choose(index < 0, index+size, index), least), most)
}

func shape(c *call) value {
	dims := c.data(0).Shape
	start, end := within(c.int("start", 0), len(dims), 0, len(dims)), within(c.int("end", len(dims)), len(dims), 0, len(dims))
	return c.integers(dims[start:], max(end-start, 0))
}

func size(c *call) value { return c.integers([]int{c.data(0).Len()}) }

func reshape(c *call, x tensor) tensor {
	dims := c.staticInts(1)
	for axis, size := range dims {
		if size == 0 && !c.flag("allowzero") {
			dims[axis] = x.Shape[axisOf(axis, len(x.Shape))]
		}
	}
	if free := slices.Index(dims, -1); free >= 0 {
		dims[free] = 1
		dims[free] = x.Len() / max(program.Elements(shapeOf(dims)), 1)
	}
	return x.Reshape(shapeOf(dims)...)
}

func flatten(c *call, x tensor) tensor {
	if c.int("axis", 1) == len(x.Shape) {
		return x.Reshape(x.Len(), 1)
	}
	return asMatrix(x, c.axis(c.data(0), 1))
}

func squeeze(c *call, x tensor) tensor {
	if axes := c.list("axes", 1); len(axes) > 0 {
		return x.Reshape(without(x.Shape, axesOf(axes, len(x.Shape))...)...)
	}
	return x.Reshape(slices.DeleteFunc(slices.Clone(x.Shape), func(size int) bool { return size == 1 })...)
}

func unsqueeze(c *call, x tensor) tensor {
	axes, dims := c.list("axes", 1), slices.Clone(x.Shape)
	shapeOf(make([]int, len(dims)+len(axes)))
	for _, axis := range slices.Sorted(slices.Values(axesOf(axes, len(dims)+len(axes)))) {
		dims = slices.Insert(dims, axis, 1)
	}
	return x.Reshape(dims...)
}

func transpose(c *call, x tensor) tensor {
	order := c.ints("perm")
	if order == nil {
		order = upTo(len(x.Shape))
		slices.Reverse(order)
	}
	if slices.Equal(order, []int{1, 0}) {
		return c.transposed(x)
	}
	return c.Transpose(x, order...)
}

func expand(c *call, x tensor) tensor {
	return c.Broadcast(x, shapeOf(program.BroadcastShape(x.Shape, shapeOf(c.staticInts(1))))...)
}

func tile(c *call, x tensor) tensor {
	repeats := c.staticInts(1)
	if len(repeats) != len(x.Shape) {
		program.Failf("it has %d repeats for %s", len(repeats), x)
	}
	dims := shapeOf(convert(len(repeats), func(axis int) int { return repeats[axis] * x.Shape[axis] }))
	return c.resampled(x, dims, tensor{}, func(axis, at int) int { return at % x.Shape[axis] })
}

// concat is [program.Builder.Concat] with no copy of a single part.
func (c *compiler) concat(axis int, parts ...tensor) tensor {
	if len(parts) == 1 {
		return parts[0]
	}
	return c.Concat(axis, parts...)
}

// stack joins tensors of one shape along a new axis.
func (c *compiler) stack(axis int, parts ...tensor) tensor {
	return c.concat(axis, convert(len(parts), func(i int) tensor {
		return parts[i].Reshape(slices.Insert(slices.Clone(parts[i].Shape), min(axis, len(parts[i].Shape)), 1)...)
	})...)
}

// item returns what is at one place of an axis, without that axis.
func (c *compiler) item(t tensor, axis, at int) tensor {
	return c.Slice(t, axis, at, 1, 1).Reshape(without(t.Shape, axis)...)
}

func concat(c *call) value {
	axis, parts := c.axis(c.data(0), 0), c.sameType(convert(len(c.inputs), c.data)...)
	return parts[0].with(c.concat(axis, tensorsOf(parts)...))
}

func split(c *call) (parts []value) {
	x, sizes, at := c.data(0), c.list("split", 1), 0
	axis := c.axis(x, 0)
	if n, length := len(c.node.outputs), x.Shape[axis]; len(sizes) == 0 {
		each := (length + n - 1) / n
		sizes = convert(n, func(i int) int { return min(each, max(length-i*each, 0)) })
	}
	for _, size := range sizes {
		parts, at = append(parts, x.with(c.Slice(x.tensor, axis, at, size, 1))), at+size
	}
	if at != x.Shape[axis] || len(parts) != c.int("num_outputs", len(c.node.outputs)) {
		program.Failf("axis %d of %s cannot be split into %v", axis, x.tensor, sizes)
	}
	return parts
}

func slice(c *call, x tensor) tensor {
	starts, ends, axes, steps := c.list("starts", 1), c.list("ends", 2), c.list("axes", 3), c.list("steps", 4)
	if axes == nil {
		axes = upTo(len(starts))
	}
	if steps == nil {
		steps = slices.Repeat([]int{1}, len(starts))
	}
	if len(ends) != len(starts) || len(axes) != len(starts) || len(steps) != len(starts) || slices.Contains(steps, 0) {
		program.Failf("its starts, ends, axes and steps differ in number, or a step is 0")
	}
	for i, axis := range axesOf(axes, len(x.Shape)) {
		n, step := x.Shape[axis], steps[i]
		start, end := within(starts[i], n, 0, n), within(ends[i], n, 0, n)
		count := (end - start + step - 1) / step
		if step < 0 {
			start, end = within(starts[i], n, 0, n-1), within(ends[i], n, -1, n-1)
			count = (end - start + step + 1) / step
		}
		x = c.Slice(x, axis, start, max(count, 0), step)
	}
	return x
}

// blocks returns the size of the blocks, and fails unless x is a batch of images.
func (c *call) blocks(x tensor) int {
	size := c.int("blocksize", 0)
	if len(x.Shape) != 4 || size < 1 || size > 1<<15 {
		program.Failf("%s has no blocks of size %d", x, size)
	}
	return size
}

func depthToSpace(c *call, x tensor) tensor {
	b := c.blocks(x)
	n, depth, h, w := x.Shape[0], x.Shape[1]/(b*b), x.Shape[2], x.Shape[3]
	if c.text("mode", "DCR") == "DCR" {
		return c.Transpose(x.Reshape(n, b, b, depth, h, w), 0, 3, 4, 1, 5, 2).Reshape(n, depth, h*b, w*b)
	}
	return c.Transpose(x.Reshape(n, depth, b, b, h, w), 0, 1, 4, 2, 5, 3).Reshape(n, depth, h*b, w*b)
}

func spaceToDepth(c *call, x tensor) tensor {
	b := c.blocks(x)
	n, depth, h, w := x.Shape[0], x.Shape[1], x.Shape[2]/b, x.Shape[3]/b
	return c.Transpose(x.Reshape(n, depth, h, b, w, b), 0, 3, 5, 1, 2, 4).Reshape(n, depth*b*b, h, w)
}

// diagonals returns, for the last two axes of x, each element's column less its row.
func (c *compiler) diagonals(x tensor) tensor {
	if len(x.Shape) < 2 {
		program.Failf("%s is no matrix", x)
	}
	matrix := x.Shape[len(x.Shape)-2:]
	return c.Map(program.OpSub, c.places(matrix, 1), c.places(matrix, 0))
}

func trilu(c *call) value {
	x, low, high := c.in(0), c.Scalar(program.Int64, 0), c.diagonals(c.in(0).tensor)
	if c.has(1) {
		low = c.in(1).Reshape()
	}
	if c.int("upper", 1) == 0 {
		low, high = high, low
	}
	return x.with(c.Map(program.OpWhere, c.Map(program.OpLessEqual, low, high), x.tensor, c.Scalar(x.Type, 0)))
}

func eyeLike(c *call) value {
	ones := c.by(program.OpEqual, c.diagonals(c.in(0).tensor), float64(c.int("k", 0)))
	return c.cast(boolean(ones), elementType(c.int("dtype", int(c.in(0).element))))
}
