package durable

import (
	"context"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/reference"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// storedReaders returns the kernels that have had a stage's reference data. Where its commit does not
// say, its snapshot tells which kernels had state. A snapshot that lists no kernels rules none out.
func storedReaders(pipeline string, st *plan.Stage, l stageLayout, c *storedCommit, snap *snapshot.Snapshot) reference.Readers {
	return c.Readers.Assumed(st, l.importedTopics(pipeline), func(kernel string) bool {
		k := snap.Kernel(kernel)
		return len(snap.Kernels) == 0 || k != nil && k.Layout != nil
	})
}

// checkReference sets change.readers, and notes as a loss each kernel that would run without its reference data.
// The log holds a topic's data once for all stages, so it cannot be loaded again for some kernels.
func (u *upgrader) checkReference(ctx context.Context, change *stageChange) error {
	st := change.planned
	if st == nil {
		return nil
	}
	c, planned := &change.commits[0], reference.Of(st)
	if change.readers = c.Readers.Upgraded(u.Plan, st); change.readers.Equal(c.Readers) {
		return nil
	}
	snap, err := u.snapshots.Load(ctx, c.Snapshot)
	if snapshot.Lost(err) { // the partition's own start halts
		snap = &snapshot.Snapshot{}
	} else if err != nil {
		return err
	}
	had := storedReaders(u.Plan.Name, st, change.stored, c, snap)
	for i := range st.Inputs {
		in := &st.Inputs[i]
		missing := planned[in.Topic].Missing(had[in.Topic])
		if missing == nil {
			continue
		}
		loss, err := u.referenceLoss(ctx, change, in, missing)
		switch {
		case err != nil:
			return err
		case loss == "":
		case !change.running && u.reader.newerCommit(ctx, c) != nil: // another worker has made this upgrade, and loaded the data since
			return ErrSuperseded
		default:
			change.losses = append(change.losses, loss)
		}
	}
	return nil
}

// referenceLoss says why some kernels that are new to a topic would not get its data in time. It is empty if they would.
func (u *upgrader) referenceLoss(ctx context.Context, change *stageChange, in *plan.Input, missing []string) (string, error) {
	imported, err := u.reader.importCommit(ctx, in.Topic, false)
	if err != nil {
		return "", err
	}
	if imported.Position.Stream == in.Stream && imported.Position.Seq > 0 {
		return reference.Refusal(in.Topic, missing), nil
	}
	st := change.planned
	joining := slices.IndexFunc(st.Graph.Kernels, func(k executor.Kernel) bool { return len(k.Inputs) > 1 && slices.Contains(missing, k.Name) })
	if joining < 0 {
		return "", nil
	}
	planned := layoutOf(u.Plan.Name, st)
	planned.Requests = change.stored.Requests
	for _, c := range change.commits { // the copies will follow whatever waits in the log
		last, err := u.reader.lastSeq(ctx, planned.readBy(u.Plan.Name, c.Partition, st.Partitions))
		if err != nil {
			return "", err
		}
		if last > max(c.Position.Seq, change.start) {
			return fmt.Sprintf("kernel %s would handle the inputs that wait in the log before it has the reference data of topic %s. First %s",
				st.Graph.Kernels[joining].Name, in.Topic, stopAdvice), nil
		}
	}
	return "", nil
}
