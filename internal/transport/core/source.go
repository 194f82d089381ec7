package core

import (
	"context"
	"crypto/rand"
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

	handover  handover
	announcer *announcer // nil unless the stage announces
	uptime    uptime     // only if it sorts
	sorts     bool

	// What the recovery has loaded for Open.
	saved      backlog
	afterCrash bool

	run       context.Context // set by Open
	partition transport.Controls
	stopped   chan struct{} // closed once no more messages will arrive
	mayRead   chan struct{} // see awaitCredit

	postponed  atomic.Bool   // a drain handles only frames, and leaves the messages to the next owner
	unread     atomic.Uint64 // for Stats
	suspending bool          // set by Stop, for the recovery
	closing    bool          // the ingress has ended, so Next gives what a cutoff has left

	// Only the ingress uses these.
	sawStop    bool // Await has returned for stopped, and need not again
	timer      *time.Timer
	frame      causal.Frame
	frames     frameQueue
	sinceFrame int       // messages given since frames had a turn
	lastAt     ring.Time // the arrival of the last of those
	turn       int
	started    ring.Time // the At of the last KindStart
	heard      transport.Announcement
}

// receives reports whether any link ends here.
func (s *source) receives() bool { return len(s.Stage.LinksIn) > 0 }

func (s *source) Open(ctx context.Context, partition transport.Controls) error {
	s.run, s.partition, s.streams.restart = ctx, partition, partition.Restart
	partition.AbortOnClose(ctx, s.Bus)
	err := s.streams.findStarts(ctx)
	if err == nil {
		err = s.subscribe(ctx)
	}
	if err == nil {
		err = s.subs.hearAnnouncements(ctx)
	}
	if err == nil {
		err = s.announcer.open(ctx)
	}
	if err == nil && s.links != nil {
		err = s.links.open(ctx, partition.Abort)
	}
	if err != nil {
		s.subs.unsubscribe()
		s.announcer.close()
		s.dropped.Add(s.takeBacklog().size()) // as from a hand-over
		return err
	}
	go s.awaitCredit()
	if s.sorts {
		s.uptime.start(ctx, s.subs.askForAnnouncements)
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
	afresh := func() error {
		if s.BeforeSubscribe != nil {
			s.BeforeSubscribe(ctx)
		}
		return s.subs.open(ctx, group)
	}
	if s.Standby == nil {
		return afresh()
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
	} else if len(s.Predecessors) == 0 {
		return afresh()
	} else if alone, err := s.inherit(ctx, group); alone || err != nil {
		return err
	}
	s.subs.drain(ctx)
	s.subs.queueArrivals()
	s.subs.inherited = nil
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

func (s *source) Next(d *transport.Delivery, demand *transport.Demand) bool {
	if s.subs.queueArrivals(); s.cutoff.reached() && !s.closing {
		return false
	}
	if s.sorts && !s.closing {
		return s.nextSorted(d, demand)
	}
	return s.nextRecords(d, demand)
}

// nextRecords gives a message or a frame.
func (s *source) nextRecords(d *transport.Delivery, demand *transport.Demand) bool {
	if s.frames.holds() && s.nextFrame(d, demand) {
		return true
	}
	if s.sinceFrame >= messagesPerFrame && s.nextFrame(d, demand) {
		d.At = s.lastAt
		return true
	}
	var found bool
	if d.Message, found = s.nextMessage(); !found {
		return s.nextFrame(d, demand)
	}
	d.Kind, d.Repeated, s.streams.repeated, s.lastAt = transport.KindMessage, s.streams.repeated, false, d.At
	s.sinceFrame++
	return true
}

// nextMessage lets each stream and the subscriptions take turns.
func (s *source) nextMessage() (m transport.Message, found bool) {
	if s.postponed.Load() && !s.closing {
		return m, false
	}
	inputs := s.streams.inputs
	if len(inputs) == 0 {
		return s.subs.next()
	}
	loading := s.loading()
	for tried := 0; tried <= len(inputs) && !found; tried++ {
		switch s.turn = (s.turn + 1) % (len(inputs) + 1); {
		case s.turn == len(inputs) && !loading:
			m, found = s.subs.next()
		case s.turn < len(inputs) && (!loading || inputs[s.turn].isReference()):
			m, found = s.streams.next(inputs[s.turn])
		}
	}
	if !found && loading && !s.loading() {
		return s.nextMessage()
	}
	return m, found
}

func (s *source) nextFrame(d *transport.Delivery, demand *transport.Demand) (found bool) {
	if s.sinceFrame = 0; !s.receives() || s.loading() && !s.closing {
		return false
	}
	if !s.frames.holds() {
		s.demandOfSenders(demand)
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

// hasMessage reports that Next has one, or a part of a frame, without waiting for another goroutine.
func (s *source) hasMessage() bool {
	if s.postponed.Load() {
		return s.frames.holds()
	}
	return s.streams.holdsAny(true) || !s.loading() && (s.streams.holdsAny(false) || len(s.subs.queued()) > 0 || s.frames.holds())
}

func (s *source) Await(ctx context.Context, demand *transport.Demand, wake <-chan struct{}) {
	if s.cutoff.reached() {
		s.awaitStopped(ctx, wake)
		return
	}
	s.streams.noteDemand(demand)
	s.demandOfSenders(demand)
	wasLoading := s.loading()
	if s.hasMessage() || wasLoading != s.loading() || s.sorts && s.hasTimeDelivery() {
		return
	}
	var stopped, frames, wanted <-chan struct{} // a nil channel is left out of the select
	if !s.sawStop {
		stopped = s.stopped
	}
	var tick <-chan time.Time
	if demand.Clock != transport.Never {
		s.timer.Reset(s.timeUntil(demand.Clock))
		tick = s.timer.C
	}
	if s.receives() {
		frames = s.links.Readable()
	}
	if s.Stage.Timing.Sends {
		wanted = s.links.WantedChanged()
	}
	select {
	case m := <-s.subs.arrivals:
		s.subs.enqueueAll(m)
	case <-s.streams.ready:
	case <-stopped:
		s.sawStop = true
	case <-s.cutoff.before.Done():
	case <-frames:
	case <-wanted:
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
