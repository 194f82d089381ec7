package onnx

import (
	"math"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// activation is a function of each float, which may have settings.
type activation struct {
	apply    func(c *compiler, x tensor, alpha, beta float64) tensor
	defaults []float32 // of alpha and beta, as far as it has them
}

func mapping(op program.Op) activation {
	return activation{apply: func(c *compiler, x tensor, _, _ float64) tensor { return c.Map(op, x) }}
}

// activations has those that a recurrent layer can name, in lower case.
var activations = map[string]activation{
	"relu": mapping(program.OpRelu), "tanh": mapping(program.OpTanh), "sigmoid": mapping(program.OpSigmoid),
	"affine":      {(*compiler).affine, []float32{1, 0}},
	"hardsigmoid": {(*compiler).hardSigmoid, []float32{0.2, 0.5}},
	"elu":         {func(c *compiler, x tensor, alpha, _ float64) tensor { return c.elu(x, alpha) }, []float32{1}},
	"softplus":    {apply: func(c *compiler, x tensor, _, _ float64) tensor { return c.softplus(x) }},
	"leakyrelu": {func(c *compiler, x tensor, alpha, _ float64) tensor {
		return c.leaky(x, c.Scalar(x.Type, alpha))
	}, []float32{0.01}},
	"thresholdedrelu": {func(c *compiler, x tensor, alpha, _ float64) tensor {
		return c.Map(program.OpWhere, c.by(program.OpLessEqual, x, alpha), c.Scalar(x.Type, 0), x)
	}, []float32{1}},
	"scaledtanh": {func(c *compiler, x tensor, alpha, beta float64) tensor {
		return c.by(program.OpMul, c.Map(program.OpTanh, c.by(program.OpMul, x, beta)), alpha)
	}, []float32{1, 1}},
	"softsign": {apply: func(c *compiler, x tensor, _, _ float64) tensor {
		return c.Map(program.OpDiv, x, c.by(program.OpAdd, c.Map(program.OpAbs, x), 1))
	}},
}

// activate returns one of activations as an operator.
func activate(name string) func(*call) []value {
	a := activations[name]
	return ofFloats(func(c *call, x tensor) tensor {
		var defaults [2]float32
		copy(defaults[:], a.defaults)
		return a.apply(c.compiler, x, c.float("alpha", defaults[0]), c.float("beta", defaults[1]))
	})
}

// ofFloats adapts an operator whose first input and only output have one float type.
func ofFloats(f func(c *call, x tensor) tensor) func(*call) []value {
	return one(func(c *call) value { return c.real(0).with(f(c, c.real(0).tensor)) })
}

func (c *compiler) affine(x tensor, slope, offset float64) tensor {
	return c.Map(program.OpFMA, c.Scalar(x.Type, offset), x, c.Scalar(x.Type, slope))
}

func (c *compiler) clamp(x tensor, least, most float64) tensor {
	return c.by(program.OpMin, c.by(program.OpMax, x, least), most)
}

func (c *compiler) reciprocal(x tensor) tensor { return c.Map(program.OpDiv, c.Scalar(x.Type, 1), x) }

func (c *compiler) hardSigmoid(x tensor, alpha, beta float64) tensor {
	return c.clamp(c.affine(x, alpha, beta), 0, 1)
}

func (c *compiler) leaky(x, slope tensor) tensor {
	return c.Map(program.OpFMA, c.Map(program.OpRelu, x), c.by(program.OpMin, x, 0), slope)
}

func (c *compiler) elu(x tensor, alpha float64) tensor {
	return c.Map(program.OpWhere, c.by(program.OpLess, x, 0), c.affine(c.Map(program.OpExp, x), alpha, -alpha), x)
}

// softplus cannot overflow. It adds 1 as a Float64, so that small results keep their precision.
func (c *compiler) softplus(x tensor) tensor {
	power := c.Cast(c.Map(program.OpExp, c.Map(program.OpNeg, c.Map(program.OpAbs, x))), program.Float64)
	return c.Map(program.OpAdd, c.Map(program.OpRelu, x), c.Cast(c.Map(program.OpLog, c.by(program.OpAdd, power, 1)), x.Type))
}

func prelu(c *call) value {
	return c.wrapped(c.in(0).element, c.leaky(c.in(0).tensor, c.Broadcast(c.alike(1).tensor, c.in(0).Shape...)))
}

func selu(c *call, x tensor) tensor {
	return c.by(program.OpMul, c.elu(x, c.float("alpha", 1.6732632)), c.float("gamma", 1.050701))
}

func celu(c *call, x tensor) tensor {
	alpha := c.float("alpha", 1)
	below := c.affine(c.Map(program.OpExp, c.by(program.OpDiv, x, alpha)), alpha, -alpha)
	return c.Map(program.OpAdd, c.Map(program.OpRelu, x), c.by(program.OpMin, below, 0))
}

func gelu(c *call, x tensor) tensor {
	if c.text("approximate", "none") == "none" {
		return c.Map(program.OpMul, x, c.affine(c.Map(program.OpErf, c.by(program.OpMul, x, 1/math.Sqrt2)), 0.5, 0.5))
	}
	const scale = 2 * math.Sqrt2 / math.SqrtPi // (1 + tanh u) / 2 is the sigmoid of 2u
	inner := c.Map(program.OpMul, x, c.affine(c.Map(program.OpMul, x, x), 0.044715*scale, scale))
	return c.Map(program.OpMul, x, c.Map(program.OpSigmoid, inner))
}

func hardSwish(c *call, x tensor) tensor { return c.Map(program.OpMul, x, c.hardSigmoid(x, 1./6, 0.5)) }

func swish(c *call, x tensor) tensor {
	return c.Map(program.OpMul, x, c.Map(program.OpSigmoid, c.by(program.OpMul, x, c.float("alpha", 1))))
}

func mish(c *call, x tensor) tensor {
	return c.Map(program.OpMul, x, c.Map(program.OpTanh, c.softplus(x)))
}

func shrink(c *call, x tensor) tensor {
	near := c.by(program.OpLessEqual, c.Map(program.OpAbs, x), c.float("lambd", 0.5))
	return c.Map(program.OpWhere, near, c.Scalar(x.Type, 0), c.Map(program.OpFMA, x, c.sign(x), c.Scalar(x.Type, -c.float("bias", 0))))
}

func clip(c *call) value {
	x := c.in(0)
	for i, bound := range []struct {
		setting string
		op      program.Op
	}{{"min", program.OpMax}, {"max", program.OpMin}} {
		if c.has(i + 1) {
			x = x.with(c.Map(bound.op, x.tensor, c.alike(i+1).Reshape()))
		} else if c.attribute(bound.setting) != nil {
			x = x.with(c.by(bound.op, x.tensor, c.float(bound.setting, 0)))
		}
	}
	return x
}

func ceil(c *call, x tensor) tensor {
	return c.Map(program.OpNeg, c.Map(program.OpFloor, c.Map(program.OpNeg, x)))
}

func tan(c *call, x tensor) tensor {
	return c.Map(program.OpDiv, c.Map(program.OpSin, x), c.Map(program.OpCos, x))
}

func cosh(c *call, x tensor) tensor {
	power := c.Map(program.OpExp, c.Cast(x, program.Float64))
	return c.Cast(c.by(program.OpMul, c.Map(program.OpAdd, power, c.reciprocal(power)), 0.5), x.Type)
}

// sinh is no difference of exponentials, which would cancel near zero.
func sinh(c *call, x tensor) tensor {
	return c.Map(program.OpMul, c.Map(program.OpTanh, x), cosh(c, x))
}

func dropout(c *call) []value {
	if c.has(2) && c.staticInt(2) != 0 && (!c.has(1) || program.Values[float64](c.Builder, c.static(1).Reshape())[0] != 0) {
		program.Failf("training mode is not supported; export the model for inference")
	}
	if len(c.node.outputs) == 1 {
		return []value{c.in(0)}
	}
	return []value{c.in(0), boolean(c.Broadcast(c.Scalar(program.Int64, 1), c.in(0).Shape...))}
}
