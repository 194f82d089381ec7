package admin

import (
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/held"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// moveHeld gives a stage's new partitions the held records and the watermarks of the old.
func (r *rewriter) moveHeld(st *plan.Stage, old, next []*snapshot.Snapshot) error {
	planned := st
	if len(st.Graph.Kernels) == 0 { // it is only stored
		planned = nil
	}
	var summaries []held.Summary
	for _, s := range old {
		summaries = append(summaries, held.Summarize(s.Sorter))
	}
	if err := held.Check(st.Name, planned, summaries...); err != nil && !r.DropHeld {
		return fmt.Errorf("%w; or add --drop-held, which discards those records", err)
	} else if err != nil {
		old = slices.Clone(old)
		for i, s := range old {
			old[i] = new(*s)
			old[i].Sorter.Held = nil
		}
	}
	if len(old) != len(next) && !r.AllowUneven {
		if err := held.CheckLevel(st, r.withoutReplaced(old)); err != nil {
			return fmt.Errorf("%w; or add --uneven, and what was left counts toward the later time's period", err)
		}
	}
	sorters, err := held.Move(st, old)
	for i, sorter := range sorters {
		next[i].Sorter = sorter
	}
	return err
}

func heldRecords(partitions []*snapshot.Snapshot) (count int) {
	for _, s := range partitions {
		count += len(s.Sorter.Held)
	}
	return count
}

// importTime returns the time from which the ttl of a stage's imported keys counts. Event time may be far behind the clock.
// A stage that has no event time yet takes the file's, so that its first tick closes the periods that were open at the export.
func (r *rewriter) importTime(st *plan.Stage, next []*snapshot.Snapshot) ring.Time {
	if !st.Timing.Event {
		return r.now
	}
	var stored, exported ring.Time
	for _, s := range next {
		stored = max(stored, s.Now)
	}
	for _, k := range r.File.kernels {
		if k.stage == st {
			exported = max(exported, slices.Max(k.times))
		}
	}
	if stored == 0 && heldRecords(next) == 0 {
		for _, s := range next {
			s.Now = exported
		}
	}
	if latest := max(stored, exported); latest > 0 {
		return latest
	}
	return r.now
}

// checkPeriods refuses a key that was exported in one period of its kernel's tick, and would go on in another.
func (r *rewriter) checkPeriods(k *fileKernel, next []*snapshot.Snapshot) error {
	if !k.stage.Timing.Event || r.AllowUneven || r.AllowStale {
		return nil
	}
	for i, exported := range k.times {
		e := k.Entry(i)
		if now := next[k.stage.PartitionOf(k.Key(e))].Now; exported > 0 && now > 0 && held.TickBetween(k.stage, k.Name, exported, now) {
			return fmt.Errorf("the key %q of kernel %s was exported at the time %s and would go on at %s, with a tick in between. %s, and export again; "+
				"or add --uneven, and its open period joins the one at that time", k.Key(e), k.Name, held.Format(exported), held.Format(now), held.Advice)
		}
	}
	return nil
}
