package eventtime

import (
	"slices"
	"sort"
	"time"

	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Two rules move an event_time input's watermark with no record.
//
// Silence: once an input has had nothing for its lateness, its watermark passes each record, of any input,
// whose arrival and whose time both lie that far back. It goes no further than the records do.
//
// Idle time: once all inputs have had nothing for idle, their watermarks move on at the clock's pace.

// history says how the latest time of some records has risen as they arrived. Both columns ascend.
type history []mark

type mark struct {
	Arrival ring.Time `json:"a"`
	Latest  ring.Time `json:"t"`
}

// A history keeps one mark for each of maxMarks steps of the greatest lateness. Silence may hold a record one step longer.
const (
	maxMarks = 4096
	minStep  = ring.Time(time.Millisecond)
)

func (h history) latest() ring.Time {
	if len(h) == 0 {
		return -1
	}
	return h[len(h)-1].Latest
}

func (h *history) add(arrival, latest, lateness ring.Time) {
	marks := *h
	if latest <= marks.latest() {
		return
	}
	if n, step := len(marks), max(lateness/maxMarks, minStep); n > 0 {
		if arrival = max(arrival, marks[n-1].Arrival); arrival/step == marks[n-1].Arrival/step {
			marks = marks[:n-1]
		}
	}
	marks = append(marks, mark{arrival, latest})
	// Of the marks that are older than any lateness, only the last matters. They go in bulk, so that few are moved.
	if old := len(marks) / 2; marks[old].Arrival <= arrival-lateness {
		marks = slices.Delete(marks, 0, old)
	}
	*h = marks
}

// latestBy returns the latest time that had arrived by a reading of the clock, or -1.
func (h history) latestBy(clock ring.Time) ring.Time {
	return h[:sort.Search(len(h), func(i int) bool { return h[i].Arrival > clock })].latest()
}

// arrivalOf returns when a time, or a later one, first arrived.
func (h history) arrivalOf(at ring.Time) ring.Time {
	if h.latest() < at {
		return transport.Never
	}
	return h[sort.Search(len(h), func(i int) bool { return h[i].Latest >= at })].Arrival
}

// histories yields that of each input, and that of other stages' inputs.
func (w *Watermarks) histories(yield func(history) bool) {
	for _, s := range w.inputs {
		if !yield(s.Seen) {
			return
		}
	}
	yield(w.shared.Announced)
}

// noteActivity ends idle time, which keeps what it has gained.
func (w *Watermarks) noteActivity(arrival, highest ring.Time) {
	all := &w.shared
	if all.Highest = max(all.Highest, highest); arrival > all.QuietSince {
		all.QuietSince, all.Highest = arrival, max(all.Highest, all.IdleTime)
	}
}

// idleDelay is the silence at which idle time is at the highest time seen. Below lateness, it would make live records late.
func (w *Watermarks) idleDelay() ring.Time { return max(ring.Time(w.timing.Idle), w.lateness) }

func (w *Watermarks) movesWhenIdle() bool {
	return w.timing.Idle > 0 && len(w.inputs) > 0 && w.latestSeen() >= 0
}

func (w *Watermarks) latestSeen() ring.Time {
	latest := ring.Time(-1)
	for h := range w.histories {
		latest = max(latest, h.latest())
	}
	return latest
}

func (w *Watermarks) passSilent() {
	all, readThrough := &w.shared, transport.Never
	for _, s := range w.inputs {
		if !s.Streamed() {
			s.ReadThrough = all.Clock
		}
		readThrough = min(readThrough, s.ReadThrough)
		if since := s.ReadThrough - s.lateness; since >= max(s.LastActive, s.streamedUntil()) {
			for h := range w.histories {
				s.Watermark = max(s.Watermark, min(h.latestBy(since), since)+1)
			}
		}
	}
	if quiet := readThrough - all.QuietSince; quiet >= ring.Time(w.timing.Idle) && w.movesWhenIdle() {
		all.IdleTime = max(all.IdleTime, all.Highest+quiet-w.idleDelay())
		for _, s := range w.inputs {
			s.Watermark = max(s.Watermark, all.IdleTime)
		}
	}
}

// streamedUntil keeps a stream from being silent until it has been read beyond its last message: more may follow, however old that is.
func (s *source) streamedUntil() ring.Time {
	if !s.Streamed() {
		return 0
	}
	return s.LastMessage + 1 - s.lateness
}

// silentAt returns how far an input must have been read for silence to take its watermark to a time.
func (w *Watermarks) silentAt(s *source, watermark ring.Time) ring.Time {
	arrival := transport.Never
	for h := range w.histories {
		arrival = min(arrival, h.arrivalOf(watermark-1))
	}
	if arrival == transport.Never {
		return arrival
	}
	return max(arrival, watermark-1, s.LastActive, s.streamedUntil()) + s.lateness
}

// idleAt returns how far all inputs must have been read for idle time to reach a time.
func (w *Watermarks) idleAt(watermark ring.Time) ring.Time {
	all := &w.shared
	if !w.movesWhenIdle() || watermark-all.Highest >= Latest-all.QuietSince-w.idleDelay() {
		return transport.Never
	}
	return all.QuietSince + max(ring.Time(w.timing.Idle), watermark-all.Highest+w.idleDelay())
}
