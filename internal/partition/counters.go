package partition

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/transport/causal"
)

// Counters are totals since the start. A message that is refused or dropped whole counts as one record.
type Counters struct {
	In      uint64 // records read from subjects, good or bad; only one partition counts each
	Out     uint64 // records published on subjects
	Dead    uint64 // records that became dead letters
	Dropped uint64 // records turned away unread, lost between stages, or abandoned when a run is cut short

	Received, Sent uint64 // records that came, and left, by links
}

// ChannelEvent is one kind of trouble with the channels to or from one partition.
type ChannelEvent struct {
	Kind causal.Kind
	Peer causal.Address // zero if the sender is no peer of this partition, or unknown
}

type counters struct {
	in, out, dead, dropped, received, sent atomic.Uint64
	gauges

	mu     sync.Mutex
	events map[ChannelEvent]uint64
}

// Counters may be called at any time, from any goroutine.
func (s *Runner) Counters() Counters {
	c := &s.counters
	return Counters{
		Out: c.out.Load(), Sent: c.sent.Load(), Dead: c.dead.Load(), Dropped: c.dropped.Load(),
		In: c.in.Load(), Received: c.received.Load(),
	}
}

// ChannelEvents returns how often each has happened, if at all. Gaps, late frames
// and others that concern records count those. Any goroutine may call it.
func (s *Runner) ChannelEvents() map[ChannelEvent]uint64 {
	s.counters.mu.Lock()
	defer s.counters.mu.Unlock()
	return maps.Clone(s.counters.events)
}

// moveTo adds what one goroutine has counted by itself to a total.
func moveTo(total *atomic.Uint64, own *uint64) {
	if *own > 0 {
		total.Add(*own)
		*own = 0
	}
}

// reporter counts and logs an endpoint's events. The endpoint calls it for one at a time.
type reporter struct {
	log      *slog.Logger
	peers    map[causal.Address]string
	counters *counters
	logged   map[ChannelEvent]*throttle
}

func newReporter(log *slog.Logger, peers map[causal.Address]string, c *counters) *reporter {
	c.events = map[ChannelEvent]uint64{}
	return &reporter{log: log, peers: peers, counters: c, logged: map[ChannelEvent]*throttle{}}
}

func (r *reporter) report(event causal.Event) {
	which := ChannelEvent{Kind: event.Kind}
	if _, known := r.peers[event.Peer]; known { // or a sender could make up names without end
		which.Peer = event.Peer
	}
	r.counters.dropped.Add(event.Dropped())
	r.counters.mu.Lock()
	r.counters.events[which] += max(event.Records, 1)
	total := r.counters.events[which]
	r.counters.mu.Unlock()

	if r.logged[which] == nil {
		r.logged[which] = &throttle{log: r.log}
	}
	if r.logged[which].due() {
		level := slog.LevelWarn
		if event.Kind == causal.Resumed {
			level = slog.LevelInfo
		}
		r.log.Log(context.Background(), level, event.String(), "event", string(event.Kind), "total", total)
	}
}
