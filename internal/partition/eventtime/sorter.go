package eventtime

import (
	"iter"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Untimed is the Position.Time of a record that is handled on arrival, at the current time.
const Untimed ring.Time = -1

// Kernels is where a [Sorter] sends what it releases.
type Kernels[T any] interface {
	// PushTicks pushes all the ticks that are due up to a time.
	PushTicks(until ring.Time) error
	// Reserve waits for room for a record, which stays held if that fails.
	Reserve(record T) error
	// PushHeld takes the record, even if it fails, and pushes it at the timeline's time. early says that it goes before its watermark.
	PushHeld(record T, at Position, early bool) error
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

// Charge counts some bytes toward max_held or, if they are negative, no longer.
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
		e := *s.untimed.first()
		if err := to.Reserve(e.value); err != nil {
			return err
		}
		s.untimed.pop()
		if err := to.PushHeld(e.value, e.position(), false); err != nil {
			return err
		}
	}
	for first := s.timed.peek(); first != nil && (first.time <= s.recordLimit || s.draining || s.full()); first = s.timed.peek() {
		e := *first
		if err := s.moveTo(e.time, to); err != nil {
			return err
		}
		if err := to.Reserve(e.value); err != nil {
			return err
		}
		s.timed.pop()
		if err := to.PushHeld(e.value, e.position(), e.time > s.recordLimit && !s.draining); err != nil {
			return err
		}
	}
	if s.started && s.timeline.TickDue() <= s.limit {
		if err := to.PushTicks(s.limit); err != nil {
			return err
		}
	}
	s.timeline.Settle(s.limit)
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

// Source returns a source's watermark, and whether it is passed over.
func (s *Sorter[T]) Source(i int) (watermark ring.Time, absent bool) {
	return s.sources[i].Watermark, s.sources[i].Absent
}

// Slowest returns the source with the lowest watermark, or -1 if all are passed over.
func (s *Sorter[T]) Slowest() int { return s.slowest }
