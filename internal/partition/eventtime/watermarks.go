package eventtime

import (
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Watermarks follows how far each of a stage's time sources has got. Sources are indexed like Timing.Sources.
type Watermarks struct {
	timing   *plan.Timing
	timeline *Timeline
	maxDrift ring.Time
	lateness ring.Time // the greatest of any input

	sources []source
	inputs  []*source // those with event time
	shared  shared

	message message // the one in hand

	// Set by update.
	limit       ring.Time // the lowest watermark; ticks up to here may fire
	recordLimit ring.Time // records up to here may go
	slowest     int
}

// source is one time source. Snapshots store the exported fields.
type source struct {
	plan.TimeSource `json:"-"`
	lateness        ring.Time

	Name      string    `json:"name"`
	Watermark ring.Time `json:"watermark,omitempty"` // never goes back

	// Of a sender.
	Absent bool `json:"absent,omitempty"`
	Paused bool `json:"paused,omitempty"` // since its last watermark, so a record of just that time may be unread

	// Of an event_time input. The last four are readings of the clock.
	Highest     ring.Time `json:"highest,omitempty"` // of its times, where each counts at most as its arrival
	Seen        history   `json:"seen,omitzero"`
	ReadThrough ring.Time `json:"read,omitempty"`    // nothing that arrived before this is unread
	LastMessage ring.Time `json:"message,omitempty"` // the arrival of its last message
	LastActive  ring.Time `json:"active,omitempty"`  // and of the last that was on time or raised Highest
	Arrival     ring.Time `json:"arrival,omitempty"` // Position.Arrival of a stream's last record
}

// shared is the state that belongs to no one source. Snapshots store it.
type shared struct {
	Clock     ring.Time `json:"clock,omitempty"`   // the last Delivery.Clock
	Arrival   ring.Time `json:"arrival,omitempty"` // Position.Arrival of the last record from a subject
	Announced history   `json:"announced,omitzero"`

	QuietSince ring.Time `json:"quiet,omitempty"`   // the last arrival on any input, or the owner's start
	Highest    ring.Time `json:"highest,omitempty"` // where time stood then; idle time moves on from here
	IdleTime   ring.Time `json:"idle,omitempty"`    // the furthest that idle time has got
}

// message is what the records of one message have in common.
type message struct {
	source           *source
	arrival, horizon ring.Time  // a time beyond horizon lies in the future
	position         *ring.Time // the counter behind Position.Arrival
	latest           ring.Time  // of its times; -1 for none
	onTime           bool       // some record is
}

func newWatermarks(timing *plan.Timing, maxDrift ring.Time, timeline *Timeline) Watermarks {
	w := Watermarks{timing: timing, timeline: timeline, maxDrift: maxDrift, sources: make([]source, len(timing.Sources))}
	for i, from := range timing.Sources {
		s := &w.sources[i]
		if s.TimeSource, s.Name = from, from.String(); s.hasEventTime() {
			s.lateness = ring.Time(from.Input.EventTime.Lateness)
			w.inputs, w.lateness = append(w.inputs, s), max(w.lateness, s.lateness)
		}
	}
	return w
}

func (s *source) hasEventTime() bool { return s.Input != nil && s.Input.EventTime != nil }

// followsClock reports that [Watermarks.Clock] moves the source on, and not [Watermarks.Progress].
func (s *source) followsClock() bool { return s.Absent || s.Sender == nil && !s.Streamed() }

// Clock says that all which reached the inputs with no stream before a time has been given.
func (w *Watermarks) Clock(at ring.Time) { w.shared.Clock = max(w.shared.Clock, at) }

// Start says that the present owner has been listening only since a time.
func (w *Watermarks) Start(at ring.Time) {
	w.noteActivity(at, 0)
	for _, s := range w.inputs {
		if !s.Streamed() {
			s.LastActive = max(s.LastActive, at)
		}
	}
}

// Progress gives a sender's watermark, or says that a stream has given all that it stored before a time.
func (w *Watermarks) Progress(source int, at ring.Time) {
	s := &w.sources[source]
	if s.hasEventTime() {
		s.ReadThrough = max(s.ReadThrough, at)
		return
	}
	s.Watermark, s.Absent, s.Paused = max(s.Watermark, min(at, Latest)), false, false
}

// Absent says that a sender is passed over until its next watermark.
func (w *Watermarks) Absent(source int) { w.sources[source].Absent = true }

// Verdict is what a record's time makes of it.
type Verdict uint8

// The verdicts.
const (
	OnTime      Verdict = iota
	Late                // a later record or tick has been handled
	Future              // it is more than lateness and max_drift ahead of its arrival
	BeforeEpoch         // times are not negative
)

// Begin starts a message of an event_time input. Call Observe for each of its records, whichever partition's, and then End.
func (w *Watermarks) Begin(source int, arrival ring.Time) {
	s := &w.sources[source]
	position := &w.shared.Arrival // subjects have one order among them
	if s.Streamed() {
		position = &s.Arrival
	}
	*position = max(*position, arrival-1)
	w.message = message{source: s, arrival: arrival, horizon: arrival + s.lateness + w.maxDrift, position: position, latest: -1}
}

// Observe judges a record's time, and returns its Position.Arrival: that of its message, or just after the last record's.
func (w *Watermarks) Observe(at ring.Time) (_ Verdict, arrival ring.Time) {
	m := &w.message
	switch *m.position++; {
	case at < 0:
		return BeforeEpoch, 0
	case at > m.horizon:
		return Future, 0
	}
	if m.latest = max(m.latest, at); at < w.timeline.Now() {
		return Late, *m.position
	}
	m.onTime = true
	return OnTime, *m.position
}

// End moves the input's watermark on. It returns what to announce of the input.
func (w *Watermarks) End() (highest, latest ring.Time) {
	m := &w.message
	w.raise(m.source, min(m.latest, m.arrival), m.latest, m.arrival, m.onTime)
	return m.source.Highest, m.source.Seen.latest()
}

// Hear takes in another partition's announcement. source is -1 unless it is of an input that the server routes among this stage's partitions.
func (w *Watermarks) Hear(source int, a *transport.Announcement, arrival ring.Time) {
	highest, latest := min(a.Highest, Latest), min(a.Latest, Latest)
	if source >= 0 {
		w.raise(&w.sources[source], highest, latest, arrival, highest > w.timeline.Now())
		return
	}
	w.shared.Announced.add(arrival, latest, w.lateness)
	w.noteActivity(arrival, highest)
}

func (w *Watermarks) raise(s *source, highest, latest, arrival ring.Time, onTime bool) {
	if s.LastMessage = max(s.LastMessage, arrival); onTime || highest > s.Highest {
		s.LastActive = max(s.LastActive, arrival)
	}
	s.Highest = max(s.Highest, highest)
	s.Watermark = max(s.Watermark, s.Highest-s.lateness)
	s.Seen.add(arrival, latest, w.lateness)
	w.noteActivity(arrival, highest)
}

// LatestOf returns the latest time that an event_time input has had.
func (w *Watermarks) LatestOf(source int) ring.Time { return max(w.sources[source].Seen.latest(), 0) }

// update applies the clock, silence and idle time, and finds the limits.
func (w *Watermarks) update() {
	w.passSilent()
	w.limit, w.recordLimit, w.slowest = transport.Never, transport.Never, -1
	for i := range w.sources {
		s := &w.sources[i]
		if w.timing.Event && s.Absent {
			continue
		}
		if !w.timing.Event && s.followsClock() {
			s.Watermark = max(s.Watermark, w.shared.Clock)
		}
		if w.recordLimit = min(w.recordLimit, s.Watermark-w.margin(s)); s.Watermark < w.limit {
			w.limit, w.slowest = s.Watermark, i
		}
	}
	if w.slowest < 0 { // nobody is left to tell the time
		w.limit, w.recordLimit = 0, -1
	}
}

// margin is 1 if a record must wait for a source's watermark to be above its time, and 0 if reaching it is enough.
// It waits where another record of that time could still come, and belong before it.
func (w *Watermarks) margin(s *source) ring.Time {
	if s.Paused || w.timing.Event && len(w.sources) > 1 {
		return 1
	}
	return 0
}
