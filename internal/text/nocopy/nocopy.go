// Package nocopy converts between kinds of text without copying, for code that must not allocate for each record.
package nocopy

import (
	"unsafe"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// String returns b as a string, which must be out of use before b changes.
func String(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// Bytes returns a text's bytes in place. They follow its length byte.
func Bytes(t *ring.Text) []byte {
	return (*[1 + ring.MaxText]byte)(unsafe.Pointer(t))[1:][:min(t.Len(), ring.MaxText)]
}
