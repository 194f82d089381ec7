//go:build cuda

package cudadriver

import (
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"gorgonia.org/cu"

	"github.com/ringbus/ringbus/internal/backend/child"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

const (
	// tendGap is the pause between looks while a kernel in event mode is behind.
	tendGap = 50 * time.Microsecond
	// retryGap spaces the launches of a kernel that could do nothing, for want of room or of a full round.
	retryGap = time.Millisecond
	// crowdedAfter is how long a lead block waits for a place before the helpers are made to give it one.
	crowdedAfter = 5 * time.Millisecond
)

// event is what it takes to launch a lead block whenever it has work. It leaves by itself, and its helpers follow.
type event struct {
	child.KernelMonitor
	launchedAt time.Time
	done       uint64 // Signs.Done at that time

	helpers       int // its share of the device
	helperScratch cu.DevicePtr
}

// listenToBell signals each time that the worker has work for a card that sleeps.
func listenToBell() <-chan struct{} {
	rung := make(chan struct{}, 1)
	go func() {
		for bell, count := os.NewFile(bellFile, "bell"), make([]byte, 8); ; rung <- struct{}{} {
			if _, err := bell.Read(count); err != nil {
				return // the card is still tended each time that it is checked for faults
			}
		}
	}()
	return rung
}

// tend launches the kernels in event mode that have work. It reports whether it must be called again
// at once, for which it has paused; if not, the worker will ring. See [shm.Control] for the handshake.
func (c *card) tend() (again bool, err error) {
	for _, p := range c.running() {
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
		for _, signs := range p.stage.Events {
			if err := c.relaunch(p.leads[signs.Kernel]); err != nil {
				return false, err
			}
		}
	}
	if again { // time.Sleep would take a millisecond. Being interrupted only shortens the pause.
		_ = unix.Nanosleep(&unix.Timespec{Nsec: int64(tendGap)}, nil)
	}
	return again, nil
}

func (p *place) pending() bool {
	for _, signs := range p.stage.Events {
		if signs.Behind(p.memory) || signs.HasCommand(p.memory) {
			return true
		}
	}
	return false
}

func (c *card) relaunch(g *grid) error {
	e, memory := g.event, g.place.memory
	if !e.HasInput(memory) && !e.HasCommand(memory) {
		return nil
	}
	switch away, err := c.idle(g.stream); {
	case err != nil:
		return err
	case away:
		if e.Progress(memory) == e.done && time.Since(e.launchedAt) < retryGap {
			return nil
		}
		e.launchedAt, e.done = time.Now(), e.Progress(memory)
		return c.launchLead(g)
	case atomic.LoadUint64(g.arrived) != 0:
		return c.sendHelpers(g)
	case time.Since(e.launchedAt) > crowdedAfter:
		return c.makeWayFor(g)
	}
	return nil
}

// sendHelpers launches the helpers of a lead block that runs, unless they are there.
func (c *card) sendHelpers(g *grid) error {
	if g.event.helpers == 0 || !g.event.Running(g.place.memory) {
		return nil
	}
	if away, err := c.idle(g.crowd.stream); !away {
		return err
	}
	return c.launch(g.crowd, help, g.event.helpers, g.event.helperScratch)
}

// makeWayFor is for a lead block whose share of the device other kernels' helpers have broken up.
func (c *card) makeWayFor(g *grid) error {
	if err := c.recallHelpers(); err != nil {
		return err
	}
	if err := c.awaitArrival([]*grid{g}, len(leadsOf(c.running()))-1); err != nil {
		return err
	}
	return c.deployHelpers()
}
