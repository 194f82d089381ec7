package core

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// arrivalSlots is how many messages the client can hand over while the ingress is not on a core,
// or while its executor is being replaced. Fewer would spare the garbage collector, but drop sooner.
const arrivalSlots = 1 << 18

// subscriptions reads the inputs that are core NATS subjects.
//
// One channel for all of them is what keeps their order, but it cannot bound bytes.
// So the ingress empties it into a queue that can, before each message and whenever
// it waits. That needs no lock and no goroutine in between.
type subscriptions struct {
	*common
	warnings jsapi.Throttle

	group     string               // begins the name of each input's queue group
	inherited map[string]string    // by topic, the names of those that came from another version instead
	mu        sync.Mutex           // lets other goroutines read subs and arrivals, and guards missed
	subs      []*nats.Subscription // by input; nil for a stream, and a nil one refuses every call
	arrivals  chan *nats.Msg
	missed    []int // by input, the messages known to have found arrivals full

	queue []transport.Message // those from head on wait
	head  int
	bytes int

	// In a hand-over, the owner holds back what comes once the successor has joined, and the successor records its order.
	holding atomic.Bool
	held    []transport.Message
	overlap *overlapOrder

	announcements announcementQueue

	length atomic.Uint64 // about how many wait, for other goroutines
}

func newSubscriptions(c *common) *subscriptions {
	inputs := len(c.Stage.Inputs)
	return &subscriptions{
		common: c, warnings: jsapi.Throttle{Log: c.Log},
		subs: make([]*nats.Subscription, inputs), arrivals: make(chan *nats.Msg, arrivalSlots*min(inputs, 1)), missed: make([]int, inputs),
	}
}

// open subscribes. Each input has a queue group of its own, since two inputs may match one message.
// Groups are named by topic, since workers of one version may list their topics in different orders.
func (s *subscriptions) open(ctx context.Context, group string) (err error) {
	s.group = group
	for i, in := range s.Stage.Inputs {
		if in.Stream != "" || err != nil {
			continue
		}
		var sub *nats.Subscription
		sub, err = s.Bus.QueueSubscribe(ctx, in.Filter(s.Index), s.queueOf(in.Topic), s.arrivals)
		s.mu.Lock()
		s.subs[i], s.missed[i] = sub, 0
		s.mu.Unlock()
	}
	return err
}

// adopt takes the place of subscriptions that a [Standby] made, with all that they have queued.
func (s *subscriptions) adopt(from *subscriptions) {
	s.mu.Lock()
	s.group, s.subs, s.arrivals, s.missed = from.group, from.subs, from.arrivals, from.missed
	s.inherited = from.inherited
	s.mu.Unlock()
	s.prepend(from.queued())
	s.dropped.Add(from.dropped.Load())
}

// prepend puts messages ahead of the queue. They were within the bounds of another, so none is dropped.
func (s *subscriptions) prepend(messages []transport.Message) {
	for _, m := range messages {
		s.bytes += m.Msg.Size()
	}
	s.queue, s.head = slices.Concat(messages, s.queued()), 0
	s.length.Store(uint64(len(s.queue)))
}

// release ends the holding back, and queues all that has arrived.
func (s *subscriptions) release() {
	s.holding.Store(false)
	s.queue, s.held = append(s.queue, s.held...), nil
	s.queueArrivals()
}

// takeAll empties the queue.
func (s *subscriptions) takeAll() []transport.Message {
	s.queueArrivals()
	taken := s.queued()
	s.queue, s.head, s.bytes = nil, 0, 0
	s.length.Store(0)
	return taken
}

// keepQueueing stands in for an ingress that has not started.
func (s *subscriptions) keepQueueing() (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case m := <-s.arrivals:
				s.enqueueAll(m)
			case <-stopping:
				return
			}
		}
	}()
	return func() { close(stopping); <-stopped }
}

func (s *subscriptions) queued() []transport.Message { return s.queue[s.head:] }

func (s *subscriptions) next() (transport.Message, bool) {
	if s.head == len(s.queue) {
		return transport.Message{}, false
	}
	m := s.queue[s.head]
	s.queue[s.head].Msg = nil
	s.head++
	s.bytes -= m.Msg.Size()
	if s.head > len(s.queue)/2 { // moves no more than were taken since the last time
		s.queue, s.head = slices.Delete(s.queue, 0, s.head), 0
	}
	if s.head%lengthEvery == 0 {
		s.publishLength()
	}
	return m, true
}

func (s *subscriptions) queueArrivals() {
	if len(s.arrivals) > 0 {
		s.enqueueAll(nil)
	}
}

// enqueueAll queues first, unless it is nil, and then the arrivals.
func (s *subscriptions) enqueueAll(first *nats.Msg) {
	now, waiting, dropped := ring.Time(s.clock.Physical()), len(s.arrivals), 0
	if first != nil && !s.enqueue(first, now) {
		dropped++
	}
	for range waiting {
		if !s.enqueue(<-s.arrivals, now) {
			dropped++
		}
	}
	s.length.Store(uint64(len(s.queued())))
	if waiting >= arrivalSlots/2 { // true of this call or the next if the channel was ever full
		s.countMissed()
	}
	s.drop(dropped)
}

// enqueue returns false for a message that it drops. One that is another partition's takes no room and is not missed.
func (s *subscriptions) enqueue(m *nats.Msg, now ring.Time) bool {
	input := slices.Index(s.subs, m.Sub)
	if input < 0 {
		s.noteCopy(m)
		s.noteAnnouncement(m, now)
		return true
	}
	if !transport.Takes(s.Stage, s.Index, input, m.Subject) {
		return true
	}
	size := m.Size()
	if len(s.queued())+len(s.held) >= s.QueuedMessages || s.bytes+size > s.QueuedBytes {
		return false
	}
	s.bytes += size
	to := &s.queue
	if s.holding.Load() {
		to = &s.held
	}
	*to = append(*to, transport.Message{Msg: m, Input: input, At: now})
	return true
}

// drain relies on the server's order: it answers a flush after all that it had for the subscriptions.
// Where a step fails, the connection is gone and has nothing more to give.
func (s *subscriptions) drain(ctx context.Context) {
	defer s.unsubscribe()
	if ctx.Err() != nil {
		return
	}
	s.countMissed()
	for _, sub := range s.subs {
		_ = sub.Drain() // unlike Unsubscribe, it still takes what is on its way
	}
	_ = s.Bus.Flush(ctx)
}

func (s *subscriptions) unsubscribe() {
	s.countMissed()
	unsubscribe(s.subs)
	unsubscribe(s.announcements.subs)
}

func unsubscribe(subs []*nats.Subscription) {
	for _, sub := range subs {
		_ = sub.Unsubscribe() // fails only if it has ended already
	}
}
