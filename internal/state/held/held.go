// Package held decides what becomes of the records that a stopped stage holds for sorting, when its pipeline changes.
//
// Stream positions, the log and earlier stages all count such a record as delivered, so a snapshot has the only copy.
// A new version therefore takes it over, or is refused. The package has no I/O.
package held

import (
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/text/quantity"
)

// Advice says how to leave a stage with no held records. Silence releases them, after at most an input's lateness.
const Advice = "First stop the publishers, run the earlier version until worker ctl status shows nothing held, and stop it with SIGTERM"

// Summary says what a stage must be like to handle some held records. A core pipeline stores it, so that a check loads no snapshot.
type Summary struct {
	Records int      `json:"records"`
	Event   bool     `json:"event,omitempty"`   // they are sorted by event time
	Topics  []string `json:"topics,omitempty"`  // of those from inputs
	Wirings []string `json:"wirings,omitempty"` // of those from earlier stages
}

// Summarize describes a partition's held records.
func Summarize(s snapshot.Sorter) (sum Summary) {
	if len(s.Held) == 0 {
		return sum
	}
	sum.Records, sum.Event = len(s.Held), s.Event()
	for i := range s.Held {
		if h := &s.Held[i]; h.Topic != "" {
			sum.Topics = with(sum.Topics, h.Topic)
		} else {
			sum.Wirings = with(sum.Wirings, h.Wiring)
		}
	}
	return sum
}

func with(set []string, name string) []string {
	if slices.Contains(set, name) {
		return set
	}
	return append(set, name)
}

// Check returns an error, with the way out, unless a stage can handle what its partitions hold. st is nil if the stage was removed.
func Check(name string, st *plan.Stage, partitions ...Summary) error {
	records, reason := 0, ""
	for _, sum := range partitions {
		if records += sum.Records; reason == "" {
			reason = sum.misfit(st)
		}
	}
	if reason == "" {
		return nil
	}
	return fmt.Errorf("stage %s was stopped with %s held for sorting, and %s. %s", name, quantity.Count(records, "record"), reason, Advice)
}

// misfit says why a stage cannot handle the records, or is empty.
func (sum Summary) misfit(st *plan.Stage) string {
	switch {
	case sum.Records == 0:
		return ""
	case st == nil:
		return "the pipeline no longer has that stage"
	case sum.Event && !st.Timing.Event:
		return "it no longer has event time"
	case !sum.Event && st.Timing.Event:
		return "it now has event time"
	case !st.Timing.Sorts():
		return "it no longer sorts"
	case slices.ContainsFunc(sum.Wirings, func(wiring string) bool { return wiring != st.Wiring }):
		return "the records that it gets from other stages have changed, or the links between the stages"
	}
	for _, topic := range sum.Topics {
		if inputOf(st, topic) == nil {
			return "it no longer reads topic " + topic
		}
	}
	return ""
}

func inputOf(st *plan.Stage, topic string) *plan.Input {
	for i := range st.Inputs {
		if st.Inputs[i].Topic == topic {
			return &st.Inputs[i]
		}
	}
	return nil
}
