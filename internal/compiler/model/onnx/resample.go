package onnx

import (
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// picked returns the tensor whose element at some coordinates is element source(coordinates) of x, or fill if that is negative.
func (c *compiler) picked(x tensor, shape []int, fill tensor, source func(at []int) int) tensor {
	at, n, filled := make([]int, len(shape)), x.Len(), false
	index := c.Positions(program.Elements(shape), func(int) int {
		from := source(at)
		for axis, size := range slices.Backward(shape) {
			if at[axis]++; at[axis] < size {
				break
			}
			at[axis] = 0
		}
		filled = filled || from < 0
		return choose(from < 0, n, from)
	})
	if filled && fill.Valid() {
		x = c.Concat(0, x.Reshape(n), fill.Reshape(1))
	}
	return c.Select(x, index, shape...)
}

// resampled is picked for a source that treats each axis by itself. A coordinate outside x gives fill.
func (c *compiler) resampled(x tensor, shape []int, fill tensor, source func(axis, at int) int) tensor {
	strides := program.Strides(x.Shape)
	return c.picked(x, shape, fill, func(at []int) (position int) {
		for axis, stride := range strides {
			from := source(axis, at[axis])
			if from < 0 || from >= x.Shape[axis] {
				return -1
			}
			position += from * stride
		}
		return position
	})
}

// padModes give the place, in an axis of length n, that stands for one that may be outside it.
var padModes = map[string]func(at, n int) int{
	"constant": func(at, n int) int { return choose(at < 0 || at >= n, math.MinInt32, at) },
	"edge":     func(at, n int) int { return min(max(at, 0), n-1) },
	"wrap":     func(at, n int) int { return (at%n + n) % n },
	"reflect": func(at, n int) int {
		period := max(2*n-2, 1)
		at = (at%period + period) % period
		return min(at, period-at)
	},
}

// pad crops first, where pads are negative.
func pad(c *call) value {
	x, pads, mode := c.in(0), c.list("pads", 1), c.text("mode", "constant")
	axes, fill := upTo(len(x.Shape)), c.Scalar(x.Type, c.float("value", 0))
	if c.has(2) && c.in(2).Len() > 0 {
		fill = c.alike(2).tensor
	}
	if c.has(3) {
		axes = axesOf(c.staticInts(3), len(x.Shape))
	}
	if len(pads) != 2*len(axes) {
		program.Failf("it has %d pads for %d axes", len(pads), len(axes))
	}
	before, kept, dims := make([]int, len(x.Shape)), slices.Clone(x.Shape), slices.Clone(x.Shape)
	for i, axis := range axes {
		after := pads[len(axes)+i]
		before[axis], kept[axis], dims[axis] = pads[i], kept[axis]+min(pads[i], 0)+min(after, 0), dims[axis]+pads[i]+after
		if kept[axis] < 1 && dims[axis] > 0 && mode != "constant" {
			program.Failf("an empty axis cannot be padded in the mode %s", mode)
		}
	}
	source := padModes[mode]
	return x.with(c.resampled(x.tensor, shapeOf(dims), fill, func(axis, at int) int {
		return source(at-max(before[axis], 0), kept[axis]) - min(before[axis], 0)
	}))
}

// resize interpolates one axis after another. It is Upsample too.
func resize(c *call) value {
	x := c.in(0)
	sizes, scales := c.resizedShape(x.Shape)
	for axis, size := range sizes {
		n := x.Shape[axis]
		if size == n && scales[axis] == 1 {
			continue
		}
		dims, source := slices.Clone(x.Shape), c.coordinates(n, size, scales[axis])
		dims[axis] = size
		nearest := func(round func(float64) float64) tensor {
			return c.resampled(x.tensor, dims, tensor{}, func(a, at int) int { return choose(a == axis, int(round(source(at))), at) })
		}
		if c.text("mode", "nearest") == "nearest" {
			x = x.with(nearest(c.rounding(scales[axis])))
			continue
		}
		low, high := nearest(math.Floor), nearest(math.Ceil)
		share := program.Generate(c.Builder, []int{size}, func(at int) float64 { return source(at) - math.Floor(source(at)) })
		x = c.real(0).with(c.Map(program.OpFMA, low, c.Map(program.OpSub, high, low), along(c.Cast(share, x.Type), axis, len(dims))))
	}
	return x
}

func (c *call) resizedShape(from []int) (sizes []int, scales []float64) {
	axes, input := upTo(len(from)), choose(c.opset < 11, 1, 2)
	if list := c.ints("axes"); list != nil {
		axes = axesOf(list, len(from))
	}
	bySize := c.has(3) && c.in(3).Len() > 0
	given := program.Values[float64](c.Builder, c.static(choose(bySize, 3, input)))
	if len(given) != len(axes) || program.Elements(from) == 0 {
		program.Failf("it has %d scales or sizes for %d axes of the shape %v", len(given), len(axes), from)
	}
	sizes, scales = slices.Clone(from), slices.Repeat([]float64{1}, len(from))
	for i, axis := range axes {
		size := choose(bySize, given[i], float64(float32(given[i])*float32(from[axis])))
		if !(size >= 1 && size <= program.MaxElements) {
			program.Failf("axis %d cannot be given the length %v", axis, size)
		}
		if size != math.Floor(size) && c.text("coordinate_transformation_mode", "") == "align_corners" {
			program.Failf("align_corners is not supported with a scale that gives no whole length, since runtimes differ there; give the size")
		}
		sizes[axis], scales[axis] = int(size), choose(bySize, size/float64(from[axis]), given[i])
	}
	return shapeOf(sizes), scales
}

// coordinates returns where each of size places lies in an axis of n. It works in float32, as the libraries do, so ties fall alike.
func (c *call) coordinates(n, size int, scale float64) func(at int) float64 {
	mode := c.text("coordinate_transformation_mode", choose(c.opset < 11, "asymmetric", "half_pixel"))
	return func(at int) float64 {
		from := (float32(at)+0.5)/float32(scale) - 0.5
		switch {
		case mode == "asymmetric":
			from = float32(at) / float32(scale)
		case mode == "tf_half_pixel_for_nn":
			from = (float32(at) + 0.5) / float32(scale)
		case mode != "half_pixel" && size == 1:
			from = 0
		case mode == "align_corners":
			from = float32(at*(n-1)) / float32(size-1)
		}
		return min(max(float64(from), 0), float64(n-1))
	}
}

func (c *call) rounding(scale float64) func(float64) float64 {
	if c.opset < 11 {
		return choose(scale < 1, math.Ceil, math.Floor)
	}
	return map[string]func(float64) float64{
		"floor": math.Floor, "ceil": math.Ceil, "round_prefer_ceil": math.Round,
		"round_prefer_floor": func(x float64) float64 { return math.Ceil(x - 0.5) },
	}[c.text("nearest_mode", "round_prefer_floor")]
}
