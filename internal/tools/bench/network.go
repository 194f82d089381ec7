package bench

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// network is a dense network with random weights, and a Relu between its layers.
type network []layer

type layer struct {
	weights [][]float32 // a row for each output
	biases  []float32
}

// newNetwork scales the weights so that values keep their size from layer to layer.
func newNetwork(widths []int) (n network) {
	for i, outputs := range widths[1:] {
		n = append(n, layer{randomRows(outputs, widths[i], math.Sqrt(2/float64(widths[i]))), randomRows(1, outputs, 0.1)[0]})
	}
	return n
}

func (n network) predict(values []float32) []float32 {
	for i, l := range n {
		next := slices.Clone(l.biases)
		for j, row := range l.weights {
			if next[j] += float32(dotInFloat64(row, values)); i < len(n)-1 {
				next[j] = max(next[j], 0)
			}
		}
		values = next
	}
	return values
}

// The values of onnx.proto that the file needs.
const (
	onnxIRVersion, onnxOpset = 8, 17
	onnxFloat                = 1 // TensorProto.FLOAT
	onnxIntAttribute         = 2 // AttributeProto.INT
)

// onnx returns the network as PyTorch would export it, from the input "x" to the output "prediction".
// It is written here so that measuring a GPU needs no Python.
func (n network) onnx() []byte {
	transposed := protobuf{}.text(1, "transB").integer(3, 1).integer(20, onnxIntAttribute) // name, i, type
	graph, input := protobuf{}.text(2, "dense"), "x"                                       // name
	for i, l := range n {
		weights, biases, sums := fmt.Sprint("weights", i), fmt.Sprint("biases", i), fmt.Sprint("sums", i)
		if i == len(n)-1 {
			sums = "prediction"
		}
		graph = graph.bytes(5, onnxTensor(weights, slices.Concat(l.weights...), len(l.weights), len(l.weights[0]))) // initializer
		graph = graph.bytes(5, onnxTensor(biases, l.biases, len(l.biases)))
		graph = graph.bytes(1, onnxNode("Gemm", sums, input, weights, biases).bytes(5, transposed)) // node, with an attribute
		if input = fmt.Sprint("values", i); i < len(n)-1 {
			graph = graph.bytes(1, onnxNode("Relu", input, sums))
		}
	}
	graph = graph.bytes(11, onnxValue("x", len(n[0].weights[0]))).bytes(12, onnxValue("prediction", len(n[len(n)-1].biases))) // input, output
	return protobuf{}.integer(1, onnxIRVersion).bytes(7, graph).bytes(8, protobuf{}.integer(2, onnxOpset))                    // ir_version, graph, opset_import
}

func onnxNode(operator, output string, inputs ...string) (node protobuf) {
	for _, input := range inputs {
		node = node.text(1, input)
	}
	return node.text(2, output).text(4, operator)
}

func onnxTensor(name string, values []float32, dims ...int) (tensor protobuf) {
	for _, dim := range dims {
		tensor = tensor.integer(1, dim)
	}
	raw, _ := binary.Append(nil, binary.LittleEndian, values) // numbers cannot fail
	return tensor.integer(2, onnxFloat).text(8, name).bytes(9, raw)
}

// onnxValue describes a batch of rows of float32.
func onnxValue(name string, width int) protobuf {
	shape := protobuf{}.bytes(1, protobuf{}.text(2, "batch")).bytes(1, protobuf{}.integer(1, width)) // dim_param, dim_value
	tensorType := protobuf{}.integer(1, onnxFloat).bytes(2, shape)
	return protobuf{}.text(1, name).bytes(2, protobuf{}.bytes(1, tensorType))
}

// protobuf is an encoded message. Each method appends a field.
type protobuf []byte

func (p protobuf) integer(field protowire.Number, value int) protobuf {
	return protowire.AppendVarint(protowire.AppendTag(p, field, protowire.VarintType), uint64(value))
}

func (p protobuf) bytes(field protowire.Number, value []byte) protobuf {
	return protowire.AppendBytes(protowire.AppendTag(p, field, protowire.BytesType), value)
}

func (p protobuf) text(field protowire.Number, value string) protobuf {
	return p.bytes(field, []byte(value))
}
