package core

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

const (
	// streamDrainTime is how long a drain goes on reading what the streams held when it began.
	streamDrainTime = 2 * time.Second
	// backlogTime is how long an owner goes on with its backlog once a successor has joined, whose own input waits meanwhile.
	backlogTime = 3 * time.Second
)

// cutoff is a moment in a drain at which it stops doing something, so that the state can be saved in the time that is left.
type cutoff struct {
	passed atomic.Bool
	before context.Context // ends once passed is set
	end    func()
}

func (c *cutoff) reached() bool { return c.passed.Load() }

func (c *cutoff) pass() {
	c.passed.Store(true)
	c.end()
}

// scheduleCutoff keeps the second half of a drain for the records in flight, the state and the backlog.
// A short drain keeps as little as a quarter, since it reads its streams and begins a hand-over first.
func (c *common) scheduleCutoff(drain context.Context) {
	passBoth := func() { c.cutoff.pass(); c.waitCutoff.pass() }
	if c.KeepsPause() {
		c.cutoff.passed.Store(true) // before the pause ends; Stop then passes it in full, or takes it back
	}
	deadline, limited := drain.Deadline()
	if end := c.drainEnd.Load(); limited && (end == nil || deadline.Before(*end)) {
		c.drainEnd.Store(&deadline)
	}
	if c.Discards() {
		passBoth()
	} else if limited {
		left := time.Until(deadline)
		timer := time.AfterFunc(max(left/2, min(left/4*3, 2*streamDrainTime)), func() {
			if c.Saved != nil || c.joined.Load() { // or else it has nothing to keep the time for
				passBoth()
			}
		})
		context.AfterFunc(drain, func() { timer.Stop() })
	}
}

func (s *source) Stop(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.cutoff.before, cancel)()

	s.suspending = s.Suspends() && !s.Discards()
	paused := s.KeepsPause() || s.suspending && s.loading()
	if (paused || s.postponed.Load()) && s.Saved != nil {
		s.streams.postponed.Store(true)
		s.streams.stop()
	} else {
		s.stopStreams(ctx)
	}
	if s.suspending {
		s.joined.Store(true)
		s.subs.holding.Store(true)
	} else if (subscribes(s.Stage) || s.receives()) && s.Standby != nil && s.Standby.Leaving() && ctx.Err() == nil {
		s.handover.begin(ctx, s.subs)
	}
	switch {
	case paused && (s.Saved != nil || s.joined.Load()):
		s.cutoff.pass()
	case paused:
		s.cutoff.passed.Store(s.cutoff.before.Err() != nil)
	case s.joined.Load() && !feedsItself(s.Stage):
		time.AfterFunc(backlogTime, s.cutoff.pass)
	}
	if s.Stage.Timing.Sends {
		go s.endPauses() // only now, since a cutoff would prevent the hand-over
	}
	if !s.suspending {
		s.subs.drain(s.run) // even if the ingress has stopped, so that what is on its way becomes dead letters
	}
	close(s.stopped)
	if s.receives() {
		s.stopLinks(ctx)
	}
}

func subscribes(st *plan.Stage) bool {
	return slices.ContainsFunc(st.Inputs, func(in plan.Input) bool { return in.Stream == "" })
}

func feedsItself(st *plan.Stage) bool {
	return slices.ContainsFunc(st.LinksIn, func(link *plan.Link) bool { return link.From == st })
}

func (s *source) stopStreams(ctx context.Context) {
	defer s.streams.stop()
	// Reference data loads first, since what is queued must not be handled without it.
	if poll(ctx, func() bool { return !s.loading() }) != nil {
		return
	}
	limited, cancel := context.WithTimeout(ctx, streamDrainTime)
	defer cancel()
	ends, err := s.streams.ends(limited)
	if err == nil { // behind a pause, the rest can wait for the next owner
		keeps := s.Saved != nil
		err = poll(limited, func() bool { return s.streams.reached(ends, keeps) || keeps && s.pausedByReceiver() })
	}
	switch {
	case err == nil && s.streams.reached(ends, false) || ctx.Err() != nil:
	case s.Saved != nil:
		s.streams.postponed.Store(true)
	default:
		unread, known := s.streams.lag()
		s.Log.Warn("stopping before the end of a stream, and the position in it cannot be saved", "unread", unread, "unread_is_known", known)
	}
}

// stopLinks has the senders keep the rest for this partition's next owner. That would strand
// feedback within the stage, so it first gets some time to run out.
func (s *source) stopLinks(ctx context.Context) {
	if feedsItself(s.Stage) {
		quiesce := func(limit time.Duration) error {
			limited, cancel := context.WithTimeout(ctx, limit)
			defer cancel()
			return s.partition.Quiesce(limited)
		}
		if (s.Saved != nil || s.joined.Load()) && quiesce(backlogTime) != nil { // messages can wait for the next owner, and cause no more feedback
			s.postponed.Store(true)
		}
		_ = quiesce(s.Plan.Lease) // what is left becomes dead letters
	}
	s.links.Stop()
}

func (s *source) Ended() bool {
	return lifecycle.Reached(s.stopped) && (s.cutoff.reached() || len(s.subs.arrivals) == 0 && !s.hasMessage() && (!s.receives() || s.links.Ended()))
}
