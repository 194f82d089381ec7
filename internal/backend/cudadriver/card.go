//go:build cuda

package cudadriver

import (
	"sync/atomic"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// card is a device with every partition that may run on it.
//
// Helper blocks fill whatever the running partitions' leads leave, and the device spreads them over every
// multiprocessor, so no sum of spare shares would promise room for a later lead. Each start or stop therefore
// recalls all helpers and launches them anew. Lead blocks carry on meanwhile.
type card struct {
	*device
	stages []*stage
	places []*place

	rings  shm.Memory // the worker's file, pinned
	tables cu.DevicePtr

	copies   cu.Stream
	recalled cu.DevicePtr // Signals in device.cu
	staged   *uint64      // pinned, and copied to recalled: a copy engine needs no room on the device
}

// place is the memory and the launches of one partition at a time.
type place struct {
	stage               *stage
	memory              shm.Memory // it begins with the shared region
	shared, image, heap cu.DevicePtr
	leads, crowds       []*grid // only a kernel that can be helped has a crowd
	running             bool
}

func (c *card) running() (places []*place) {
	for _, p := range c.places {
		if p.running {
			places = append(places, p)
		}
	}
	return places
}

func leadsOf(places []*place) (leads []*grid) {
	for _, p := range places {
		leads = append(leads, p.leads...)
	}
	return leads
}

func (c *card) carryOut(order cuda.RunRequest) (err error) {
	if p := c.stages[order.Stage].places[order.Slot]; order.Run {
		err = c.start(p)
	} else {
		err = c.stop(p)
	}
	if err != nil {
		return err
	}
	return c.deployHelpers()
}

// start leaves the helpers recalled.
func (c *card) start(p *place) error {
	if err := c.recallHelpers(); err != nil {
		return err
	}
	if err := c.reset(p); err != nil {
		return err
	}
	beside := len(leadsOf(c.running()))
	for _, g := range p.leads {
		if err := c.launchLead(g); err != nil {
			return err
		}
	}
	p.running = true
	return c.awaitArrival(p.leads, beside)
}

func (c *card) launchLead(g *grid) error {
	if g.mostHelpers > 0 {
		return c.launch(g, lead, 1, g.scratch)
	}
	return c.launch(g, leadAlone, 1, g.scratch)
}

// reset gives a place its first content. Unlike the plain calls, these do not wait for resident kernels.
func (c *card) reset(p *place) error {
	s := p.stage
	err := cu.MemcpyHtoDAsync(p.image, unsafe.Pointer(&c.rings[s.ImageAt]), int64(s.ImageBytes), c.copies)
	if err == nil {
		err = cu.MemsetD8Async(p.heap, 0, int64(s.HeapBytes), c.copies)
	}
	if err != nil {
		return failed("clearing a partition's state", err)
	}
	return c.await(c.copies, "the clearing of a partition's state")
}

// stop returns once no block uses the places' memory. It leaves the helpers recalled.
func (c *card) stop(places ...*place) error {
	for _, p := range places {
		atomic.OrUint64(&p.memory.Control().Doorbell, shm.DoorbellStop) // a worker that was killed has not
	}
	if err := c.awaitDeparture(leadsOf(places)); err != nil {
		return err
	}
	for _, p := range places {
		p.running = false
	}
	return c.recallHelpers()
}

func (c *card) recallHelpers() error {
	if err := c.signalRecall(1); err != nil {
		return err
	}
	for _, p := range c.places {
		if err := c.awaitDeparture(p.crowds); err != nil {
			return err
		}
	}
	return nil
}

func (c *card) signalRecall(value uint64) error {
	atomic.StoreUint64(c.staged, value)
	if err := cu.MemcpyHtoDAsync(c.recalled, unsafe.Pointer(c.staged), 8, c.copies); err != nil {
		return failed("signalling the kernels", err)
	}
	return c.await(c.copies, "a signal to the kernels")
}

// deployHelpers shares the device between the running partitions. The helpers must have been recalled.
func (c *card) deployHelpers() error {
	if err := c.signalRecall(0); err != nil {
		return err
	}
	leads, copies := leadsOf(c.running()), map[*kernel]int{}
	for _, g := range leads {
		copies[g.kernel]++
	}
	demands := make([]cuda.Demand, len(leads))
	for i, g := range leads {
		demands[i] = g.Demand
		demands[i].UsefulHelpers = min(g.UsefulHelpers, g.mostHelpers/copies[g.kernel])
	}
	deployed := map[*kernel]int{}
	for i, blocks := range c.Helpers(demands) {
		g := leads[i]
		scratch := g.helperScratch + cu.DevicePtr(deployed[g.kernel]*g.deviceScratchBytes())
		deployed[g.kernel] += blocks
		if g.event != nil { // they come and go with their lead
			g.event.helpers, g.event.helperScratch = blocks, scratch
		} else if blocks > 0 {
			if err := c.launch(g.crowd, help, blocks, scratch); err != nil {
				return err
			}
		}
	}
	return nil
}

// check returns the device's fault, if it has one. A fault fails every stream.
func (c *card) check() error {
	for _, p := range c.running() {
		if _, err := c.idle(p.leads[0].stream); err != nil {
			return err
		}
	}
	return nil
}
