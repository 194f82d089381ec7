//go:build cuda

package cudadriver

import (
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"gorgonia.org/cu"

	"github.com/ringbus/ringbus/internal/backend/child"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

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
