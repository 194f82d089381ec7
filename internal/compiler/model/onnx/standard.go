package onnx

import "github.com/ringbus/ringbus/internal/compiler/model/program"

var standardOperators = map[string]operator{
	"Gemm":     {"alpha beta transA transB", one(gemm)},
	"Identity": {"", one(func(c *call) value { return c.data(0) })},
	"MatMul":   {"", one(matMul)},
	"Relu":     {"", one(func(c *call) value { return c.in(0).with(c.Map(program.OpRelu, c.in(0).tensor)) })},
}
