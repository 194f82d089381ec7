package worker

import (
	"math"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker/control"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// timeTotals are the counts of a [stats.Time], which outlast a partition's run.
type timeTotals struct {
	early uint64
	late  []uint64 // indexed like Timing.Sources; empty before the first run
}

func timeTotalsOf(t *stats.Time) (totals timeTotals) {
	if t != nil {
		totals.early = t.Early
		for _, source := range t.Sources {
			totals.late = append(totals.late, source.Late)
		}
	}
	return totals
}

func (t timeTotals) plus(other timeTotals) timeTotals {
	late := make([]uint64, max(len(t.late), len(other.late)))
	copy(late, t.late)
	for i, count := range other.late {
		late[i] += count
	}
	return timeTotals{t.early + other.early, late}
}

// timeOf sums up the time of some of a sorting stage's partitions, for metrics, status and the page.
// Counts are added. Among the partitions that run, it takes the latest time and the least watermarks.
func timeOf(stage *plan.Stage, partitions ...partitionStats) *control.Time {
	shown := &control.Time{MaxHeld: stage.Timing.MaxHeld}
	var totals timeTotals
	var running []*stats.Time
	for _, p := range partitions {
		if totals = totals.plus(p.timeTotals); p.Time != nil {
			running = append(running, p.Time)
		}
	}
	shown.Early = totals.early

	var now ring.Time
	var slowest leastTime
	for _, t := range running {
		shown.HeldRecords, shown.HeldBytes = shown.HeldRecords+t.HeldRecords, shown.HeldBytes+t.HeldBytes
		now = max(now, t.Now)
		if t.Slowest >= 0 && slowest.see(t.Sources[t.Slowest].Watermark) {
			shown.HeldBackBy = slowestOf(stage.Timing.Sources[t.Slowest])
		}
	}
	if now != 0 {
		shown.Now = time.Unix(0, int64(now)).UTC()
	}

	for i, source := range stage.Timing.Sources {
		if source.Partition == 0 { // a sender's other partitions follow it
			shown.Sources = append(shown.Sources, sourceAt(i, source, running, totals))
		}
	}
	return shown
}

// sourceAt sums up the time source at an index or, if that is a sender, all the partitions of its stage.
func sourceAt(index int, source plan.TimeSource, running []*stats.Time, totals timeTotals) (shown control.TimeSource) {
	shown.Kind, shown.Name = nameOf(source)
	count := 1
	if source.Sender != nil {
		count = source.Sender.Partitions
	}
	var waitedFor, all leastTime
	for partition := range count {
		if len(totals.late) > 0 {
			shown.Late += totals.late[index+partition]
		}
		for _, t := range running {
			one := t.Sources[index+partition]
			all.see(one.Watermark)
			if shown.Paused = shown.Paused || one.Paused; !one.Absent {
				waitedFor.see(one.Watermark)
			} else if !slices.Contains(shown.Absent, partition) {
				shown.Absent = append(shown.Absent, partition)
			}
		}
	}
	if shown.Watermark = waitedFor.time(); !waitedFor.seen {
		shown.Watermark = all.time()
	}
	if !shown.Watermark.IsZero() {
		shown.Lag = new(control.Seconds(time.Since(shown.Watermark).Seconds()))
	}
	return shown
}

func nameOf(source plan.TimeSource) (control.SourceKind, string) {
	switch {
	case source.Input != nil:
		return control.SourceInput, source.Input.Topic
	case source.Sender != nil:
		return control.SourceStage, source.Sender.Name
	}
	return control.SourceClock, ""
}

func slowestOf(source plan.TimeSource) *control.Slowest {
	slowest := &control.Slowest{}
	if slowest.Kind, slowest.Name = nameOf(source); source.Sender != nil {
		slowest.Partition = &source.Partition
	}
	return slowest
}

// leastTime is the least of some times. A zero time stands for none yet, so it is less than any other.
type leastTime struct {
	least ring.Time
	seen  bool
}

// see reports whether t is the new least.
func (l *leastTime) see(t ring.Time) bool {
	if t == 0 {
		t = math.MinInt64
	}
	if l.seen && t >= l.least {
		return false
	}
	*l = leastTime{t, true}
	return true
}

// time returns the zero Time if there is none yet.
func (l leastTime) time() time.Time {
	if !l.seen || l.least == math.MinInt64 {
		return time.Time{}
	}
	return time.Unix(0, int64(l.least)).UTC()
}
