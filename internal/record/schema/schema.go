// Package schema describes how records lie in memory: messages, state and parameters.
//
// A layout is Go's own on a 64-bit little-endian machine, so the same bytes
// serve a compiled-in handler, a C++ struct and a ring slot.
package schema

import (
	"strconv"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Kind is the sort of value that a Type holds.
type Kind uint8

// The kinds. Go's int and uint are Int64 and Uint64.
const (
	Bool Kind = iota + 1
	Int8
	Int16
	Int32
	Int64
	Uint8
	Uint16
	Uint32
	Uint64
	Float32
	Float64
	Text     // a length byte, then up to 63 bytes, then zeros
	Time     // int64 nanoseconds since the Unix epoch
	Duration // int64 nanoseconds
	Array
	Struct
)

var scalars = [...]Type{
	Bool:     {Kind: Bool, Name: "bool", Size: 1},
	Int8:     {Kind: Int8, Name: "int8", Size: 1},
	Int16:    {Kind: Int16, Name: "int16", Size: 2},
	Int32:    {Kind: Int32, Name: "int32", Size: 4},
	Int64:    {Kind: Int64, Name: "int64", Size: 8},
	Uint8:    {Kind: Uint8, Name: "uint8", Size: 1},
	Uint16:   {Kind: Uint16, Name: "uint16", Size: 2},
	Uint32:   {Kind: Uint32, Name: "uint32", Size: 4},
	Uint64:   {Kind: Uint64, Name: "uint64", Size: 8},
	Float32:  {Kind: Float32, Name: "float32", Size: 4},
	Float64:  {Kind: Float64, Name: "float64", Size: 8},
	Text:     {Kind: Text, Name: "ring.Text", Size: ring.MaxText + 1},
	Time:     {Kind: Time, Name: "ring.Time", Size: 8},
	Duration: {Kind: Duration, Name: "ring.Duration", Size: 8},
}

// Scalar returns the type of a kind other than Array and Struct.
func Scalar(k Kind) *Type { return &scalars[k] }

// Signed reports whether k is a signed integer.
func (k Kind) Signed() bool { return Int8 <= k && k <= Int64 }

// Unsigned reports whether k is an unsigned integer.
func (k Kind) Unsigned() bool { return Uint8 <= k && k <= Uint64 }

// Float reports whether k is a floating-point number.
func (k Kind) Float() bool { return k == Float32 || k == Float64 }

// Numeric reports whether k is an integer or a float. A Time or a Duration is neither.
func (k Kind) Numeric() bool { return Int8 <= k && k <= Float64 }

// Type is a fixed-size layout. It is immutable once built.
type Type struct {
	Kind   Kind
	Name   string // as written in Go; empty for an unnamed array or struct
	Size   int    // in bytes, with padding
	Len    int    // of an Array
	Elem   *Type  // of an Array
	Fields []Field
}

// String returns the type as a kernel's author would write it.
func (t *Type) String() string {
	switch {
	case t.Kind == Array:
		return "[" + strconv.Itoa(t.Len) + "]" + t.Elem.String()
	case t.Name == "":
		return "struct"
	}
	return t.Name
}

// Field returns the field of a struct that has a wire name, or nil.
func (t *Type) Field(name string) *Field {
	for i := range t.Fields {
		if f := &t.Fields[i]; f.Name == name && name != "" {
			return f
		}
	}
	return nil
}

// WireFields returns the fields of a struct that have a name on the wire.
func (t *Type) WireFields() (fields []*Field) {
	for i := range t.Fields {
		if t.Fields[i].Name != "" {
			fields = append(fields, &t.Fields[i])
		}
	}
	return fields
}

// WireNames returns the name of each of [Type.WireFields].
func (t *Type) WireNames() (names []string) {
	for _, f := range t.WireFields() {
		names = append(names, f.Name)
	}
	return names
}

// Field is one member of a struct.
type Field struct {
	GoName string
	Name   string // on the wire; empty if the field never is, as for a count or an unexported field
	Offset int    // from the start of its struct
	Type   *Type

	// An Optional field may be absent from an input. It then holds Default, or zero if that is nil.
	Optional bool
	Default  []byte

	// Deleted marks a bool of a message that is not on the wire, and is set if the message is a bucket's delete.
	Deleted bool

	// Count, on an array, is the integer field of the same struct that says how much of it is in use.
	Count *Field

	// Present, on an Optional field, is the bool of the same struct that says whether the field has a value.
	// A decoder sets it, and an encoder leaves the field out unless it is set.
	Present *Field

	// Tensor marks a model's input: a number, or an array of numbers with no Count. Its value may be
	// nested in arrays of any shape, if it has the right number of elements in all, and true and false are 1 and 0.
	// Another kernel may publish it as an array with a count, which must then equal the length.
	Tensor bool

	// NullIsNaN marks a Tensor of floats in which null, in place of a number, is NaN: a missing value. JSON may then also say NaN.
	NullIsNaN bool

	// AnyOf marks Optional top-level fields of a record, of which an input must name at least one, if only as null.
	AnyOf bool
}
