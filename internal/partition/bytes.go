package partition

import (
	"unsafe"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// borrow returns b as a string, without a copy. The string must be out of use before b changes.
func borrow(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// bytesOf returns a text's bytes in place. They follow its length byte.
func bytesOf(t *ring.Text) []byte {
	return (*[1 + ring.MaxText]byte)(unsafe.Pointer(t))[1:][:min(t.Len(), ring.MaxText)]
}
