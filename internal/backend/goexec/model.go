package goexec

import (
	"unsafe"

	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// modelHandler returns the handler of a kernel that has a program. A record that fails has written nothing, so it needs no undo.
func (r *kernel) modelHandler() lang.Handler {
	inBytes, outBytes := r.def.Inputs[0].Record.Size, r.def.Outputs[0].Record.Size
	return func(_ unsafe.Pointer, _ *ring.Context, stateAt, inAt unsafe.Pointer) {
		in, state := unsafe.Slice((*byte)(inAt), inBytes), unsafe.Slice((*byte)(stateAt), len(r.old))
		if reason := r.machine.Compute(in, state); reason >= 0 {
			r.context.failed, r.context.reason = true, r.def.File.Reasons[reason]
			return
		}
		slot := r.append(r.outputs[0].queue)
		slot.Key = r.context.key
		out := slot.Record(outBytes)
		clear(out)
		r.machine.Store(in, state, out)
	}
}
