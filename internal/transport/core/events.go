package core

import (
	"context"
	"log/slog"
	"maps"
	"sync"

	"golang.org/x/time/rate"

	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// eventLog counts and logs the trouble that a causal endpoint reports. The endpoint reports one event at a time.
type eventLog struct {
	*common
	peers    map[causal.Address]string
	warnings map[transport.ChannelEvent]*rate.Sometimes

	mu     sync.Mutex
	totals map[transport.ChannelEvent]uint64
}

func newEventLog(c *common, peers map[causal.Address]string) *eventLog {
	return &eventLog{common: c, peers: peers, warnings: map[transport.ChannelEvent]*rate.Sometimes{}, totals: map[transport.ChannelEvent]uint64{}}
}

func (l *eventLog) report(event causal.Event) {
	which := transport.ChannelEvent{Kind: event.Kind}
	if _, known := l.peers[event.Peer]; known { // or a sender could make up names without end
		which.Peer = event.Peer
	}
	l.dropped.Add(event.Dropped())
	l.mu.Lock()
	l.totals[which] += max(event.Records, 1)
	total := l.totals[which]
	l.mu.Unlock()

	if l.warnings[which] == nil {
		l.warnings[which] = &rate.Sometimes{Interval: warningInterval}
	}
	level := slog.LevelWarn
	if event.Kind == causal.Resumed {
		level = slog.LevelInfo
	}
	l.warnings[which].Do(func() {
		l.Log.Log(context.Background(), level, event.String(), "event", string(event.Kind), "total", total)
	})
}

func (l *eventLog) counts() map[transport.ChannelEvent]uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.totals)
}
