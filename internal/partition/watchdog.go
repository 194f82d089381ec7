package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// The watchdog counts its checks, not time, so a worker that was frozen blames no kernel.
const (
	checksToHang = 10
	checksToStop = 2 // for kernels that were told to stop
)

var errHung = errors.New("a handler has not returned, and on the go backend it cannot be interrupted; on native or cuda its message would be set aside")

// watchEgress runs the egress, stops kernels that hang, and gives up on those that ignore a stop.
// Kernels that hold no record are idle, however long that lasts.
func (r *Runner) watchEgress(ctx context.Context, run *executorRun, stopping <-chan struct{}) error {
	ended, timeout := make(chan error, 1), r.handlerTimeout()
	go func() { ended <- run.egress.Run(ctx) }()
	check := time.NewTicker(timeout / checksToHang)
	defer check.Stop()
	var last [2]uint64
	for stalled := 0; ; {
		select {
		case err := <-ended:
			return err
		case <-stopping:
			stopping, stalled = nil, 0
			continue
		case <-check.C:
		}
		origin, waiting := run.egress.Waiting()
		inFlight, progress := run.table.Flushed.Load()-origin, [2]uint64{uint64(origin), run.executor.Progress()}
		if stalled++; !waiting || inFlight == 0 || progress != last {
			stalled, last = 0, progress
		}
		switch {
		case stopping == nil && stalled >= checksToStop && run.egress.Detach(origin):
			return fmt.Errorf("%w: %w", cmp.Or(context.Cause(ctx), context.Cause(run.stopped)), errHung)
		case stalled == checksToHang/2:
			r.opts.Log.Warn("the kernels hold records and have finished none; a handler may be in an endless loop",
				"for", (timeout / 2).String(), "in_flight", inFlight)
		case stalled == checksToHang:
			run.stop(fmt.Errorf("the kernels hung: no handler returned for %s; if one needs longer, raise --watchdog", timeout))
		}
	}
}

// handlerTimeout allows for a kernel that lingers to fill its batch.
func (r *Runner) handlerTimeout() time.Duration {
	var linger time.Duration
	kernels := r.code.Load().Stage.Graph.Kernels
	for i := range kernels {
		linger = max(linger, kernels[i].Options.Linger)
	}
	return max(r.opts.Watchdog, checksToHang) + linger
}
