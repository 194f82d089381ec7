package onnx

import (
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// matrixKey identifies a constant matrix by its memory.
type matrixKey struct {
	first         *float32
	rows, columns int
}

// isWeights reports whether t is a matrix that [program.Builder.Dense] takes.
func isWeights(t tensor) bool {
	return t.IsConstant() && t.Type == program.Float32 && len(t.Shape) == 2 && t.Len() > 0
}

// transposed returns a matrix's transpose. That of weights is made once, so the steps of an unrolled loop share their panels.
func (c *compiler) transposed(t tensor) tensor {
	if !isWeights(t) {
		return c.Transpose(t, 1, 0)
	}
	keyOf := func(t tensor) matrixKey {
		return matrixKey{&program.Values[float32](c.Builder, t)[0], t.Shape[0], t.Shape[1]}
	}
	if !c.transposes[keyOf(t)].Valid() {
		other := c.Transpose(t, 1, 0)
		c.transposes[keyOf(t)], c.transposes[keyOf(other)] = other, t
	}
	return c.transposes[keyOf(t)]
}

// byColumn reports whether a bias is constant, and differs only along a last axis of n.
func byColumn(bias tensor, n int) bool {
	return bias.IsConstant() && (bias.Len() == 1 || bias.Len() == n && bias.Shape[len(bias.Shape)-1] == n)
}

// linear multiplies the last axis of x by weights of shape [outputs, terms]. Each sum starts from bias, if that is valid.
func (c *compiler) linear(x, weights, bias tensor) tensor {
	if len(x.Shape) == 0 || len(weights.Shape) != 2 || x.Shape[len(x.Shape)-1] != weights.Shape[1] {
		program.Failf("%s cannot be multiplied by the transpose of %s", x, weights)
	}
	outputs, terms, outer := weights.Shape[0], weights.Shape[1], x.Shape[:len(x.Shape)-1]
	shape, rows := append(slices.Clone(outer), outputs), program.Elements(outer)
	switch {
	case !isWeights(weights):
		if bias.Valid() {
			bias = c.Broadcast(bias, shape...).Reshape(rows, outputs)
		}
		return c.MatMul(x.Reshape(rows, terms), c.transposed(weights), bias).Reshape(shape...)
	case bias.Valid() && !byColumn(bias, outputs):
		return c.Map(program.OpAdd, c.linear(x, weights, tensor{}), c.Broadcast(bias, shape...))
	case bias.Valid():
		bias = bias.Reshape(bias.Len())
	}
	return c.Dense(c.rows(x.Reshape(rows, terms)), weights, bias).Reshape(shape...)
}

// rows returns the window whose items are the rows of a matrix.
func (c *compiler) rows(x tensor) program.Window {
	return program.Window{Tensor: x, Starts: c.Grid(0, x.Shape[:1], x.Shape[1:]), Offsets: c.Grid(0, x.Shape[1:], []int{1})}
}

// product is numpy's matmul.
func (c *compiler) product(x, y tensor) tensor {
	switch {
	case len(x.Shape) == 0 || len(y.Shape) == 0:
		program.Failf("%s cannot be multiplied by %s", x, y)
	case isWeights(y):
		return c.linear(x, c.transposed(y), tensor{})
	case len(y.Shape) == 1:
		z := c.product(x, y.Reshape(y.Len(), 1))
		return z.Reshape(z.Shape[:len(z.Shape)-1]...)
	case len(x.Shape) == 1:
		z := c.product(x.Reshape(1, x.Len()), y)
		return z.Reshape(slices.Delete(slices.Clone(z.Shape), len(z.Shape)-2, len(z.Shape)-1)...)
	case isWeights(x) && !y.IsConstant():
		return c.swapLast(c.linear(c.swapLast(y), x, tensor{}))
	}
	return c.MatMul(x, y, tensor{})
}

// swapLast exchanges the last two axes.
func (c *compiler) swapLast(t tensor) tensor { return c.moveAxis(t, len(t.Shape)-1, len(t.Shape)-2) }

// moveAxis puts one axis in another place, and keeps the order of the rest.
func (c *compiler) moveAxis(t tensor, from, to int) tensor {
	if from == to {
		return t
	}
	return c.Transpose(t, slices.Insert(slices.Delete(upTo(len(t.Shape)), from, from+1), to, from)...)
}

// upTo returns 0, 1, ... n-1.
func upTo(n int) []int { return convert(n, func(i int) int { return i }) }

func matMul(c *call) value {
	x, y := c.in(0), c.alike(1)
	z := c.wrapped(x.element, c.product(x.tensor, y.tensor))
	if isWeights(y.tensor) {
		z.withBias = func(bias tensor) tensor { return c.linear(x.tensor, c.transposed(y.tensor), bias) }
	}
	return z
}

func gemm(c *call) value {
	x, weights, bias := c.real(0).tensor, c.alike(1).tensor, tensor{}
	if len(x.Shape) != 2 || len(weights.Shape) != 2 {
		program.Failf("it multiplies matrices, and is given %s and %s", x, weights)
	}
	if c.flag("transA") {
		x = c.transposed(x)
	}
	if !c.flag("transB") {
		weights = c.transposed(weights)
	}
	if beta := c.float("beta", 1); c.has(2) && beta != 0 {
		if bias = c.alike(2).tensor; beta != 1 {
			bias = c.by(program.OpMul, bias, beta)
		}
	}
	if alpha := c.float("alpha", 1); alpha != 1 {
		x = c.by(program.OpMul, x, alpha)
	}
	return c.in(0).with(c.linear(x, weights, bias))
}
