package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"
)

const (
	// defaultWatchdog is how long kernels may hold records and get no further before they count as hung.
	defaultWatchdog = 10 * time.Second

	// The watchdog counts looks, not time, so a worker that was frozen blames no kernel.
	looksToHang = 10
	looksToStop = 2 // for kernels that were told to stop
)

var errHung = errors.New("a handler has not returned, and on the go backend it cannot be interrupted; on native or cuda its message would be set aside")

// whereabouts says whether the egress is in Outlet.Take, where the go backend runs its handlers.
// While it is, it touches nothing of the stage's, so its work can be taken from it.
type whereabouts struct{ atomic.Uint64 }

const (
	working   = 0
	taking    = 1 << 32 // plus the origin that it waits for
	abandoned = math.MaxUint64
)

// take waits for the kernels. If it fails with errHung, the egress is no longer the caller's.
func (e *egress) take() (from, to uint32, err error) {
	where := taking + uint64(e.next)
	e.where.Store(where)
	from, to, err = e.outlet.Take()
	if !e.where.CompareAndSwap(where, working) {
		return 0, 0, errHung
	}
	return from, to, err
}

// runEgress runs the egress, retires kernels that hang, and outlasts those that ignore a stop.
// Kernels that hold no record are idle, however long that lasts.
func (s *Runner) runEgress(ctx context.Context, sh *shift, stopped <-chan struct{}) error {
	e, ended, limit := s.egress, make(chan error, 1), s.patience()
	go func() { ended <- e.run(ctx) }()
	look := time.NewTicker(limit / looksToHang)
	defer look.Stop()
	var last [2]uint64
	for still := 0; ; {
		select {
		case err := <-ended:
			return err
		case <-stopped:
			stopped, still = nil, 0
			continue
		case <-look.C:
		}
		where := e.where.Load()
		inFlight, now := e.origins.flushed.Load()-uint32(where), [2]uint64{where, sh.partition.Progress()}
		if still++; where == working || inFlight == 0 || now != last {
			still, last = 0, now
		}
		switch {
		case stopped == nil && still >= looksToStop && e.where.CompareAndSwap(where, abandoned):
			return fmt.Errorf("%w: %w", cmp.Or(context.Cause(ctx), sh.why()), errHung)
		case still == looksToHang/2:
			s.opts.Log.Warn("the kernels hold records and have finished none; a handler may be in an endless loop",
				"for", (limit / 2).String(), "in_flight", inFlight)
		case still == looksToHang:
			sh.retire(fmt.Errorf("the kernels hung: no handler returned for %s; if one needs longer, raise --watchdog", limit))
		}
	}
}

func (s *Runner) patience() time.Duration {
	var linger time.Duration
	for i := range s.stage.Graph.Kernels {
		linger = max(linger, s.stage.Graph.Kernels[i].Options.Linger)
	}
	return max(s.opts.Watchdog, looksToHang) + linger
}
