package core

import (
	"context"
	"crypto/rand"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// messagesPerFrame is how many messages go before the next frame, while both wait.
const messagesPerFrame = 256

// source merges a partition's subscriptions, its users' streams, and the frames from other stages.
type source struct {
	*common
	subs    *subscriptions
	streams *streams
	links   *links // its connections to other stages; nil if it has none

	handover handover

	// What the recovery has loaded for Open.
	saved      backlog
	afterCrash bool

	run       context.Context // set by Open
	partition transport.Controls
	stopped   chan struct{} // closed once no more messages will arrive

	postponed atomic.Bool // a drain handles only frames, and leaves the messages to the next owner
	closing   bool        // the ingress has ended, so Next gives what a cutoff has left

	// Only the ingress uses these.
	sawStop    bool // Await has returned for stopped, and need not again
	timer      *time.Timer
	frame      causal.Frame
	frames     frameQueue
	sinceFrame int       // messages given since frames had a turn
	lastAt     ring.Time // the arrival of the last of those
	turn       int
}

// receives reports whether any link ends here.
func (s *source) receives() bool { return len(s.Stage.LinksIn) > 0 }

func (s *source) Open(ctx context.Context, partition transport.Controls) error {
	s.run, s.partition = ctx, partition
	partition.AbortOnClose(ctx, s.Bus)
	err := s.streams.findStarts(ctx)
	if err == nil {
		err = s.subscribe(ctx)
	}
	if err == nil && s.links != nil {
		err = s.links.open(ctx, partition.Abort)
	}
	if err != nil {
		s.subs.unsubscribe()
		s.dropped.Add(s.takeBacklog().size()) // as from a hand-over
		return err
	}
	s.prependBacklog(s.saved)
	s.saved = backlog{}
	s.streams.start(func() {
		if partition.Ready(); s.Standby != nil {
			s.Standby.started(partitionID{s.Stage.Name, s.Index})
		}
	})
	context.AfterFunc(s.streams.life, s.endAfterStreamFailure)
	return nil
}

// subscribe goes on with the subscriptions of a hand-over, or makes new ones.
func (s *source) subscribe(ctx context.Context) error {
	group := "ringbus-" + rand.Text()[:12] // even with no successor: it lets the connection change servers with no loss
	if s.Standby == nil {
		return s.subs.open(ctx, group)
	}
	if joined, frames, alone := s.Standby.take(partitionID{s.Stage.Name, s.Index}, s.Previous); joined != nil {
		s.subs.adopt(joined)
		if s.prependBacklog(backlog{frames: frames}); alone {
			if !s.afterCrash { // so the saved one is a copy of what the owner has sent
				s.saved = backlog{}
			}
			return nil
		}
		s.Log.Warn("the previous owner did not finish its hand-over, so some input may be lost", "from", s.Previous)
		s.subs.drain(ctx)
		s.subs.queueArrivals()
	}
	return s.subs.open(ctx, group)
}

// endAfterStreamFailure ends the run if a stream cannot be read on. What came before still gets its results,
// unless reference data is missing.
func (s *source) endAfterStreamFailure() {
	switch err := s.streams.err(); {
	case err == nil:
	case s.loading():
		s.partition.Abort(err)
	default:
		ctx, cancel := context.WithTimeout(s.run, s.Plan.Lease)
		defer cancel()
		_ = s.partition.Drain(ctx) // it is the run's error
	}
}

// loading reports that nothing but reference data may be handled yet.
func (s *source) loading() bool {
	return s.streams.unloaded.Load() > 0 && !lifecycle.Reached(s.stopped)
}

func (s *source) Next(d *transport.Delivery, _ *transport.Demand) bool {
	if s.subs.queueArrivals(); s.cutoff.reached() && !s.closing {
		return false
	}
	if s.frames.holds() && s.nextFrame(d) {
		return true
	}
	if s.sinceFrame >= messagesPerFrame && s.nextFrame(d) {
		d.At = s.lastAt
		return true
	}
	var found bool
	if d.Message, found = s.nextMessage(); !found {
		return s.nextFrame(d)
	}
	d.Kind, s.lastAt = transport.KindMessage, d.At
	s.sinceFrame++
	return true
}

// nextMessage lets reference data, other streams and subscriptions take turns.
func (s *source) nextMessage() (m transport.Message, found bool) {
	if s.postponed.Load() && !s.closing {
		return m, false
	}
	if len(s.streams.inputs) == 0 {
		return s.subs.next()
	}
	if s.loading() {
		if m, found = s.streams.next(&s.streams.reference); found || s.loading() {
			return m, found
		}
	}
	for tried := 0; tried < 3 && !found; tried++ {
		switch s.turn = (s.turn + 1) % 3; s.turn {
		case 0:
			m, found = s.streams.next(&s.streams.reference)
		case 1:
			m, found = s.streams.next(&s.streams.others)
		default:
			m, found = s.subs.next()
		}
	}
	return m, found
}

func (s *source) nextFrame(d *transport.Delivery) (found bool) {
	if s.sinceFrame = 0; !s.receives() || s.loading() && !s.closing {
		return false
	}
	if !s.frames.holds() {
		if s.frames.first, found = s.links.Next(); !found {
			return false
		}
	}
	s.frame = s.frames.next()
	d.Kind, d.Frame, d.More = transport.KindFrame, &s.frame, s.frames.first.More()
	return true
}

// Peek cannot tell what comes next where streams take turns with subscriptions.
func (s *source) Peek() []transport.Message {
	if len(s.streams.inputs) > 0 {
		return nil
	}
	return s.subs.queued()
}

// hasMessage reports that Next has one without receiving from a channel.
func (s *source) hasMessage() bool {
	if s.postponed.Load() {
		return s.frames.holds()
	}
	return s.streams.holds(&s.streams.reference) || !s.loading() && (s.streams.holds(&s.streams.others) || len(s.subs.queued()) > 0 || s.frames.holds())
}

func (s *source) Await(ctx context.Context, demand *transport.Demand, wake <-chan struct{}) {
	tickDue := demand.Clock
	if s.cutoff.reached() {
		s.awaitStopped(ctx, wake)
		return
	}
	others, stopped := s.streams.others.batches, s.stopped // a nil channel is left out of the select
	if s.loading() {
		others = nil
	}
	if s.hasMessage() {
		return
	}
	if s.sawStop {
		stopped = nil
	}
	var tick <-chan time.Time
	if tickDue != transport.Never {
		s.timer.Reset(time.Duration(tickDue - s.Now()))
		tick = s.timer.C
	}
	var frames <-chan struct{}
	if s.receives() {
		frames = s.links.Readable()
	}
	select {
	case m := <-s.subs.arrivals:
		s.subs.enqueueAll(m)
	case b := <-s.streams.reference.batches:
		s.streams.accept(&s.streams.reference, b)
	case b := <-others:
		s.streams.accept(&s.streams.others, b)
	case <-stopped:
		s.sawStop = true
	case <-s.cutoff.before.Done():
	case <-frames:
	case <-tick:
	case <-wake:
	case <-ctx.Done():
	}
}

func (s *source) awaitStopped(ctx context.Context, wake <-chan struct{}) {
	select {
	case <-s.stopped:
	case <-wake:
	case <-ctx.Done():
	}
}

func (s *source) Buffer(ctx context.Context, wake <-chan struct{}) {
	s.subs.publishLength()
	select {
	case m := <-s.subs.arrivals:
		s.subs.enqueueAll(m)
	case <-wake:
	case <-ctx.Done():
	}
}

// Now fires no tick once input that has arrived may be left to the next owner, where it belongs before that tick.
func (s *source) Now() ring.Time {
	if s.joined.Load() || s.cutoff.reached() {
		return 0
	}
	return ring.Time(s.clock.Physical())
}

// CatchUp follows the input from the server to the ingress, and the results back.
func (s *source) CatchUp(ctx context.Context) error {
	steps := []func(context.Context) error{s.Bus.Flush, s.streams.catchUp, s.partition.Barrier, s.Bus.Flush}
	if s.links != nil {
		steps = slices.Insert(steps, 2, s.frames.catchUp, s.links.catchUp)
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (*source) Wanted(ring.Time) ring.Time      { return transport.Never }
func (*source) Announce(transport.Announcement) {}
func (*sink) Advance(ring.Time)                 {}
