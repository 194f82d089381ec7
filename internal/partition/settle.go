package partition

import (
	"cmp"
	"context"
	"slices"
	"time"
)

const settlePoll = time.Millisecond // for frames that wait in the merge or for credit, as few do

// Quiesce returns once some running stages have handled all that the server had for them and the ticks
// that are due, with all that this causes among them, and the server has the results.
// It needs their inputs to pause at some point, and it skips a stage that has ended.
func Quiesce(ctx context.Context, stages ...*Runner) error {
	stages = slices.SortedFunc(slices.Values(stages), func(a, b *Runner) int { return cmp.Compare(a.stage.Number, b.stage.Number) })
	hops := 0
	for _, s := range stages {
		hops = max(hops, s.mostHops())
	}
	// Each pass takes everything through to the end, or back by one more hop of feedback.
	for range 1 + hops {
		before := moved(stages)
		// The first round brings the server what is on its way: greetings, and feedback.
		for _, step := range []func(*Runner, context.Context) error{(*Runner).flush, (*Runner).settle} {
			for _, s := range stages {
				if err := step(s, ctx); err != nil && !isClosed(s.done) {
					return err
				}
			}
		}
		if moved(stages) == before {
			break
		}
	}
	return nil
}

// mostHops returns the highest hop limit of the feedback that starts here.
func (s *Runner) mostHops() (hops int) {
	for _, link := range s.stage.LinksOut {
		hops = max(hops, link.MaxHops)
	}
	for _, out := range s.stage.Outputs {
		hops = max(hops, out.MaxHops)
	}
	return hops
}

// moved grows after each thing that some stages have taken in or published.
func moved(stages []*Runner) (count uint64) {
	for _, s := range stages {
		c := s.Counters()
		if count += c.In + c.Out + c.Received; s.links != nil {
			count += s.links.frames.Load()
		}
	}
	return count
}

func (s *Runner) flush(ctx context.Context) error { return s.bus.Flush(ctx) }

// Barrier returns once the partition has handled all that the server had for it at the call,
// and the server has the results. Its input need not pause.
func (s *Runner) Barrier(ctx context.Context) error {
	switch {
	case s.Paused():
		return ErrPaused
	case s.opts.Journal != nil:
		return s.opts.Journal.CatchUp(ctx)
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	if err := s.catchUp(ctx); err != nil {
		return err
	}
	if s.links != nil {
		if err := s.meet(ctx, s.links.barriers); err != nil {
			return err
		}
		if err := s.awaitFrames(ctx, s.links.Mark()); err != nil {
			return err
		}
	}
	if err := s.meet(ctx, s.desk.barriers); err != nil {
		return err
	}
	return s.flush(ctx)
}

// settle follows one partition's records from the server and back to it, or on to the next stage.
func (s *Runner) settle(ctx context.Context) error {
	if err := s.Barrier(ctx); err != nil || s.links == nil {
		return err
	}
	if err := s.awaitFrames(ctx, func() bool { _, unsent := s.links.Queued(); return unsent == 0 }); err != nil {
		return err
	}
	return s.flush(ctx)
}

// meet hands a goroutine a barrier, and waits until it has closed that, or Run has returned.
func (s *Runner) meet(ctx context.Context, barriers chan<- chan struct{}) error {
	barrier := make(chan struct{})
	for {
		select {
		case barriers <- barrier:
			barriers = nil
			s.desk.call()
		case <-barrier:
			return nil
		case <-s.done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (s *Runner) awaitFrames(ctx context.Context, gone func() bool) error {
	for !gone() {
		select {
		case <-time.After(settlePoll):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
