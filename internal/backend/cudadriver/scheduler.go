//go:build cuda

package cudadriver

import (
	"sync/atomic"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// scheduler launches and stops the kernels of every instance that may run on a device.
//
// Helper blocks fill whatever room the running lead blocks leave, and the device spreads them over every multiprocessor, so
// free room in total would not promise room for a later lead block. Each start or stop therefore recalls all helpers (tells
// them to return) and launches them anew. Lead blocks carry on meanwhile.
type scheduler struct {
	*device
	stages []*stage
	slots  []*instanceSlot

	rings  shm.Memory // the worker's file, pinned
	tables cu.DevicePtr
	unused map[int][]cu.DevicePtr // by size: memory that the state tables of stopped instances had grown into

	copies   cu.Stream
	recalled cu.DevicePtr // Signals::recalled in device.cu
	staged   *uint64      // pinned, and copied to recalled: a copy engine needs no room on the device
}

// instanceSlot is the memory and the grids that one instance at a time uses.
type instanceSlot struct {
	stage                  *stage
	memory                 shm.Memory // it begins with the shared region
	shared, image, heap    cu.DevicePtr
	leadGrids, helperGrids []*grid // only a kernel with a team has a helper grid
	grown                  []allocation
	running                bool
}

func (sc *scheduler) running() (slots []*instanceSlot) {
	for _, p := range sc.slots {
		if p.running {
			slots = append(slots, p)
		}
	}
	return slots
}

func leadGridsOf(slots []*instanceSlot) (leadGrids []*grid) {
	for _, p := range slots {
		leadGrids = append(leadGrids, p.leadGrids...)
	}
	return leadGrids
}

func (sc *scheduler) handle(request cuda.RunRequest) (reply cuda.Reply, err error) {
	switch p := sc.stages[request.Stage].slots[request.Slot]; {
	case request.Upload != nil:
		return reply, sc.upload(request.Upload)
	case request.TablesBytes > 0:
		return sc.allocateSpare("the new version", request.TablesBytes), nil
	case request.GrowBytes > 0:
		return sc.grow(p, request.GrowBytes), nil
	case request.Run:
		err = sc.start(p)
	default:
		err = sc.stop(p)
		sc.reclaim(p)
	}
	if err != nil {
		return reply, err
	}
	return reply, sc.launchHelpers()
}

// start launches the lead blocks of a slot. It leaves the helpers recalled.
func (sc *scheduler) start(p *instanceSlot) error {
	if err := sc.recallHelpers(); err != nil {
		return err
	}
	if err := sc.reset(p); err != nil {
		return err
	}
	alreadyRunning := len(leadGridsOf(sc.running()))
	for _, g := range p.leadGrids {
		if err := sc.launchLead(g); err != nil {
			return err
		}
	}
	p.running = true
	return sc.awaitStarted(p.leadGrids, alreadyRunning)
}

func (sc *scheduler) launchLead(g *grid) error {
	if g.maxHelpers > 0 {
		return sc.launch(g, roleLead, 1, g.scratch)
	}
	return sc.launch(g, roleLeadAlone, 1, g.scratch)
}

// reset restores a slot's image and clears its heap. Unlike the synchronous calls, these do not wait for resident kernels.
func (sc *scheduler) reset(p *instanceSlot) error {
	s := p.stage
	err := cu.MemcpyHtoDAsync(p.image, unsafe.Pointer(&sc.rings[s.ImageAt]), int64(s.ImageBytes), sc.copies)
	if err == nil {
		err = cu.MemsetD8Async(p.heap, 0, int64(s.HeapBytes), sc.copies)
	}
	if err != nil {
		return failed("clearing a partition's state", err)
	}
	return sc.await(sc.copies, "the clearing of a partition's state")
}

// upload copies from pinned memory, which does not wait for resident kernels.
func (sc *scheduler) upload(u *cuda.Upload) error {
	if err := cu.MemcpyHtoDAsync(cu.DevicePtr(u.To), unsafe.Pointer(&sc.rings[u.From]), int64(u.Bytes), sc.copies); err != nil {
		return failed("uploading new tables", err)
	}
	return sc.await(sc.copies, "the upload of new tables")
}

// stop returns once no block uses the slots' memory. It leaves the helpers recalled.
func (sc *scheduler) stop(slots ...*instanceSlot) error {
	for _, p := range slots {
		atomic.OrUint64(&p.memory.Control().Doorbell, shm.DoorbellStop) // the worker sets it too, unless it was killed
	}
	if err := sc.awaitFinished(leadGridsOf(slots)); err != nil {
		return err
	}
	for _, p := range slots {
		p.running = false
	}
	return sc.recallHelpers()
}

func (sc *scheduler) recallHelpers() error {
	if err := sc.signalRecall(1); err != nil {
		return err
	}
	for _, p := range sc.slots {
		if err := sc.awaitFinished(p.helperGrids); err != nil {
			return err
		}
	}
	return nil
}

func (sc *scheduler) signalRecall(value uint64) error {
	atomic.StoreUint64(sc.staged, value)
	if err := cu.MemcpyHtoDAsync(sc.recalled, unsafe.Pointer(sc.staged), 8, sc.copies); err != nil {
		return failed("signalling the kernels", err)
	}
	return sc.await(sc.copies, "a signal to the kernels")
}

// launchHelpers divides the device's free room between the running instances. The helpers must have been recalled.
func (sc *scheduler) launchHelpers() error {
	if err := sc.signalRecall(0); err != nil {
		return err
	}
	leadGrids, copies := leadGridsOf(sc.running()), map[*kernel]int{}
	for _, g := range leadGrids {
		copies[g.kernel]++
	}
	demands := make([]cuda.Demand, len(leadGrids))
	for i, g := range leadGrids {
		demands[i] = g.Demand
		demands[i].UsefulHelpers = min(g.UsefulHelpers, g.maxHelpers/copies[g.kernel])
	}
	launched := map[*kernel]int{}
	for i, blocks := range sc.Helpers(demands) {
		g := leadGrids[i]
		scratch := g.helperScratch + cu.DevicePtr(launched[g.kernel]*g.deviceScratchBytes())
		launched[g.kernel] += blocks
		if g.event != nil { // they are launched with their lead block
			g.event.helpers, g.event.helperScratch = blocks, scratch
		} else if blocks > 0 {
			if err := sc.launch(g.helperGrid, roleHelp, blocks, scratch); err != nil {
				return err
			}
		}
	}
	return nil
}

// check returns the device's fault, if it has one. A fault fails every stream.
func (sc *scheduler) check() error {
	for _, p := range sc.running() {
		if _, err := sc.idle(p.leadGrids[0].stream); err != nil {
			return err
		}
	}
	return nil
}
