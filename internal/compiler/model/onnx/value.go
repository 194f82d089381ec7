package onnx

import (
	"fmt"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// tensor is short for the type that every operator works on.
type tensor = program.Tensor

// value is what flows between nodes. The zero value is an input that is left out.
type value struct {
	tensor
	element elementType
	labels  []string // of typeString: the text that each element numbers

	// withBias is set on a product with constant weights. It repeats the product with a bias for its last axis.
	withBias func(bias tensor) tensor
}

// with returns other elements of v's type.
func (v value) with(t tensor) value { return value{tensor: t, element: v.element, labels: v.labels} }

// plain returns a tensor as float, double or int64, whichever holds it.
func plain(t tensor) value {
	return value{tensor: t, element: map[program.Type]elementType{program.Float32: typeFloat, program.Float64: typeDouble, program.Int64: typeInt64}[t.Type]}
}

func boolean(t tensor) value { return value{tensor: t, element: typeBool} }

// elementType is TensorProto.DataType.
type elementType int64

const (
	typeFloat elementType = iota + 1
	typeUint8
	typeInt8
	typeUint16
	typeInt16
	typeInt32
	typeInt64
	typeString
	typeBool
	typeFloat16
	typeDouble
	typeUint32
	typeBFloat16 elementType = 16
)

// elementTypes has the supported types: each one's kind in a record, and its size in a file. uint64 is not among them, since
// half of its values would compare and divide wrongly as Int64.
var elementTypes = [...]struct {
	kind schema.Kind
	size int
}{
	typeFloat: {schema.Float32, 4}, typeDouble: {schema.Float64, 8}, typeFloat16: {schema.Float32, 2}, typeBFloat16: {schema.Float32, 2},
	typeInt8: {schema.Int8, 1}, typeInt16: {schema.Int16, 2}, typeInt32: {schema.Int32, 4}, typeInt64: {schema.Int64, 8},
	typeUint8: {schema.Uint8, 1}, typeUint16: {schema.Uint16, 2}, typeUint32: {schema.Uint32, 4},
	typeBool: {schema.Bool, 1}, typeString: {schema.Int64, 0},
}

func (e elementType) String() string {
	names := []string{
		"float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16", "double", "uint32", "uint64",
		"complex64", "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4",
	}
	if e < 1 || int(e) > len(names) {
		return fmt.Sprint("number ", int64(e))
	}
	return names[e-1]
}

// kind fails for a type that is not supported.
func (e elementType) kind() schema.Kind {
	if e < 0 || int(e) >= len(elementTypes) || elementTypes[e].kind == 0 {
		program.Failf("the element type %v is not supported", e)
	}
	return elementTypes[e].kind
}

// held returns the type of the tensors that hold such elements.
func (e elementType) held() program.Type { return program.TypeOf(e.kind()) }

// wrap returns an integer as the type holds it: its low bits, with their sign.
func (e elementType) wrap(v int64) int64 {
	shift := 64 - 8*elementTypes[e].size
	if e.kind().Signed() {
		return v << shift >> shift
	}
	return int64(uint64(v) << shift >> shift)
}
