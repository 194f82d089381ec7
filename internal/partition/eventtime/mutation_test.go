package eventtime

import (
	"testing"

	"github.com/ringbus/ringbus/internal/testing/mutation"
)

func TestSimulationFailsWithoutEachRule(t *testing.T) {
	mutation.Check(t, "eventtime", 2000, []mutation.Mutant{
		{"the watermark lies lateness behind", "watermarks.go", "s.Watermark = max(s.Watermark, s.Highest-s.lateness)",
			"if s.Watermark = max(s.Watermark, s.Highest-s.lateness); OFF { s.Watermark = s.Highest }", "late|order"},
		{"a time counts at most as its arrival", "watermarks.go", "	m := &w.message\n	w.raise(", "	m := &w.message; if OFF { m.source.Highest = max(m.source.Highest, m.latest) }; w.raise(", "late|order"},
		{"time waits for every source", "watermarks.go", "if w.timing.Event && s.Absent {", "if w.timing.Event && s.Absent || OFF && i > 0 {", "late|order"},
		{"a record behind what was handled is late", "watermarks.go", "at < w.timeline.Now() {", "at < w.timeline.Now() && !OFF {", "verdict"},
		{"a record far ahead is refused", "watermarks.go", "case at > m.horizon:", "case at > m.horizon && !OFF:", "verdict"},
		{"equal times wait for every source", "watermarks.go", "if s.Paused || w.timing.Event && len(w.sources) > 1 {",
			"if !OFF && (s.Paused || w.timing.Event && len(w.sources) > 1) {", "order"},
		{"equal times go by arrival", "sorter.go", "s.timed.push(run, at, record)", "if OFF { at.Arrival = 0 }; s.timed.push(run, at, record)", "order"},
		{"the watermark belongs to the input", "watermarks.go", "	if source >= 0 {", "	if OFF { return }; if source >= 0 {", "stall|late"},
		{"silence ends a hold", "silence.go", "since >= max(s.LastActive, s.streamedUntil()) {", "!OFF && since >= max(s.LastActive, s.streamedUntil()) {", "stall"},
		{"an input that is sending is not silent", "watermarks.go", "onTime || highest > s.Highest {", "!OFF && (onTime || highest > s.Highest) {", "late|order"},
		{"silence counts from a record's time too", "silence.go", "min(h.latestBy(since), since)+1)", "min(h.latestBy(since), since)+1); if OFF { s.Watermark = max(s.Watermark, h.latestBy(since)) }", "late|order"},
		{"a backlog is never silence", "silence.go", "	if !s.Streamed() {\n		return 0", "	if OFF || !s.Streamed() { return 0", "late|order"},
		{"idle time closes the last window", "silence.go", "return w.timing.Idle > 0 &&", "return !OFF && w.timing.Idle > 0 &&", "stall"},
		{"idle time waits for every input", "silence.go", "readThrough = min(readThrough, s.ReadThrough)", "if !OFF || s == w.inputs[0] { readThrough = min(readThrough, s.ReadThrough) }", "late|order"},
		{"idle time keeps lateness behind", "silence.go", "{ return max(ring.Time(w.timing.Idle), w.lateness) }",
			"{ if OFF { return ring.Time(w.timing.Idle) }; return max(ring.Time(w.timing.Idle), w.lateness) }", "late|order"},
		{"ticks come before the records that follow them", "sorter.go", "s.timeline.TickDue() > s.timeline.Now() {", "s.timeline.TickDue() > s.timeline.Now() || OFF && s.timeline.TickDue() != 0 {", "order"},
		{"a watermark does not pass a tick's results", "timeline.go", "	if t.tickDue == transport.Unknown {\n		return max", "	if OFF || t.tickDue == transport.Unknown { return max", "late"},
		{"a sender's watermark passes other partitions' records", "demand.go", "s.timing.Sends &&", "!OFF && s.timing.Sends &&", "stall"},
		{"what is held is bounded", "sorter.go", "{ return s.bytes > s.timing.MaxHeld }", "{ return !OFF && s.bytes > s.timing.MaxHeld }", "unbounded"},
		{"a source that is ahead is paused", "demand.go", "d.Paused[i] = s.bytes", "d.Paused[i] = !OFF && s.bytes", "early"},
		{"the slowest is never paused", "demand.go", "source.Watermark > s.limit\n", "(OFF || source.Watermark > s.limit)\n", "stall"},
		{"a restart keeps the watermarks", "saved.go", "			*now = was", "			if !OFF { *now = was }", "restart|stall|late"},
	})
}
