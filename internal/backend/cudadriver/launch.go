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
	roleDryRun role = iota
	roleLeadAlone
	roleLead
	roleHelp
)

const (
	// startTimeout is ample even for a device that other processes take turns on.
	startTimeout = 5 * time.Second
	// finishTimeout covers the rounds that a kernel finishes first. Past it, the kernel is taken to hang.
	finishTimeout = 30 * time.Second
	pollInterval  = time.Millisecond
)

// grid is a kernel's lead block or its helper blocks, in one slot. It is launched many times, one launch at a time.
type grid struct {
	*kernel
	slot   *instanceSlot
	stream cu.Stream

	// Only a lead grid has these.
	helperGrid *grid
	event      *eventLauncher // nil for a persistent kernel
	scratch    cu.DevicePtr   // 0 if it is in shared memory
	started    *uint64        // pinned
	startedAt  cu.DevicePtr
}

func (sc *scheduler) launch(g *grid, as role, blocks int, scratch cu.DevicePtr) error {
	if as != roleHelp {
		atomic.StoreUint64(g.started, 0)
	}
	p := g.slot
	values := []uint64{
		uint64(as), uint64(p.shared), uint64(p.image), uint64(p.heap), uint64(sc.tables),
		uint64(scratch), uint64(g.TeamBytes), uint64(g.startedAt), uint64(sc.recalled),
	}
	arguments := make([]unsafe.Pointer, len(values))
	for i := range values {
		arguments[i] = unsafe.Pointer(&values[i])
	}
	return failed("launching kernel "+g.Kernel, g.function.Launch(blocks, 1, 1, g.Threads, 1, 1, g.dynamicBytes, g.stream, arguments))
}

// dryRun checks what CUDA does not promise: that every lead block can run at once. It leaves none resident.
func (sc *scheduler) dryRun() error {
	// A kernel's first launch may enlarge the device's stacks, which waits for every other kernel.
	// So each first runs alone, and being recalled, returns at once.
	if err := sc.signalRecall(1); err != nil {
		return err
	}
	for _, s := range sc.stages {
		for _, g := range s.slots[0].leadGrids {
			if err := sc.launch(g, roleDryRun, 1, 0); err != nil {
				return err
			}
			if err := sc.awaitFinished([]*grid{g}); err != nil {
				return err
			}
		}
	}

	if err := sc.signalRecall(0); err != nil {
		return err
	}
	leadGrids := leadGridsOf(sc.slots)
	for _, g := range leadGrids {
		if err := sc.launch(g, roleDryRun, 1, 0); err != nil {
			return err
		}
	}
	if err := sc.awaitStarted(leadGrids, 0); err != nil {
		return err
	}
	if err := sc.signalRecall(1); err != nil {
		return err
	}
	return sc.awaitFinished(leadGrids)
}

// awaitStarted returns once the lead blocks run. An error says how many others were already running.
func (sc *scheduler) awaitStarted(leadGrids []*grid, alreadyRunning int) error {
	deadline := time.Now().Add(startTimeout)
	for i, g := range leadGrids {
		for atomic.LoadUint64(g.started) == 0 {
			if _, err := sc.idle(g.stream); err != nil {
				return err
			}
			if time.Now().After(deadline) {
				return fmt.Errorf("kernel %s did not become resident beside the %d before it on %s: %s", g.Kernel, alreadyRunning+i, sc.Name, cuda.TooSmallAdvice)
			}
			time.Sleep(pollInterval)
		}
	}
	return nil
}

func (sc *scheduler) awaitFinished(grids []*grid) error {
	for _, g := range grids {
		if err := sc.await(g.stream, "kernel "+g.Kernel); err != nil {
			return err
		}
	}
	return nil
}

// await returns once a stream's work is done.
func (sc *scheduler) await(stream cu.Stream, work string) error {
	for deadline := time.Now().Add(finishTimeout); ; time.Sleep(pollInterval) {
		if idle, err := sc.idle(stream); idle || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%s did not finish within %v on %s", work, finishTimeout, sc.Name)
		}
	}
}

func (sc *scheduler) idle(stream cu.Stream) (bool, error) {
	err := stream.Query()
	if errors.Is(err, cu.NotReady) {
		return false, nil
	}
	return err == nil, failed("a kernel faulted on "+sc.Name, err)
}
