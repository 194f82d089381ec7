package executor

import (
	"math"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// placeOptions puts k's options in its plan. They are data, so changing one compiles nothing.
func (l *Layout) placeOptions(k *Kernel, plan *shm.KernelPlan) {
	o := &k.Options
	if o.Mode == lang.Event {
		plan.Parked = l.reserve(shm.Heap, shm.ParkedBytes*(1+len(k.Inputs)+len(k.Outputs)))
		plan.MaxIterations = uint32(min(o.MaxIterations, math.MaxInt32))
	}
	if o.Processing == lang.Batch {
		plan.Linger, plan.FullRound = int64(o.Linger), plan.MaxBatch
		for _, in := range k.Inputs { // it does not wait for more than a ring can bring
			r := &l.Rings[in.Ring]
			plan.FullRound = uint32(min(int(plan.FullRound), int(r.Mask)+1, l.Window*max(r.Burst, 1)))
		}
	}
	if o.Sequential {
		plan.Sequential = 1
	}
	if o.Timestamps {
		if l.Flushed == 0 {
			l.Flushed = l.reserve(shm.Shared, l.Window*8)
		}
		plan.Flushed, plan.OriginMask = l.Flushed, uint32(l.Window-1)
	}
}

// ringsOnHost marks the rings that a kernel with host messaging reads or writes.
func (g *Graph) ringsOnHost() []bool {
	onHost := make([]bool, len(g.Rings))
	for i := range g.Kernels {
		if k := &g.Kernels[i]; k.Options.Messaging == lang.MessagingHost {
			for _, in := range k.Inputs {
				onHost[in.Ring] = true
			}
			for _, r := range k.Outputs {
				onHost[r] = true
			}
		}
	}
	return onHost
}

// FlushTimes returns the table at KernelPlan.Flushed, or nil if no kernel takes timestamps.
func (l *Layout) FlushTimes(shared shm.Memory) []int64 {
	if l.Flushed == 0 {
		return nil
	}
	return unsafe.Slice((*int64)(unsafe.Pointer(&shared[l.Flushed.Offset()])), l.Window)
}
