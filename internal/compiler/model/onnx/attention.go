package onnx

import (
	"math"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// heads returns an input of Attention in the shape [batch, heads, steps, features], after the past steps if it has any.
func (c *call) heads(input, past int, setting string) tensor {
	x := c.alike(input).tensor
	if n := c.int(setting, 0); len(x.Shape) == 3 && n > 0 {
		x = c.moveAxis(x.Reshape(x.Shape[0], x.Shape[1], n, x.Shape[2]/n), 2, 1)
	}
	if len(x.Shape) != 4 || x.Len() == 0 {
		program.Failf("its input %d is %s, and needs 4 axes, or 3 and %s", input+1, x, setting)
	}
	if past > 0 && c.has(past) {
		return c.Concat(2, c.alike(past).tensor, x)
	}
	return x
}

func attention(c *call) []value {
	if c.has(6) {
		program.Failf("its input nonpad_kv_seqlen is not supported")
	}
	x, q, k, v := c.real(0), c.heads(0, 0, "q_num_heads"), c.heads(1, 4, "kv_num_heads"), c.heads(2, 5, "kv_num_heads")
	batch, heads, steps, features, groups := q.Shape[0], q.Shape[1], q.Shape[2], q.Shape[3], k.Shape[1]

	// Heads that share their keys and values are taken as one head with more steps.
	q = c.by(program.OpMul, q, c.float("scale", float32(1/math.Sqrt(float64(features))))).Reshape(batch, groups, heads/groups*steps, features)
	scores := c.MatMul(q, c.swapLast(k), tensor{}).Reshape(batch, heads, steps, k.Shape[2])
	if limit := c.float("softcap", 0); limit > 0 {
		scores = activations["scaledtanh"].apply(c.compiler, scores, limit, 1/limit)
	}
	shares := c.Softmax(c.masked(scores), 3).Reshape(batch, groups, heads/groups*steps, k.Shape[2])
	y := c.MatMul(shares, v, tensor{}).Reshape(batch, heads, steps, v.Shape[3])
	if len(x.Shape) == 3 {
		y = c.moveAxis(y, 1, 2).Reshape(batch, steps, heads*v.Shape[3])
	}
	return []value{x.with(y), x.with(k), x.with(v)}
}

// masked gives minus infinity where a step may not look.
func (c *call) masked(scores tensor) tensor {
	never := c.Scalar(scores.Type, math.Inf(-1))
	if c.has(3) {
		mask := c.in(3).tensor
		if c.in(3).element == typeBool {
			mask = c.Map(program.OpWhere, mask, c.Scalar(scores.Type, 0), never)
		}
		if last := len(mask.Shape) - 1; last < 0 || mask.Shape[last] != scores.Shape[3] {
			program.Failf("a mask that is shorter or longer than the keys is not supported")
		}
		scores = c.Map(program.OpAdd, scores, c.Broadcast(mask, scores.Shape...))
	}
	if !c.flag("is_causal") {
		return scores
	}
	past := 0
	if c.has(4) {
		past = c.in(4).Shape[2]
	}
	return c.Map(program.OpWhere, c.by(program.OpLessEqual, c.diagonals(scores), float64(past)), scores, never)
}
