package partition

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/partition/ingress"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// ErrPaused is why a partition refuses what it could do only by reading on.
var ErrPaused = errors.New("the stage is paused; resume it first")

// Barrier returns once the partition has handled all that the server had for it at the call,
// and the server has the results. Its input need not pause.
func (r *Runner) Barrier(ctx context.Context) error {
	if r.Paused() {
		return ErrPaused
	}
	select {
	case <-r.opened:
	case <-r.life.Done():
	case <-ctx.Done():
	}
	if !lifecycle.Reached(r.opened) {
		return cmp.Or(context.Cause(ctx), ingress.ErrEnded)
	}
	return r.source.CatchUp(ctx)
}

// Quiesce returns once some running partitions have handled all that the server had for them and the ticks
// that are due, with all that this causes among them, and the server has the results.
// It needs their inputs to pause at some point, and it skips a partition that has ended.
func Quiesce(ctx context.Context, runners ...*Runner) error {
	runners = slices.SortedFunc(slices.Values(runners), func(a, b *Runner) int { return cmp.Compare(a.opts.Stage.Number, b.opts.Stage.Number) })
	hops, quietPasses := 0, 1
	for _, r := range runners {
		if hops = max(hops, r.maxHops()); r.opts.Stage.Timing.Announces {
			quietPasses = 2 // a partition may hear an announcement only after its own turn
		}
	}
	pass := func(r *Runner, ctx context.Context) error { return r.barrierAndRelease(ctx, runners) }
	// Each pass takes everything through to the end, or back by one more hop of feedback.
	for passes, quiet := (1+hops)*quietPasses, 0; passes > 0 && quiet < quietPasses; passes-- {
		before, unreadBefore := activity(runners)
		// The flushes come first, to bring the server what is on its way: the stages' greetings, and feedback.
		for _, step := range []func(*Runner, context.Context) error{(*Runner).flush, pass} {
			for _, r := range runners {
				if err := step(r, ctx); err != nil && !lifecycle.Reached(r.life.Done()) {
					return err
				}
			}
		}
		after, unread := activity(runners)
		if quiet++; after != before {
			quiet = 0
		}
		if unread != unreadBefore { // a source was paused, and may go on now that the others have caught up
			passes = max(passes, quietPasses+1)
		}
	}
	return nil
}

func (r *Runner) flush(ctx context.Context) error { return r.sink.Flush(ctx) }

func (r *Runner) barrierAndFlush(ctx context.Context) error {
	if err := r.Barrier(ctx); err != nil {
		return err
	}
	return r.sink.FlushFrames(ctx)
}

// barrierAndRelease is barrierAndFlush that also waits for the records that a stage holds to sort them by arrival.
// The stage has asked its senders for the watermarks that release them, so it waits only while those are among the runners.
func (r *Runner) barrierAndRelease(ctx context.Context, runners []*Runner) error {
	stage := r.opts.Stage
	if err := r.barrierAndFlush(ctx); err != nil || !stage.Timing.Sorts() || stage.Timing.Event {
		return err
	}
	began := ring.Time(time.Now().UnixNano())
	if err := jsapi.Poll(ctx, time.Millisecond, func() bool {
		t := r.stats.Observe().Time
		released := t.HeldRecords == 0 || t.Now > began // input that never pauses always leaves some held
		return released || !r.reading() || !sendersRead(stage, runners)
	}); err != nil {
		return err
	}
	return r.barrierAndFlush(ctx)
}

func (r *Runner) reading() bool { return !r.Paused() && !lifecycle.Reached(r.life.Done()) }

// sendersRead reports that each partition for which a stage's time waits, directly or through others, is a runner that is reading.
func sendersRead(stage *plan.Stage, runners []*Runner) bool {
	for _, link := range stage.LinksIn {
		if !link.Sorted {
			continue
		}
		missing := link.From.Partitions
		for _, r := range runners {
			if r.opts.Stage.Number == link.From.Number && r.reading() {
				missing--
			}
		}
		if missing > 0 || !sendersRead(link.From, runners) {
			return false
		}
	}
	return true
}

// maxHops returns the highest hop limit of the feedback that starts here.
func (r *Runner) maxHops() (hops int) {
	for _, link := range r.opts.Stage.LinksOut {
		hops = max(hops, link.MaxHops)
	}
	for _, out := range r.opts.Stage.Outputs {
		hops = max(hops, out.MaxHops)
	}
	return hops
}

// activity returns a number that grows with each thing that some partitions take in or publish,
// and one that grows whenever a barrier leaves input behind a pause.
func activity(runners []*Runner) (count, unread uint64) {
	for _, r := range runners {
		c, source := r.stats.Counters(), r.source.Stats()
		count, unread = count+c.In+c.Out+c.Received+source.Frames, unread+source.Unread
	}
	return count, unread
}
