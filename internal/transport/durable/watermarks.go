package durable

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/text/nocopy"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// formatWatermark returns the payload of a watermark of a stage with so many partitions. It is a stored format.
func formatWatermark(w ring.Time, partitions int) []byte {
	return fmt.Appendf(nil, "%d %d", int64(w), partitions)
}

// parseWatermark returns zero for what it cannot read.
func parseWatermark(data []byte) (w ring.Time, partitions int) {
	at, count, _ := bytes.Cut(data, []byte(" "))
	partitions, _ = strconv.Atoi(nocopy.String(count))
	return parseTime(at), partitions
}

// parseTime reads Unix nanoseconds, or returns zero.
func parseTime(text []byte) ring.Time {
	if at, err := strconv.ParseInt(nocopy.String(text), 10, 64); err == nil {
		return ring.Time(at)
	}
	return 0
}

// takesWatermarkRequests reports that a stage's watermarks follow the clock, so that a later stage can ask for higher ones.
// A stage with no inputs only passes on the watermarks of its own senders.
func takesWatermarkRequests(st *plan.Stage) bool {
	return st.Timing.Sends && !st.Timing.Event && len(st.Inputs) > 0
}

// receivers returns the stages that have one stage's partitions among their time sources, once for each link.
func receivers(st *plan.Stage) (stages []*plan.Stage) {
	for _, link := range st.LinksOut {
		if link.Sorted {
			stages = append(stages, link.To)
		}
	}
	return stages
}

// laterStages returns the stages whose time waits for that of one stage, directly or through others.
func laterStages(st *plan.Stage) []*plan.Stage { return reachable(st, receivers) }

// metStages returns a stage's later stages, and all for which those wait. It may name one twice.
func metStages(st *plan.Stage) (stages []*plan.Stage) {
	for _, later := range laterStages(st) {
		stages = append(append(stages, later), earlierStages(later)...)
	}
	return stages
}

// earlierStages returns the stages for whose time that of one stage waits, directly or through others.
func earlierStages(st *plan.Stage) []*plan.Stage {
	return reachable(st, func(st *plan.Stage) (next []*plan.Stage) {
		for _, link := range st.LinksIn {
			if link.Sorted {
				next = append(next, link.From)
			}
		}
		return next
	})
}

// reachable returns each stage that one or more steps lead to, once.
func reachable(from *plan.Stage, step func(*plan.Stage) []*plan.Stage) []*plan.Stage {
	found := []*plan.Stage{from}
	for i := 0; i < len(found); i++ {
		for _, next := range step(found[i]) {
			if !slices.Contains(found, next) {
				found = append(found, next)
			}
		}
	}
	return found[1:]
}

// sourceOfTopic returns the index of a topic's input in a stage's Timing.Sources, or -1.
func sourceOfTopic(st *plan.Stage, topic string) int {
	return slices.IndexFunc(st.Timing.Sources, func(s plan.TimeSource) bool { return s.Input != nil && s.Input.Topic == topic })
}

// stagesThatSort returns the stages that have a topic's input among their time sources.
func stagesThatSort(p *plan.Plan, topic string) (stages []*plan.Stage) {
	for _, st := range p.Stages {
		if sourceOfTopic(st, topic) >= 0 {
			stages = append(stages, st)
		}
	}
	return stages
}

// awaitedTickPeriods returns the periods of the ticks that wait for a stage's watermarks.
// With event time, nobody asks for a watermark, so the ticks of other senders count too: a receiver holds their results.
func awaitedTickPeriods(st *plan.Stage) (periods []time.Duration) {
	stages := laterStages(st)
	if st.Timing.Event {
		stages = metStages(st)
	}
	for _, other := range stages {
		for i := range other.Graph.Kernels {
			if period := other.Graph.Kernels[i].Tick; period > 0 && !slices.Contains(periods, period) {
				periods = append(periods, period)
			}
		}
	}
	return periods
}
