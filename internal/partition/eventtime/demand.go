package eventtime

import (
	"slices"

	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Demand says what the sorter needs to hear next. wanted is the lowest watermark that a later stage waits for, or [transport.Never].
func (s *Sorter[T]) Demand(d *transport.Demand, wanted ring.Time) {
	d.Now, d.Clock, d.Holding = s.timeline.Now(), transport.Never, s.timed.len+s.untimed.len() > 0
	d.Progress, d.Paused = slices.Grow(d.Progress[:0], len(s.sources))[:len(s.sources)], slices.Grow(d.Paused[:0], len(s.sources))[:len(s.sources)]

	d.Slowest = s.slowest

	next, record := wanted, transport.Never // the watermark that is needed, and the time of the first record
	if s.started {
		next = min(next, s.timeline.TickDue())
	}
	// A later stage may hold another partition's record until this partition's watermark has passed it.
	if s.untimed.len() > 0 || s.timing.Sends && s.latestSeen() >= s.limit {
		next = min(next, s.limit+1)
	}
	if e := s.timed.peek(); e != nil {
		record = e.time
	}
	// A sorter that was restored needs a delivery, to release its records and take the timeline to its watermarks.
	if record <= s.recordLimit || d.Holding && s.draining || s.timeline.Watermark() < s.limit {
		d.Clock = 1
	}
	idleAt := transport.Never
	for i := range s.sources {
		source, need := &s.sources[i], next
		if record != transport.Never {
			need = min(need, record+s.margin(source))
		}
		switch {
		case need == transport.Never || source.Watermark >= need || source.Absent && s.timing.Event:
			need = transport.Never
		case source.hasEventTime():
			need, idleAt = s.silentAt(source, need), min(idleAt, s.idleAt(need))
		}
		d.Progress[i] = need
	}
	for i := range s.sources {
		source := &s.sources[i]
		if source.hasEventTime() && source.ReadThrough < idleAt {
			d.Progress[i] = min(d.Progress[i], idleAt)
		}
		if source.followsClock() {
			d.Clock, d.Progress[i] = min(d.Clock, d.Progress[i]), transport.Never
		}
		d.Paused[i] = s.bytes > s.timing.MaxHeld/2 && !source.followsClock() && source.Watermark > s.limit
		source.Paused = source.Paused || d.Paused[i] && source.Sender != nil
	}
}
