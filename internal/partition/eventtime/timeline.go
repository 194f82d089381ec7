package eventtime

import (
	"math"
	"time"

	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Latest bounds the times that other stages may give, which leaves room to add any tick period.
const Latest = ring.Time(math.MaxInt64 - 100*365*24*time.Hour)

// Timeline is one partition's time. One goroutine uses it:
//
//	for t.Observe(at); t.Due(t.Now()); {
//		t.Tick(t.Now(), pushTick)
//	}
type Timeline struct {
	now, tickDue ring.Time
	settled      ring.Time
	nextTick     func(ring.Time) ring.Time
}

// New returns a timeline that stands at now. nextTick gives the end of the earliest open tick period, counting
// periods from the time of its first call; it is nil if no kernel ticks. That call is with ticksFrom or, if that
// is zero, with the first time that Due is asked about.
func New(now, ticksFrom ring.Time, nextTick func(ring.Time) ring.Time) Timeline {
	t := Timeline{now: now, tickDue: transport.Unknown, nextTick: nextTick}
	if nextTick == nil {
		t.tickDue = transport.Never
	} else if ticksFrom != 0 {
		t.tickDue = nextTick(ticksFrom)
	}
	return t
}

// Now returns the time that the next record gets.
func (t *Timeline) Now() ring.Time { return t.now }

// TickDue returns the time of the next tick, [transport.Unknown] or [transport.Never].
func (t *Timeline) TickDue() ring.Time { return t.tickDue }

// Observe moves the time on to that of a record, unless it is later already.
func (t *Timeline) Observe(at ring.Time) { t.now = max(t.now, at) }

// Settle says that all records before a time, and all ticks up to it, have been pushed.
func (t *Timeline) Settle(at ring.Time) { t.settled = max(t.settled, at) }

// Watermark returns a time that no result of what is still to be pushed lies before. A tick's results lie just before the tick.
func (t *Timeline) Watermark() ring.Time {
	if t.tickDue == transport.Unknown {
		return max(t.settled, t.now)
	}
	return max(t.settled, min(t.now, t.tickDue-1))
}

// Due reports whether a tick is due at or before until.
func (t *Timeline) Due(until ring.Time) bool {
	if t.tickDue == transport.Unknown {
		t.tickDue = t.nextTick(until)
	}
	return t.tickDue <= until
}

// Tick calls push for the tick that is due, and finds the next. It moves the time only as far
// as that tick, so that records which are still on their way here keep their own times.
func (t *Timeline) Tick(until ring.Time, push func(until ring.Time)) {
	t.Observe(t.tickDue)
	push(until)
	t.tickDue = t.nextTick(until)
}
