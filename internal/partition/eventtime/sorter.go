package eventtime

import (
	"iter"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Untimed is the Position.Time of a record that is handled on arrival, at the current time.
const Untimed ring.Time = -1

// Kernels is where a [Sorter] sends what it releases. After an error, the sorter still holds the record.
type Kernels[T any] interface {
	// PushTicks pushes all the ticks that are due up to a time.
	PushTicks(until ring.Time) error
	// PushHeld pushes a record at the timeline's time. early says that it goes before its watermark.
	// It returns how many of the bytes given to [Sorter.Charge] are then no longer held.
	PushHeld(record T, at Position, early bool) (freed int64, _ error)
}

// Sorter holds records of type T, and releases them in time order. One goroutine uses it. After each delivery:
//
//	tell the Watermarks; Hold and Charge its records; Release; Demand
type Sorter[T any] struct {
	Watermarks
	timed   queue[T]
	untimed fifo[entry[T]]
	bytes   int64

	needsTime bool // untimed records wait until there is a time, or they would be handled in 1970
	started   bool // a record has been handled at a known time; no tick comes before that
	draining  bool
}

// NewSorter returns an empty sorter that moves a timeline on. needsTime says that a kernel may depend on an untimed record's time.
func NewSorter[T any](timing *plan.Timing, maxDrift time.Duration, timeline *Timeline, needsTime bool) *Sorter[T] {
	s := &Sorter[T]{Watermarks: newWatermarks(timing, ring.Time(maxDrift), timeline), needsTime: needsTime, started: timeline.Now() > 0}
	s.update()
	return s
}

// Hold adds a record. Those of one input or link should have the same small number for run.
func (s *Sorter[T]) Hold(run int, at Position, record T) {
	if at.Time == Untimed {
		s.untimed.items = append(s.untimed.items, entry[T]{time: Untimed, arrival: at.Arrival, value: record})
	} else {
		s.timed.push(run, at, record)
	}
}

// Charge counts some bytes toward max_held.
func (s *Sorter[T]) Charge(bytes int64) { s.bytes += bytes }

// Held returns how many records are held, and their bytes.
func (s *Sorter[T]) Held() (records, bytes int64) {
	return int64(s.timed.len + s.untimed.len()), s.bytes
}

// All yields the held records, in the order in which they will leave.
func (s *Sorter[T]) All() iter.Seq2[Position, T] {
	return func(yield func(Position, T) bool) {
		for _, entries := range [][]entry[T]{s.untimed.items[s.untimed.head:], s.timed.sorted()} {
			for i := range entries {
				if !yield(entries[i].position(), entries[i].value) {
					return
				}
			}
		}
	}
}

// Clear lets go of all that is held.
func (s *Sorter[T]) Clear() { s.timed, s.untimed, s.bytes = queue[T]{}, fifo[entry[T]]{}, 0 }

// Drain has Release let every record go, as nothing more will come.
func (s *Sorter[T]) Drain() { s.draining = true }

// Release pushes the records and ticks that the watermarks have passed, and as many more records as max_held needs.
func (s *Sorter[T]) Release(to Kernels[T]) error {
	s.update()
	for s.untimed.len() > 0 && (s.HasTime() || !s.needsTime || s.draining || s.full()) {
		if err := s.Advance(to); err != nil {
			return err
		}
		freed, err := to.PushHeld(s.untimed.first().value, s.untimed.first().position(), false)
		if err != nil {
			return err
		}
		s.untimed.pop()
		s.bytes -= freed
	}
	for e := s.timed.peek(); e != nil && (e.time <= s.recordLimit || s.draining || s.full()); e = s.timed.peek() {
		if err := s.moveTo(e.time, to); err != nil {
			return err
		}
		freed, err := to.PushHeld(e.value, e.position(), e.time > s.recordLimit && !s.draining)
		if err != nil {
			return err
		}
		s.timed.pop()
		s.bytes -= freed
	}
	if s.started && s.timeline.TickDue() <= s.limit {
		return to.PushTicks(s.limit)
	}
	return nil
}

func (s *Sorter[T]) full() bool { return s.bytes > s.timing.MaxHeld }

// HasTime reports that there is a current time.
func (s *Sorter[T]) HasTime() bool { return s.started || s.limit > 0 }

// Advance moves the timeline to the current time, for a record that is handled on arrival. That time passes no held record.
func (s *Sorter[T]) Advance(to Kernels[T]) error {
	if !s.HasTime() {
		return nil
	}
	current := s.limit
	if e := s.timed.peek(); e != nil {
		current = min(current, e.time)
	}
	return s.moveTo(current, to)
}

func (s *Sorter[T]) moveTo(at ring.Time, to Kernels[T]) error {
	s.started = true
	if s.timeline.Observe(at); s.timeline.TickDue() > s.timeline.Now() {
		return nil
	}
	return to.PushTicks(s.timeline.Now())
}

// Limit returns the lowest watermark as of the last Release. Once that has returned, nothing earlier is left to push.
func (s *Sorter[T]) Limit() ring.Time { return s.limit }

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
	if record <= s.recordLimit || d.Holding && s.draining { // it was restored, and only needs a delivery to leave with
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

// Source returns a source's watermark, and whether it is passed over.
func (s *Sorter[T]) Source(i int) (watermark ring.Time, absent bool) {
	return s.sources[i].Watermark, s.sources[i].Absent
}

// Slowest returns the source with the lowest watermark, or -1 if all are passed over.
func (s *Sorter[T]) Slowest() int { return s.slowest }
