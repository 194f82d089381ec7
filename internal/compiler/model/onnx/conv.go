package onnx

import (
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// slide says how a kernel moves along one spatial axis.
type slide struct {
	in, kernel, stride, dilation int
	before, after                int // the padding
	out                          int
}

// reach returns the length that the kernel covers.
func (s slide) reach() int { return (s.kernel-1)*s.dilation + 1 }

// each returns one number for each axis.
func each(slides []slide, number func(slide) int) []int {
	return convert(len(slides), func(i int) int { return number(slides[i]) })
}

func outputsOf(slides []slide) []int { return each(slides, func(s slide) int { return s.out }) }

// perAxis returns a setting that has n numbers, none of them below least.
func (c *call) perAxis(name string, n, least, otherwise int) []int {
	list := c.ints(name)
	if len(list) == 0 {
		return slices.Repeat([]int{otherwise}, n)
	}
	if len(list) != n || slices.Min(list) < least {
		program.Failf("%s is %v, and must be %d numbers from %d up", name, list, n, least)
	}
	return list
}

// slides returns the settings of each spatial axis of x, without the lengths of the outputs.
func (c *call) slides(x tensor, kernel []int) []slide {
	n := len(kernel)
	if n == 0 || len(x.Shape) != n+2 || program.Elements(shapeOf(kernel)) == 0 || x.Len() == 0 {
		program.Failf("a kernel of shape %v does not suit %s", kernel, x)
	}
	strides, dilations, pads := c.perAxis("strides", n, 1, 1), c.perAxis("dilations", n, 1, 1), c.perAxis("pads", 2*n, 0, 0)
	if c.text("auto_pad", "NOTSET") == "VALID" {
		clear(pads)
	}
	return convert(n, func(i int) slide {
		return slide{x.Shape[2+i], kernel[i], strides[i], dilations[i], pads[i], pads[n+i], 0}
	})
}

// samePadding reports whether the padding follows from the lengths.
func (c *call) samePadding() bool {
	mode := c.text("auto_pad", "")
	return mode == "SAME_UPPER" || mode == "SAME_LOWER"
}

// sharePadding gives the odd element to the side that auto_pad names.
func (c *call) sharePadding(s *slide, total int) {
	s.before = choose(c.text("auto_pad", "") == "SAME_UPPER", total>>1, total-total>>1)
	s.after = total - s.before
}

// windows is slides with the lengths of the outputs.
func (c *call) windows(x tensor, kernel []int) []slide {
	slides := c.slides(x, kernel)
	for i := range slides {
		s := &slides[i]
		if c.samePadding() {
			c.sharePadding(s, max((s.in-1)/s.stride*s.stride+s.reach()-s.in, 0))
		}
		room := s.before + s.in + s.after - s.reach()
		if c.flag("ceil_mode") && (room+s.stride-1)/s.stride*s.stride < s.before+s.in { // no window starts in the last padding
			room += s.stride - 1
		}
		if room < 0 {
			program.Failf("a kernel of shape %v is larger than %s with its padding", kernel, x)
		}
		s.out = room/s.stride + 1
	}
	return slides
}

// sliding is a padded tensor, with the strides by which windows move in it and by which their terms are apart.
type sliding struct {
	padded         tensor
	batch, channel int
	moves, terms   []int
}

func (c *compiler) sliding(x tensor, slides []slide, fill float64) sliding {
	dims := shapeOf(slices.Concat(x.Shape[:2], each(slides, func(s slide) int { return max(s.before+s.in, (s.out-1)*s.stride+s.reach()) })))
	if !slices.Equal(dims, x.Shape) {
		before := append([]int{0, 0}, each(slides, func(s slide) int { return s.before })...)
		x = c.resampled(x, dims, c.Scalar(x.Type, fill), func(axis, at int) int { return at - before[axis] })
	}
	strides := program.Strides(dims)
	w := sliding{padded: x, batch: strides[0], channel: strides[1]}
	for i, s := range slides {
		w.moves, w.terms = append(w.moves, strides[2+i]*s.stride), append(w.terms, strides[2+i]*s.dilation)
	}
	return w
}

// trimmed leaves out the kernel's first and last taps where they meet only padding, as they do on short inputs.
func (c *compiler) trimmed(weights tensor, slides []slide) tensor {
	for i := range slides {
		s := &slides[i]
		first := max(s.before-(s.out-1)*s.stride, 0) / s.dilation
		if taps := min((s.before+s.in-1)/s.dilation+1, s.kernel) - first; taps > 0 && taps < s.kernel {
			weights, s.kernel, s.before = c.Slice(weights, 2+i, first, taps, 1), taps, s.before-first*s.dilation
		}
	}
	return weights
}

// kernel returns a convolution's weights, and its number of groups.
func (c *call) kernel() (weights tensor, groups int) {
	weights, groups = c.alike(1).tensor, c.int("group", 1)
	if len(weights.Shape) < 3 || weights.Len() == 0 || groups < 1 || weights.Shape[0]%groups != 0 {
		program.Failf("weights of shape %v cannot be divided into %d groups", weights.Shape, groups)
	}
	if given := c.ints("kernel_shape"); given != nil && !slices.Equal(given, weights.Shape[2:]) {
		program.Failf("kernel_shape is %v, but its weights have the shape %v", given, weights.Shape)
	}
	return weights, groups
}

// bias returns a convolution's bias for each of n channels.
func (c *call) bias(n int) tensor {
	if c.has(2) {
		return c.alike(2).Reshape(n)
	}
	return c.Identity(program.OpAdd, c.in(0).Type, n)
}

func conv(c *call, x tensor) tensor {
	weights, groups := c.kernel()
	slides := c.windows(x, weights.Shape[2:])
	filters, depth := weights.Shape[0], weights.Shape[1]
	if depth*groups != x.Shape[1] {
		program.Failf("%d groups with weights of shape %v do not suit %s", groups, weights.Shape, x)
	}
	weights = c.trimmed(weights, slides)
	w, bias, out := c.sliding(x, slides, 0), c.bias(filters), outputsOf(slides)
	batch, width, rank := x.Shape[0], filters/groups, len(x.Shape)
	terms := c.Grid(0, weights.Shape[1:], append([]int{w.channel}, w.terms...))
	weights = asMatrix(weights, 1)

	if isWeights(weights) && bias.IsConstant() && (groups == 1 || 2*width >= program.PanelOutputs) {
		if c.charge(groups); groups > 1 {
			w.padded = c.Concat(0, w.padded) // one contiguous copy, or each group would make its own
		}
		items := append([]int{batch}, out...)
		y := c.concat(1, convert(groups, func(g int) tensor {
			starts := c.Grid(g*depth*w.channel, items, append([]int{w.batch}, w.moves...))
			return c.Dense(program.Window{Tensor: w.padded, Starts: starts, Offsets: terms}, c.Slice(weights, 0, g*width, width, 1), c.Slice(bias, 0, g*width, width, 1))
		})...)
		return c.moveAxis(y.Reshape(append(items, filters)...), rank-1, 1)
	}
	items, still := append([]int{batch, groups, width}, out...), make([]int, len(out))
	return c.Fold(program.OpFMA, c.Broadcast(along(bias, 1, rank), append([]int{batch, filters}, out...)...),
		program.Window{Tensor: w.padded, Starts: c.Grid(0, items, append([]int{w.batch, depth * w.channel, 0}, w.moves...)), Offsets: terms},
		program.Window{Tensor: weights, Starts: c.Grid(0, items, append([]int{0, width * len(terms), len(terms)}, still...)), Offsets: c.Grid(0, weights.Shape[1:], []int{1})})
}

// transposedWindows is windows for ConvTranspose, whose padding is taken off the output.
func (c *call) transposedWindows(x tensor, kernel []int) []slide {
	slides, extra, given := c.slides(x, kernel), c.perAxis("output_padding", len(kernel), 0, 0), c.ints("output_shape")
	if len(given) == len(x.Shape) {
		given = given[2:]
	}
	if len(given) > 0 && len(given) != len(kernel) {
		program.Failf("output_shape is %v, and must be %d numbers", given, len(kernel))
	}
	for i := range slides {
		s := &slides[i]
		full := (s.in-1)*s.stride + s.reach() + extra[i]
		switch s.out = full - s.before - s.after; {
		case len(given) > 0:
			s.out = given[i]
		case c.samePadding():
			s.out = s.in * s.stride
		default:
			continue
		}
		c.sharePadding(s, max(full-s.out, 0))
	}
	return slides
}

// convTranspose multiplies each input position by the whole kernel, and then sums what lands on each output.
func convTranspose(c *call, x tensor) tensor {
	weights, groups := c.kernel()
	kernel := weights.Shape[2:]
	slides, n := c.transposedWindows(x, kernel), len(kernel)
	batch, depth, filters := x.Shape[0], weights.Shape[0]/groups, weights.Shape[1]*groups
	if weights.Shape[0] != x.Shape[1] {
		program.Failf("weights of shape %v do not suit %s", weights.Shape, x)
	}
	places, taps := program.Elements(x.Shape[2:]), program.Elements(kernel)
	products := c.MatMul(c.swapLast(x.Reshape(batch, groups, depth, places)), weights.Reshape(groups, depth, weights.Shape[1]*taps), tensor{})
	products = c.moveAxis(products.Reshape(batch, groups, places, weights.Shape[1], taps), 3, 2)
	dims := shapeOf(append([]int{batch, filters}, outputsOf(slides)...))
	landed := c.picked(products, slices.Concat(dims, kernel), c.Scalar(x.Type, 0), func(at []int) int {
		place, tap := at[0]*filters+at[1], 0
		for i, s := range slides {
			from := at[2+i] + s.before - at[2+n+i]*s.dilation
			if from < 0 || from%s.stride != 0 || from/s.stride >= s.in {
				return -1
			}
			place, tap = place*s.in+from/s.stride, tap*s.kernel+at[2+n+i]
		}
		return place*taps + tap
	})
	return c.Fold(program.OpAdd, c.Broadcast(along(c.bias(filters), 1, len(dims)), dims...), c.rows(asMatrix(landed, len(dims))))
}

// pool folds each window of each channel.
func (c *call) pool(op program.Op, x tensor, fill float64) (tensor, []slide) {
	slides := c.windows(x, c.ints("kernel_shape"))
	w, dims := c.sliding(x, slides, fill), slices.Concat(x.Shape[:2], outputsOf(slides))
	starts := c.Grid(0, dims, append([]int{w.batch, w.channel}, w.moves...))
	return c.Fold(op, c.Identity(op, x.Type, dims...), program.Window{Tensor: w.padded, Starts: starts, Offsets: c.Grid(0, c.ints("kernel_shape"), w.terms)}), slides
}

func maxPool(c *call) value {
	highest, _ := c.pool(program.OpMax, c.in(0).tensor, math.Inf(-1))
	return c.wrapped(c.in(0).element, highest)
}

func averagePool(c *call, x tensor) tensor {
	sums, slides := c.pool(program.OpAdd, x, 0)
	counts := c.Scalar(x.Type, 1)
	for i, s := range slides {
		low, high := s.before, s.before+s.in
		if c.flag("count_include_pad") {
			low, high = 0, high+s.after
		}
		taps := program.Generate(c.Builder, []int{s.out}, func(at int) float64 {
			below := func(end int) int { return min(max(end-at*s.stride+s.dilation-1, 0)/s.dilation, s.kernel) }
			return float64(below(high) - below(low))
		})
		counts = c.Map(program.OpMul, counts, along(c.Cast(taps, x.Type), i, len(slides)))
	}
	return c.Map(program.OpDiv, sums, counts)
}

func globalPool(fold func(*call, tensor, []int) tensor) func(*call) []value {
	return ofFloats(func(c *call, x tensor) tensor {
		channels(x)
		return fold(c, x, upTo(len(x.Shape))[2:])
	})
}
