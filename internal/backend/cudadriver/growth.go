//go:build cuda

package cudadriver

import (
	"fmt"

	"gorgonia.org/cu"

	"github.com/ringbus/ringbus/internal/backend/cuda"
)

// spareOneIn says what part of a device's memory growing tables leave to the driver and to other programs.
const spareOneIn = 16

// allocation is device memory that a state table has grown into.
type allocation struct {
	at    cu.DevicePtr
	bytes int
}

// grow finds memory for a state table of a running instance. The kernel clears it, since a memset may need room on the device.
//
// Allocating does not wait for resident kernels, but freeing does. So the memory of an instance that has stopped is kept
// for the next, whose tables grow by the same steps.
func (sc *scheduler) grow(p *instanceSlot, bytes int) (reply cuda.Reply) {
	if unused := sc.unused[bytes]; len(unused) > 0 {
		reply.Address, sc.unused[bytes] = uint64(unused[0]), unused[1:]
	} else if reply = sc.allocateSpare("the table", bytes); reply.Refusal != "" {
		return reply
	}
	p.grown = append(p.grown, allocation{cu.DevicePtr(reply.Address), bytes})
	return reply
}

// allocateSpare allocates while kernels run, unless that would leave the device too little.
func (sc *scheduler) allocateSpare(purpose string, bytes int) cuda.Reply {
	if free, total, err := cu.MemInfo(); err == nil && free-int64(bytes) < total/spareOneIn {
		return cuda.Reply{Refusal: fmt.Sprintf("%s has %d of %d MiB free, and %s needs %d MiB", sc.Name, free>>20, total>>20, purpose, mebibytes(bytes))}
	}
	at, err := sc.allocate(purpose, bytes)
	if err != nil {
		return cuda.Reply{Refusal: err.Error()}
	}
	return cuda.Reply{Address: uint64(at)}
}

// reclaim takes back what a slot's tables grew into. No block may use it any more.
func (sc *scheduler) reclaim(p *instanceSlot) {
	for _, a := range p.grown {
		sc.unused[a.bytes] = append(sc.unused[a.bytes], a.at)
	}
	p.grown = nil
}
