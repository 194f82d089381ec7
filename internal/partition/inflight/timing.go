package inflight

import (
	"encoding/binary"

	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Timing is what a stage that sorts remembers of an origin, beside its time. That of a tick is zero.
type Timing struct {
	At      ring.Time // when its input reached the pipeline
	Arrival ring.Time // orders records of equal time

	Untimed    bool // it was handled on arrival, at the current time, and so are its results in later stages
	HandleLate bool // its input has late: handle
}

// On a link with event time, a record's baggage begins with its origin's timing. Durable logs store this.
//
//	[flags u8] [arrival i64]
const (
	timingBytes = 1 + 8

	flagUntimed    = 1
	flagHandleLate = 2
)

// Append adds the form that t has in baggage. A tick's results follow every record of their time.
func (t Timing) Append(baggage []byte) []byte {
	var flags byte
	if t.Untimed {
		flags |= flagUntimed
	}
	if t.HandleLate {
		flags |= flagHandleLate
	}
	if t.Arrival == 0 {
		t.Arrival = transport.Never
	}
	return binary.BigEndian.AppendUint64(append(baggage, flags), uint64(t.Arrival))
}

// ReadTiming splits the baggage of a record on a link with event time.
func ReadTiming(baggage []byte) (t Timing, rest []byte) {
	if len(baggage) < timingBytes {
		return t, nil
	}
	t = Timing{Arrival: ring.Time(binary.BigEndian.Uint64(baggage[1:])), Untimed: baggage[0]&flagUntimed != 0, HandleLate: baggage[0]&flagHandleLate != 0}
	if t.Arrival != transport.Never {
		t.At = t.Arrival
	}
	return t, baggage[timingBytes:]
}

// SetTiming does nothing unless the stage sorts.
func (t *Table) SetTiming(origin uint32, timing Timing) {
	if t.timings != nil {
		t.timings[origin&t.mask] = timing
	}
}

// TimingOf is only for a stage that sorts.
func (t *Table) TimingOf(origin uint32) Timing { return t.timings[origin&t.mask] }

// ReachedAt returns when an origin's input reached the pipeline, or zero if that is not known. now is the time of its results.
func (t *Table) ReachedAt(origin uint32, now ring.Time) ring.Time {
	if t.timings == nil {
		return now
	}
	return t.TimingOf(origin).At
}

// SetWatermark says that no result of a later origin has an earlier time. It is only for a stage that sends watermarks.
func (t *Table) SetWatermark(origin uint32, watermark ring.Time) {
	t.watermarks[origin&t.mask] = watermark
}

// TakeWatermark returns the highest that some origins carry, or zero, and clears them.
func (t *Table) TakeWatermark(from, to uint32) (highest ring.Time) {
	for origin := from; t.watermarks != nil && origin != to; origin++ {
		carried := &t.watermarks[origin&t.mask]
		highest, *carried = max(highest, *carried), 0
	}
	return highest
}
