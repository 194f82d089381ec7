//go:build cuda

package cudadriver

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/ringbus/ringbus/internal/backend/cuda"
)

// role is Role in device.cu.
type role uint64

const (
	rehearse role = iota
	leadAlone
	lead
	help
)

const (
	// arrivalTimeout is ample even for a device that other processes take turns on.
	arrivalTimeout = 5 * time.Second
	// departureTimeout covers the rounds that a kernel finishes first. Past it, the kernel is taken to hang.
	departureTimeout = 30 * time.Second
	poll             = time.Millisecond
)

// grid is a kernel's lead block or its helpers, in one place. It is launched again and again, one launch at a time.
type grid struct {
	*kernel
	place  *place
	stream cu.Stream

	// Only a lead has these.
	crowd     *grid
	event     *event       // nil for a persistent kernel
	scratch   cu.DevicePtr // 0 if it is in shared memory
	arrived   *uint64      // pinned
	arrivedAt cu.DevicePtr
}

func (c *card) launch(g *grid, as role, blocks int, scratch cu.DevicePtr) error {
	if as != help {
		atomic.StoreUint64(g.arrived, 0)
	}
	p := g.place
	values := []uint64{
		uint64(as), uint64(p.shared), uint64(p.image), uint64(p.heap), uint64(c.tables),
		uint64(scratch), uint64(g.TeamBytes), uint64(g.arrivedAt), uint64(c.recalled),
	}
	arguments := make([]unsafe.Pointer, len(values))
	for i := range values {
		arguments[i] = unsafe.Pointer(&values[i])
	}
	return failed("launching kernel "+g.Kernel, g.function.Launch(blocks, 1, 1, g.Threads, 1, 1, g.dynamicBytes, g.stream, arguments))
}

// rehearse checks what CUDA does not promise: that every lead block can run at once. It leaves none resident.
func (c *card) rehearse() error {
	// A kernel's first launch may enlarge the device's stacks, which waits for every other kernel.
	// So each first runs alone, and being recalled, returns at once.
	if err := c.signalRecall(1); err != nil {
		return err
	}
	for _, s := range c.stages {
		for _, g := range s.places[0].leads {
			if err := c.launch(g, rehearse, 1, 0); err != nil {
				return err
			}
			if err := c.awaitDeparture([]*grid{g}); err != nil {
				return err
			}
		}
	}

	if err := c.signalRecall(0); err != nil {
		return err
	}
	leads := leadsOf(c.places)
	for _, g := range leads {
		if err := c.launch(g, rehearse, 1, 0); err != nil {
			return err
		}
	}
	if err := c.awaitArrival(leads, 0); err != nil {
		return err
	}
	if err := c.signalRecall(1); err != nil {
		return err
	}
	return c.awaitDeparture(leads)
}

// awaitArrival returns once the leads run, beside a number that already did.
func (c *card) awaitArrival(leads []*grid, beside int) error {
	deadline := time.Now().Add(arrivalTimeout)
	for i, g := range leads {
		for atomic.LoadUint64(g.arrived) == 0 {
			if _, err := c.idle(g.stream); err != nil {
				return err
			}
			if time.Now().After(deadline) {
				return fmt.Errorf("kernel %s did not become resident beside the %d before it on %s: %s", g.Kernel, beside+i, c.Name, cuda.TooSmallAdvice)
			}
			time.Sleep(poll)
		}
	}
	return nil
}

func (c *card) awaitDeparture(grids []*grid) error {
	for _, g := range grids {
		if err := c.await(g.stream, "kernel "+g.Kernel); err != nil {
			return err
		}
	}
	return nil
}

// await returns once a stream's work is done.
func (c *card) await(stream cu.Stream, work string) error {
	for deadline := time.Now().Add(departureTimeout); ; time.Sleep(poll) {
		if idle, err := c.idle(stream); idle || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%s did not finish within %v on %s", work, departureTimeout, c.Name)
		}
	}
}

func (c *card) idle(stream cu.Stream) (bool, error) {
	err := stream.Query()
	if errors.Is(err, cu.NotReady) {
		return false, nil
	}
	return err == nil, failed("a kernel faulted on "+c.Name, err)
}
