package plan

import (
	"fmt"
	"slices"
	"time"
)

// Timing says how a stage's partitions keep time. With no Sources, a partition handles
// input as it comes, and its time is the latest arrival or the clock's.
type Timing struct {
	// Sources are all that can hold the stage's time back. A partition sorts their records by time.
	Sources []TimeSource
	// Event says that the time is that of the event_time inputs which lead here. Otherwise it is the time of arrival.
	Event bool
	// Idle is the silence after which event time moves on at the clock's pace. Zero is never.
	Idle time.Duration
	// MaxHeld bounds the bytes that one partition holds for sorting.
	MaxHeld int64

	// Retained says that some input behind the stage's time waits for it while it is absent: in a stream or a durable log.
	Retained bool
	// Sends says that others follow this stage's watermarks: a later stage that has its partitions
	// among its Sources or, if it is durable and [Timing.PacesWriters], its own importers and senders.
	Sends bool

	// Announces says that partitions which do not get this stage's event_time inputs need to hear how far those have got.
	Announces bool
	// Hears is the stages whose announcements this one reads. It includes itself if the server routes such an input to its partitions.
	Hears []*Stage
}

// Sorts reports whether the stage holds records back, to put them in time order.
func (t *Timing) Sorts() bool { return len(t.Sources) > 0 }

// PacesWriters reports that a stream or a sender can get ahead of an event_time input that has no stream. Only the stage knows
// that input's watermark, so in a durable pipeline, where writers pause themselves, they keep pace with the stage.
func (t *Timing) PacesWriters() bool {
	unstreamed := func(s TimeSource) bool { return s.Input != nil && !s.Streamed() }
	return slices.ContainsFunc(t.Sources, unstreamed) && slices.ContainsFunc(t.Sources, func(s TimeSource) bool { return !unstreamed(s) })
}

// TimeSource is one thing that a stage's time waits for: an input, a partition of an earlier stage, or, with neither, the clock.
// In a stage without event time, the clock stands for all the inputs that have no stream.
type TimeSource struct {
	Input     *Input // one of the stage's Inputs
	Sender    *Stage
	Partition int // of Sender
}

// Streamed reports that the source is an input from a user's stream.
func (s TimeSource) Streamed() bool { return s.Input != nil && s.Input.Stream != "" }

// String names the source for operators. Snapshots store it too.
func (s TimeSource) String() string {
	switch {
	case s.Input != nil:
		return "input " + s.Input.Topic
	case s.Sender != nil:
		return fmt.Sprintf("stage %s, partition %d", s.Sender.Name, s.Partition)
	}
	return "the clock"
}

// EventTime is an input's event_time.
type EventTime struct {
	Lateness   time.Duration
	HandleLate bool // late: handle
}

// HasEventTime reports that the link's records have event times, and so say in their baggage how they are to be sorted.
func (l *Link) HasEventTime() bool { return l.From.Timing.Event && l.carriesTime() }

// followsClock reports that the clock is the input's time source, in a stage that sorts by arrival.
func (in *Input) followsClock() bool { return in.Stream == "" && in.Lookup == nil }

// SourceOf returns the index in Timing.Sources that gives an input's records their place in time,
// or -1 if they are handled on arrival.
func (s *Stage) SourceOf(input int) int {
	in := &s.Inputs[input]
	for i, source := range s.Timing.Sources {
		if source.Input == in || source == (TimeSource{}) && in.followsClock() {
			return i
		}
	}
	return -1
}
