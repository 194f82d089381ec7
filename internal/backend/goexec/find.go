package goexec

import (
	"bytes"
	"cmp"
	"context"
	"unsafe"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// FindKey needs no lock, for the same reason as Save.
func (e *engine) FindKey(ctx context.Context, kernel int, key *ring.Text) ([]byte, error) {
	if err := cmp.Or(e.ended(), ctx.Err()); err != nil {
		return nil, err
	}
	t := e.kernels[kernel].keys
	if entry := *t.cell(key); entry != nil {
		return bytes.Clone(unsafe.Slice((*byte)(unsafe.Pointer(entry)), t.stride)), nil
	}
	return nil, nil
}
