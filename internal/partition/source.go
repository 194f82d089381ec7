package partition

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// source gives a partition's messages, of all inputs, in one order. The ingress waits nowhere but in await and hold.
type source interface {
	// open returns once messages are sure to arrive.
	open(ctx context.Context) error
	// next returns the next message, if one waits.
	next() (d delivery, ok bool)
	// await returns when next may have a message, the source has ended or an alarm goes off.
	await(ctx context.Context, wake alarms)
	// hold passes the time in which the ingress has no room. It returns at the signal, or sooner.
	hold(ctx context.Context, freed <-chan struct{})
	// stop asks for no more messages. Once it has returned, ended is true.
	stop(ctx context.Context)
	// ended reports that nothing will arrive beyond what next can give now.
	ended() bool
}

// alarms are the ingress's other reasons to wake. Any may be nil.
type alarms struct {
	tick          <-chan time.Time
	frames, poked <-chan struct{}
}

// delivery is a message as it reached the pipeline.
type delivery struct {
	msg   *nats.Msg
	input int // an index into Stage.Inputs
	at    ring.Time
	seq   uint64 // only a journal's entry has one, and it has no input yet
}

// arrivalSlots is how many messages the client can hand over while the ingress is not on a core,
// or while its executor is being replaced. Fewer would spare the garbage collector, but drop sooner.
const arrivalSlots = 1 << 18

// coreSource reads core NATS subscriptions.
//
// One channel for all of them is what keeps their order, but it cannot bound bytes.
// So the ingress empties it into a queue that can, before each message and whenever
// it waits. That needs no lock and no goroutine in between.
type coreSource struct {
	bus      *bus.Conn
	share    share
	clock    *hlc.Clock
	limits   limits
	counters *counters
	warning  throttle

	subs     []*nats.Subscription // one for each input
	arrivals chan *nats.Msg
	missed   []int         // by subscription, the messages known to have found arrivals full
	stopped  chan struct{} // closed once nothing more will enter arrivals
	sawStop  bool          // await has returned for that, and need not again

	queue []delivery // those from head on wait
	head  int
	bytes int
}

func newCoreSource(opts Options, c *counters) *coreSource {
	return &coreSource{
		bus: opts.Bus, share: share{opts.Stage, opts.Index}, clock: opts.clock, limits: opts.limits, counters: c,
		warning:  throttle{log: opts.Log},
		arrivals: make(chan *nats.Msg, arrivalSlots*min(len(opts.Stage.Inputs), 1)),
		missed:   make([]int, len(opts.Stage.Inputs)),
		stopped:  make(chan struct{}),
	}
}

func (s *coreSource) open(ctx context.Context) error {
	for _, in := range s.share.stage.Inputs {
		sub, err := s.bus.Subscribe(ctx, in.Filter(s.share.index), s.arrivals)
		if err != nil {
			s.unsubscribe()
			return err
		}
		s.subs = append(s.subs, sub)
	}
	return nil
}

func (s *coreSource) next() (delivery, bool) {
	if len(s.arrivals) > 0 {
		s.gather(nil)
	}
	if s.head == len(s.queue) {
		return delivery{}, false
	}
	d := s.queue[s.head]
	s.queue[s.head].msg = nil
	s.head++
	s.bytes -= d.msg.Size()
	if s.head > len(s.queue)/2 { // moves no more than were taken since the last time
		s.queue, s.head = slices.Delete(s.queue, 0, s.head), 0
		s.counters.queued.Store(int64(len(s.queue)))
	}
	return d, true
}

func (s *coreSource) await(ctx context.Context, wake alarms) {
	if s.head < len(s.queue) {
		return
	}
	stopped := s.stopped
	if s.sawStop {
		stopped = nil
	}
	select {
	case m := <-s.arrivals:
		s.gather(m)
	case <-stopped:
		s.sawStop = true
	case <-wake.tick:
	case <-wake.frames:
	case <-wake.poked:
	case <-ctx.Done():
	}
}

func (s *coreSource) hold(ctx context.Context, freed <-chan struct{}) {
	select {
	case m := <-s.arrivals:
		s.gather(m)
	case <-freed:
	case <-ctx.Done():
	}
}

// gather queues first, unless it is nil, and then the arrivals.
func (s *coreSource) gather(first *nats.Msg) {
	now, waiting, dropped := ring.Time(s.clock.Physical()), len(s.arrivals), 0
	if first != nil && !s.enqueue(first, now) {
		dropped++
	}
	for range waiting {
		if !s.enqueue(<-s.arrivals, now) {
			dropped++
		}
	}
	s.counters.queued.Store(int64(len(s.queue) - s.head))
	if waiting >= arrivalSlots/2 { // true of this call or the next if the channel was ever full
		dropped += s.newlyMissed()
	}
	if dropped > 0 {
		total := s.counters.dropped.Add(uint64(dropped))
		s.warning.warn("dropping messages that arrive faster than they are handled", slog.Uint64("total", total))
	}
}

// enqueue returns false for a message that it drops. One that is another partition's takes no room and is not missed.
func (s *coreSource) enqueue(m *nats.Msg, now ring.Time) bool {
	input := slices.Index(s.subs, m.Sub)
	if !s.share.takes(&s.share.stage.Inputs[input], m.Subject) {
		return true
	}
	size := m.Size()
	if len(s.queue)-s.head >= s.limits.queuedMessages || s.bytes+size > s.limits.queuedBytes {
		return false
	}
	s.bytes += size
	s.queue = append(s.queue, delivery{msg: m, input: input, at: now})
	return true
}

func (s *coreSource) newlyMissed() (count int) {
	for i, sub := range s.subs {
		if total, err := sub.Dropped(); err == nil {
			count += total - s.missed[i]
			s.missed[i] = total
		}
	}
	return count
}

// stop relies on the server's order: it answers a flush after all that it had for the subscriptions.
// Where a step fails, the connection is gone and has nothing more to give.
func (s *coreSource) stop(ctx context.Context) {
	defer close(s.stopped)
	defer s.unsubscribe()
	if ctx.Err() != nil {
		return
	}
	for _, sub := range s.subs {
		_ = sub.Drain() // unlike Unsubscribe, it still takes what is on its way
	}
	_ = s.bus.Flush(ctx)
}

func (s *coreSource) unsubscribe() {
	for _, sub := range s.subs {
		_ = sub.Unsubscribe() // fails only if it has ended already
	}
}

func (s *coreSource) ended() bool { return isClosed(s.stopped) }
