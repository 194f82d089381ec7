package core

import "github.com/ringbus/ringbus/internal/transport"

// Stats does not depend on the ingress, which may be blocked just when its figures matter.
func (s *source) Stats() transport.Stats {
	s.subs.countMissed()
	lag, known := s.streams.lag()
	stats := transport.Stats{Queued: s.subs.waiting(), Lag: lag, LagUnknown: !known, Dropped: s.dropped.Load(), Unread: s.unread.Load()}
	if l := s.links; l != nil {
		frames, _ := l.Queued()
		stats.Queued += uint64(frames+len(l.inbox)) + uint64(s.frames.length.Load())
		stats.Frames, stats.MergeWait, stats.Events = l.frames.Load(), l.Waited(), l.events.counts()
	}
	return stats
}

// lengthEvery is how many messages a busy ingress takes between two updates of the queue's length. One that waits updates it first.
const lengthEvery = 64

func (s *subscriptions) publishLength() { s.length.Store(uint64(len(s.queued()))) }

func (s *subscriptions) waiting() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.length.Load() + uint64(len(s.arrivals))
}

// countMissed counts as dropped the messages that have found arrivals full. A subscription forgets them when it ends.
func (s *subscriptions) countMissed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := 0
	for i, sub := range s.subs {
		if total, err := sub.Dropped(); err == nil {
			count += total - s.missed[i]
			s.missed[i] = total
		}
	}
	s.drop(count)
}

func (s *subscriptions) drop(count int) {
	if count > 0 {
		s.warnings.Warn("dropping messages that arrive faster than they are handled", "total", s.dropped.Add(uint64(count)))
	}
}

// lag returns how many messages of the streams the ingress has yet to take, and whether each stream has told.
func (s *streams) lag() (lag uint64, known bool) {
	known = true
	for _, in := range s.inputs {
		unread, counted := in.unread.Read()
		lag, known = lag+unread+uint64(in.left.Load()), known && counted
	}
	return lag, known
}
