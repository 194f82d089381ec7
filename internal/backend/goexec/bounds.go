package goexec

import (
	"reflect"
	"runtime"

	"github.com/ringbus/ringbus/internal/backend/shm"
)

// boundsOf returns the index and the length behind Go's panic for an index out of range. The error's text leaves the
// length out if the index is negative, so this reads its fields. The conformance tests notice if a version of Go changes them.
func boundsOf(cause runtime.Error) (b shm.Bounds) {
	v := reflect.ValueOf(cause)
	if v.Kind() != reflect.Struct {
		return b
	}
	index, length, signed := v.FieldByName("x"), v.FieldByName("y"), v.FieldByName("signed")
	if !index.CanInt() || !length.CanInt() || signed.Kind() != reflect.Bool {
		return b
	}
	if signed.Bool() && index.Int() < 0 {
		b.Negative = 1
	}
	b.Index, b.Length = uint64(index.Int()), uint32(length.Int())
	return b
}
