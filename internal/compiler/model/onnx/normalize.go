package onnx

import "github.com/ringbus/ringbus/internal/compiler/model/program"

// inverseDeviation returns, for each row of a matrix, 1 over the root of its mean square plus epsilon.
func (c *call) inverseDeviation(x tensor) tensor {
	rows, n, window := x.Shape[0], x.Shape[1], c.rows(x)
	squares := c.Fold(program.OpFMA, c.Identity(program.OpAdd, x.Type, rows, 1), window, window)
	return c.reciprocal(c.Map(program.OpSqrt, c.affine(squares, 1/float64(n), c.float("epsilon", 1e-5))))
}

// standardized gives each row of a matrix a mean of 0 and a variance of 1.
func (c *call) standardized(x tensor) (y, mean, inverse tensor) {
	mean = reduceMean(c, x, []int{1})
	centred := c.Map(program.OpSub, x, mean)
	inverse = c.inverseDeviation(centred)
	return c.Map(program.OpMul, centred, inverse), mean, inverse
}

// parameter returns an input in the type of the first, from which it may differ.
func (c *call) parameter(i int) tensor { return c.Cast(c.real(i).tensor, c.real(0).Type) }

// channels returns the length of axis 1.
func channels(x tensor) int {
	if len(x.Shape) < 2 {
		program.Failf("%s has no axis of channels", x)
	}
	return x.Shape[1]
}

// perChannel returns an input that has an element for each channel of x, to be broadcast.
func (c *call) perChannel(i int, x tensor) tensor {
	return along(c.parameter(i).Reshape(channels(x)), 1, len(x.Shape))
}

func batchNormalization(c *call, x tensor) tensor {
	if len(c.node.outputs) > 1 {
		program.Failf("training mode is not supported; export the model for inference")
	}
	if len(x.Shape) == 1 {
		return batchNormalization(c, x.Reshape(x.Len(), 1)).Reshape(x.Len())
	}
	scale := c.Map(program.OpDiv, c.perChannel(1, x), c.Map(program.OpSqrt, c.by(program.OpAdd, c.perChannel(4, x), c.float("epsilon", 1e-5))))
	return c.Map(program.OpFMA, c.Map(program.OpFMA, c.perChannel(2, x), c.Map(program.OpNeg, c.perChannel(3, x)), scale), x, scale)
}

func layerNormalization(c *call) []value {
	x := c.real(0)
	axis := c.axis(x, -1)
	y, mean, inverse := c.standardized(asMatrix(x.tensor, axis))
	y, scale := y.Reshape(x.Shape...), c.Broadcast(c.parameter(1), x.Shape...)
	if c.has(2) {
		y = c.Map(program.OpFMA, c.Broadcast(c.parameter(2), x.Shape...), y, scale)
	} else {
		y = c.Map(program.OpMul, y, scale)
	}
	kept := convert(len(x.Shape), func(i int) int { return choose(i < axis, x.Shape[i], 1) })
	return []value{x.with(y), plain(c.Cast(mean, program.Float32).Reshape(kept...)), plain(c.Cast(inverse, program.Float32).Reshape(kept...))}
}

func rmsNormalization(c *call, x tensor) tensor {
	rows := asMatrix(x, c.axis(c.in(0), -1))
	return c.Map(program.OpMul, c.Map(program.OpMul, rows, c.inverseDeviation(rows)).Reshape(x.Shape...), c.Broadcast(c.parameter(1), x.Shape...))
}

func instanceNormalization(c *call, x tensor) tensor {
	return c.normalizeGroups(x, channels(x), channels(x))
}

// groupNormalization has a scale for each group before opset 21, and for each channel since.
func groupNormalization(c *call, x tensor) tensor {
	groups := c.int("num_groups", 0)
	return c.normalizeGroups(x, groups, choose(c.opset < 21, groups, channels(x)))
}

func (c *call) normalizeGroups(x tensor, groups, scales int) tensor {
	if groups < 1 || channels(x)%groups != 0 || x.Len() == 0 {
		program.Failf("%s cannot be divided into %d groups of channels", x, groups)
	}
	batch := x.Shape[0]
	y, _, _ := c.standardized(x.Reshape(batch*groups, x.Len()/(batch*groups)))
	y = y.Reshape(batch, scales, x.Len()/(batch*scales))
	return c.Map(program.OpFMA, c.perChannel(2, y), y, c.perChannel(1, y)).Reshape(x.Shape...)
}

func lpNormalization(c *call, x tensor) tensor {
	norm := choose(c.int("p", 2) == 1, reduceL1, reduceL2)(c, x, []int{c.axis(c.in(0), -1)})
	return c.dividedByNorm(x, norm)
}

// dividedByNorm leaves a vector of zeros as it is.
func (c *compiler) dividedByNorm(x, norm tensor) tensor {
	return c.Map(program.OpDiv, x, c.Map(program.OpWhere, c.by(program.OpEqual, norm, 0), c.Scalar(x.Type, 1), norm))
}
