package partition

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

type (
	Counters     = stats.Counters
	ChannelEvent = transport.ChannelEvent
)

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
