package saved

import (
	"fmt"

	"github.com/ringbus/ringbus/internal/state/held"
)

// fitHeld refuses a plan that cannot handle the records which a stored stage holds for sorting, unless that is accepted.
// They then stay in their snapshots, if next has those, and the partition makes dead letters of those that it cannot read.
func (u *upgrader) fitHeld(name string, next *stageRecord) error {
	var partitions []held.Summary
	for _, p := range u.stored.Stages[name].Partitions {
		partitions = append(partitions, p.Held)
	}
	refusal := held.Check(name, u.opts.Plan.Stage(name), partitions...)
	if refusal == nil {
		return nil
	}
	if id := u.haltID("held", name); !u.opts.AcceptLoss.Covers(id) {
		return fmt.Errorf("%w; or run with %s, which gives those records up", refusal, id.LossFlag())
	}
	u.log.Warn("accepting a loss: the records that a stage held for sorting are given up", "stage", name, "records", u.stored.Stages[name].heldRecords())
	if next != nil {
		for i := range next.Partitions {
			next.Partitions[i].Held = held.Summary{} // so that the next worker to start needs no flag
		}
	}
	return nil
}

func (s *stageRecord) heldRecords() (count int) {
	for _, p := range s.Partitions {
		count += p.Held.Records
	}
	return count
}
