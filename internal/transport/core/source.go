package core

import (
	"context"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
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

	run       context.Context // set by Open
	partition transport.Controls
	stopped   chan struct{} // closed once no more messages will arrive

	// Only the ingress uses these.
	sawStop    bool // Await has returned for stopped, and need not again
	timer      *time.Timer
	frame      causal.Frame
	unread     []causal.Frame // what the links held when they were closed
	sinceFrame int            // messages given since frames had a turn
	lastAt     ring.Time      // the arrival of the last of those
	turn       int
}

// receives reports whether any link ends here.
func (s *source) receives() bool { return len(s.Stage.LinksIn) > 0 }

func (s *source) Open(ctx context.Context, partition transport.Controls) error {
	s.run, s.partition = ctx, partition
	partition.AbortOnClose(ctx, s.Bus)
	err := s.streams.findStarts(ctx)
	if err == nil {
		err = s.subs.open(ctx)
	}
	if err == nil && s.links != nil {
		err = s.links.open(ctx, partition.Abort)
	}
	if err != nil {
		s.subs.unsubscribe()
		return err
	}
	s.streams.start(partition.Ready)
	context.AfterFunc(s.streams.life, s.endAfterStreamFailure)
	return nil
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

func (s *source) Next(d *transport.Delivery, _, _ ring.Time) bool {
	s.subs.queueArrivals()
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
	switch s.sinceFrame = 0; {
	case len(s.unread) > 0:
		s.frame, s.unread, found = s.unread[0], s.unread[1:], true
	case s.receives() && !s.loading():
		s.frame, found = s.links.Next()
	}
	if found {
		d.Kind, d.Frame = transport.KindFrame, &s.frame
	}
	return found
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
	return len(s.streams.reference.open.messages) > 0 || !s.loading() && (len(s.streams.others.open.messages) > 0 || len(s.subs.queued()) > 0)
}

func (s *source) Await(ctx context.Context, tickDue ring.Time, wake <-chan struct{}) {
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
	if tickDue != transport.TickNever {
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
	case <-frames:
	case <-tick:
	case <-wake:
	case <-ctx.Done():
	}
}

func (s *source) Buffer(ctx context.Context, wake <-chan struct{}) {
	select {
	case m := <-s.subs.arrivals:
		s.subs.enqueueAll(m)
	case <-wake:
	case <-ctx.Done():
	}
}

func (s *source) Now() ring.Time { return ring.Time(s.clock.Physical()) }

// CatchUp follows the input from the server to the ingress, and the results back.
func (s *source) CatchUp(ctx context.Context) error {
	steps := []func(context.Context) error{s.Bus.Flush, s.streams.catchUp, s.partition.Barrier, s.Bus.Flush}
	if s.links != nil {
		steps = slices.Insert(steps, 2, s.links.catchUp)
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// streamDrainTime is how long a drain goes on reading what the streams held when it began.
const streamDrainTime = 2 * time.Second

func (s *source) Stop(ctx context.Context) {
	// Reference data loads first, since what is queued must not be handled without it.
	if poll(ctx, func() bool { return !s.loading() }) == nil {
		limited, cancel := context.WithTimeout(ctx, streamDrainTime)
		if s.streams.catchUp(limited) != nil && ctx.Err() == nil {
			s.Log.Warn("stopping before the end of a stream; a pipeline that is not durable does not go on from there", "unread", s.streams.lag())
		}
		cancel()
	}
	s.streams.stop()
	s.subs.drain(s.run) // even if the ingress has stopped, so that what is on its way becomes dead letters
	close(s.stopped)
	if !s.receives() {
		return
	}
	// Senders now keep the rest for this partition's successor. That would strand
	// feedback within the stage, so it first gets some time to run out.
	if slices.ContainsFunc(s.Stage.LinksIn, func(link *plan.Link) bool { return link.From == s.Stage }) {
		limited, cancel := context.WithTimeout(ctx, s.Plan.Lease)
		defer cancel()
		_ = s.partition.Quiesce(limited) // what is left becomes dead letters
	}
	s.links.Stop()
}

func (s *source) Ended() bool {
	return lifecycle.Reached(s.stopped) && len(s.subs.arrivals) == 0 && !s.hasMessage() && (!s.receives() || s.links.Ended())
}

func (s *source) Stats() transport.Stats {
	stats := transport.Stats{Queued: s.subs.length.Load(), Lag: s.streams.lag(), Dropped: s.dropped.Load()}
	if l := s.links; l != nil {
		stats.Frames, stats.MergeWait, stats.Events = l.frames.Load(), l.Waited(), l.events.counts()
	}
	return stats
}
