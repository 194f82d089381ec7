//go:build cuda

package cudadriver

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	"gorgonia.org/cu"

	"github.com/ringbus/ringbus/internal/backend/child"
	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/shm"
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

const (
	// eventPollInterval is the pause between checks while a kernel in event mode has work.
	eventPollInterval = 50 * time.Microsecond
	// retryGap spaces the launches of a kernel that could do nothing, for want of room or of a full round.
	retryGap = time.Millisecond
	// recallHelpersAfter is how long a launched lead block may wait for room before the helpers are recalled.
	recallHelpersAfter = 5 * time.Millisecond
)

// eventLauncher is the state of a kernel in event mode, whose lead block is launched whenever it has work. That block
// returns by itself once it is idle, and its helpers follow.
type eventLauncher struct {
	child.KernelMonitor
	launchedAt time.Time
	done       uint64 // KernelMonitor.Progress at that time

	helpers       int // blocks that it may launch
	helperScratch cu.DevicePtr
}

// watchEventFD signals each time that the worker has work for a scheduler that sleeps.
func watchEventFD() <-chan struct{} {
	woken := make(chan struct{}, 1)
	go func() {
		for eventFD, count := os.NewFile(eventFDFile, "eventfd"), make([]byte, 8); ; woken <- struct{}{} {
			if _, err := eventFD.Read(count); err != nil {
				return // kernels are still launched at each check for faults
			}
		}
	}()
	return woken
}

// launchEventKernels launches the kernels in event mode that have work. If some still do, it pauses and reports that it must
// be called again; if not, the worker will write to the eventfd. See [shm.Control] for the handshake.
func (sc *scheduler) launchEventKernels() (again bool, err error) {
	for _, p := range sc.running() {
		if len(p.stage.Events) == 0 || atomic.LoadUint64(&p.memory.Control().Doorbell)&shm.DoorbellStop != 0 {
			continue
		}
		asleep := &p.memory.Control().ExecutorAsleep
		if !p.pending() {
			if atomic.StoreUint32(asleep, shm.WantsInput); !p.pending() {
				continue
			}
		}
		again = true
		atomic.StoreUint32(asleep, 0)
		for _, monitor := range p.stage.Events {
			if err := sc.relaunch(p.leadGrids[monitor.Kernel]); err != nil {
				return false, err
			}
		}
	}
	if again { // time.Sleep would take a millisecond. Being interrupted only shortens the pause.
		_ = unix.Nanosleep(&unix.Timespec{Nsec: int64(eventPollInterval)}, nil)
	}
	return again, nil
}

func (p *instanceSlot) pending() bool {
	return slices.ContainsFunc(p.stage.Events, func(m child.KernelMonitor) bool { return m.Behind(p.memory) || m.HasCommand(p.memory) })
}

func (sc *scheduler) relaunch(g *grid) error {
	e, memory := g.event, g.slot.memory
	if !e.HasInput(memory) && !e.HasCommand(memory) {
		return nil
	}
	switch finished, err := sc.idle(g.stream); {
	case err != nil:
		return err
	case finished:
		if e.Progress(memory) == e.done && time.Since(e.launchedAt) < retryGap {
			return nil
		}
		e.launchedAt, e.done = time.Now(), e.Progress(memory)
		return sc.launchLead(g)
	case atomic.LoadUint64(g.started) != 0:
		return sc.launchEventHelpers(g)
	case time.Since(e.launchedAt) > recallHelpersAfter:
		return sc.makeRoomFor(g)
	}
	return nil
}

// launchEventHelpers launches the helpers of a lead block that runs, unless they are there.
func (sc *scheduler) launchEventHelpers(g *grid) error {
	if g.event.helpers == 0 || !g.event.Running(g.slot.memory) {
		return nil
	}
	if finished, err := sc.idle(g.helperGrid.stream); !finished {
		return err
	}
	return sc.launch(g.helperGrid, roleHelp, g.event.helpers, g.event.helperScratch)
}

// makeRoomFor recalls the helpers until a lead block has started. They may have fragmented the room that was left for it.
func (sc *scheduler) makeRoomFor(g *grid) error {
	if err := sc.recallHelpers(); err != nil {
		return err
	}
	if err := sc.awaitStarted([]*grid{g}, len(leadGridsOf(sc.running()))-1); err != nil {
		return err
	}
	return sc.launchHelpers()
}
