package onnx

import (
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// call is a node that is being compiled. Through its scope it has the methods of [program.Builder].
type call struct {
	*scope
	node   *node
	opset  int // the version of the node's domain
	inputs []value
}

// has reports whether an optional input is given.
func (c *call) has(i int) bool { return i < len(c.inputs) && c.inputs[i].Valid() }

// data returns an input whose elements are only moved, and so may be text.
func (c *call) data(i int) value {
	if !c.has(i) {
		program.Failf("it lacks its input %d", i+1)
	}
	return c.inputs[i]
}

// in returns an input of numbers or bools.
func (c *call) in(i int) value {
	if c.data(i).element == typeString {
		program.Failf("text is not supported as its input %d", i+1)
	}
	return c.inputs[i]
}

// real returns an input of floats.
func (c *call) real(i int) value {
	if c.in(i).Type == program.Int64 {
		program.Failf("its input %d must hold floats, and holds %v", i+1, c.inputs[i].element)
	}
	return c.inputs[i]
}

// static returns an input that decides shapes, and so must be constant.
func (c *call) static(i int) tensor {
	if !c.in(i).IsConstant() {
		program.Failf("its input %.80q must be known when the model is loaded, but depends on the record", c.node.inputs[i])
	}
	c.charge(c.inputs[i].Len())
	return c.inputs[i].tensor
}

// staticInts returns the elements of a static input.
func (c *call) staticInts(i int) []int { return intsOf(program.Values[int64](c.Builder, c.static(i))) }

// staticInt returns the only element of a static input.
func (c *call) staticInt(i int) int {
	return intsOf(program.Values[int64](c.Builder, c.static(i).Reshape()))[0]
}

// intsOf brings integers, such as the highest int64 that stands for "to the end", into a range in which sums and products of two
// cannot overflow. That range is wider than any tensor.
func intsOf(list []int64) []int {
	const bound = 2*program.MaxElements - 1
	return convert(len(list), func(i int) int { return int(min(max(list[i], -bound), bound)) })
}

// attribute returns nil if the node has none of that name.
func (c *call) attribute(name string) *attribute {
	if i := slices.IndexFunc(c.node.attributes, func(a *attribute) bool { return a.name == name }); i >= 0 {
		return c.node.attributes[i]
	}
	return nil
}

// required returns an attribute that has no default.
func (c *call) required(name string) *attribute {
	if c.attribute(name) == nil {
		program.Failf("it lacks the setting %s", name)
	}
	return c.attribute(name)
}

// first returns an attribute's single value. A writer may leave out one that is zero.
func first[T any](list []T) (v T) {
	if len(list) > 0 {
		return list[0]
	}
	return v
}

func (c *call) int(name string, otherwise int) int {
	if a := c.attribute(name); a != nil {
		return intsOf([]int64{first(a.ints)})[0]
	}
	return otherwise
}

func (c *call) flag(name string) bool { return c.int(name, 0) != 0 }

func (c *call) float(name string, otherwise float32) float64 {
	if a := c.attribute(name); a != nil {
		return float64(first(a.floats))
	}
	return float64(otherwise)
}

func (c *call) text(name, otherwise string) string {
	if a := c.attribute(name); a != nil {
		return first(a.texts)
	}
	return otherwise
}

// ints returns a short list, such as of axes. It is nil if the node has none.
func (c *call) ints(name string) []int {
	if a := c.attribute(name); a != nil {
		c.charge(len(a.ints))
		return intsOf(a.ints)
	}
	return nil
}

// list returns integers that were an attribute in earlier opsets, and are a static input in later ones. It is nil if there is neither.
func (c *call) list(name string, input int) []int {
	if c.has(input) {
		return c.staticInts(input)
	}
	return c.ints(name)
}

// axisOf counts a negative axis from the end.
func axisOf(axis, rank int) int {
	if axis < -rank || axis >= rank {
		program.Failf("a tensor of rank %d has no axis %d", rank, axis)
	}
	return (axis + rank) % rank
}

// axesOf is axisOf for a list, in which no axis may be twice.
func axesOf(list []int, rank int) (axes []int) {
	for _, axis := range list {
		if slices.Contains(axes, axisOf(axis, rank)) {
			program.Failf("it names axis %d twice", axis)
		}
		axes = append(axes, axisOf(axis, rank))
	}
	return axes
}

// axis returns the attribute of that name, as an axis of x.
func (c *call) axis(x value, otherwise int) int {
	return axisOf(c.int("axis", otherwise), len(x.Shape))
}

// count returns the Int64 constant 0, 1, ... n-1.
func (c *compiler) count(n int) tensor {
	return program.Generate(c.Builder, []int{n}, func(i int) int64 { return int64(i) })
}

// by applies an operator to x and a number.
func (c *compiler) by(op program.Op, x tensor, number float64) tensor {
	return c.Map(op, x, c.Scalar(x.Type, number))
}
