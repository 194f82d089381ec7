// Package program is the one form to which every model is compiled: a list of steps over tensors of fixed shapes.
//
// A model's reader describes what happens to one record with a [Builder], which folds constants as it goes. [Builder.Link]
// turns that into a [Program], whose bytes every backend runs: a [Machine] in Go, and runtime/model.h of package devicert
// in C++. The Machine is the specification.
//
// Every result is defined by single IEEE operations in a fixed order. A dot product starts from its bias and takes one fused
// multiply-add for each term, ascending. A backend may work on many outputs or records side by side, but never on two terms of
// one sum, so neither the backend nor the number of records that it takes at once can change a bit.
package program

import (
	"fmt"
	"unsafe"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// Type is what a tensor's elements are. Bools and narrower integers are held as Int64, a bool as 0 or 1.
type Type = schema.Kind

// The types.
const (
	Float32 = schema.Float32
	Float64 = schema.Float64
	Int64   = schema.Int64
)

// Element is the Go type of a [Type].
type Element interface{ float32 | float64 | int64 }

// TypeOf returns the type in which a record's field of a numeric or bool kind is held.
func TypeOf(k schema.Kind) Type {
	if k.Float() {
		return k
	}
	return Int64
}

func typeFor[T Element]() Type {
	switch any(T(0)).(type) {
	case float32:
		return Float32
	case float64:
		return Float64
	}
	return Int64
}

func sizeOf(k schema.Kind) int { return schema.Scalar(k).Size }

// Program is a linked model. It is immutable.
type Program struct {
	Data       []byte    // a Header, and all that it leads to: steps, index tables and weights; valid while the program is reachable
	Routines   []Routine // by Step.Routine. Only these and ArenaBytes decide the C++, so new weights need no compile.
	Reasons    []string  // why a record can fail, as Header.Failure numbers them
	ArenaBytes int       // the working memory of one record
	Operations int64     // for one record; a multiply-add counts as two
	Weights    int64     // the constants that its steps read
}

// LeastMappedBytes is the size from which a program's data lies outside Go's heap on Linux, so that it can be moved to a file.
const LeastMappedBytes = 1 << 20

// Header begins a program's data. A position in the data or the arena counts words of 4 bytes.
type Header struct {
	Steps     uint32 // the position of the first
	Computing uint32 // the steps that read the record and compute. Only a record that has not failed takes the rest.
	Total     uint32
	Failure   uint32 // in the arena: an Int64 that is 0, or one more than the index of a reason
}

// Step is one pass over tensors. Its routine says what its fields mean.
type Step struct {
	Routine      uint32
	Out          uint32 // in the arena
	Count, Depth uint32
	Outputs      uint32
	A, B, C      Operand
}

// Operand is a tensor that a step reads. Term k of its item i is element Index[i] + Offsets[k].
type Operand struct {
	At       uint32 // in the data if it is constant, and otherwise in the arena
	Constant uint32
	Index    uint32 // the position of a table of int32, or 0 if item i is at element i
	Offsets  uint32 // the position of another, if the step has a Depth
}

// Routine is the code of a step.
type Routine struct {
	Kind     Kind
	Op       Op
	From, To schema.Kind // the types of its operands and its result; for a load or a store, one is the record's
}

// Kind is a sort of step.
type Kind uint8

// The kinds.
const (
	// KindMap gives Op(A, B, C) for each of Count items.
	KindMap Kind = iota
	// KindFold gives Count items, each of which starts as A and takes Depth terms of B, and for OpFMA of C too.
	KindFold
	// KindDense gives Outputs results for each of Count items of A. Each starts as its bias in C, and takes Depth terms
	// of that item with the weights B, which are in panels of [PanelOutputs].
	KindDense
	// KindTake gives the element of B, which has Depth, that each of Count items of A names.
	KindTake
	// KindTrees gives the leaf of each of Count trees, for the features A. B holds a [TreeRef] for each.
	KindTrees
	// KindBest merges the Count scores A, whose first is of row Depth, into the Outputs best so far, B. C has the highest
	// of each [BestGroup] scores. A list of the best is its rows, and then its scores as Float64.
	KindBest
	// KindLoad copies Count values from byte Outputs of the input record, or of the state if Depth is 1.
	KindLoad
	// KindStore copies Count items of A to byte Outputs of the output record, or of the state if Depth is 1.
	KindStore
	// KindPass copies Count bytes from byte Depth of the input record to byte Outputs of the output record.
	KindPass
	// KindSearch gives the Outputs best of the kernel's [Vectors] for the query in the input record, which has room for Depth
	// elements. [Builder.Search] lays out its result.
	KindSearch
)

const (
	// PanelOutputs is how many outputs' weights lie side by side for each term. The last panel is filled with zeros.
	PanelOutputs = 8
	// BestGroup is how many scores share one highest, by which KindBest passes over them.
	BestGroup = 32
)

// Bounds on what a model may be compiled to.
const (
	MaxElements   = 1 << 30 // of one constant
	MaxArenaBytes = 256 << 20
	MaxSteps      = 1 << 18
	MaxOperations = 1 << 36 // for one record

	// Building may spend this much on constants and index tables, and more in proportion to the model's own weights.
	maxFolding             = 1 << 30 // operations
	maxBuildBytes          = 512 << 20
	allowancePerWeightByte = 8 // further operations, and further bytes
)

// Error says why a model cannot be compiled. A Builder's methods panic with one, and [Try] returns it.
type Error string

func (e Error) Error() string { return string(e) }

// Failf abandons the build.
func Failf(format string, args ...any) { panic(Error(fmt.Sprintf(format, args...))) }

// Try runs some building, and returns its [Error]. The builder can be used further after one.
func Try(build func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case Error:
			err = cause
		default:
			panic(cause)
		}
	}()
	build()
	return nil
}

// as returns memory, which is aligned for them, as values.
func as[T any](memory []byte) []T {
	var zero T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(memory))), len(memory)/int(unsafe.Sizeof(zero)))
}

// bytesOf returns the memory of values, which hold no pointers.
func bytesOf[T any](values []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(zero)))
}

// allocate returns zeros that are aligned for any element.
func allocate(bytes int) []byte { return bytesOf(make([]uint64, (bytes+7)/8))[:bytes] }

func roundUp(n, to int) int { return (n + to - 1) / to * to }
