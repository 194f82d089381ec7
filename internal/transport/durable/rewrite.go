package durable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// Rewrite replaces the state of a stage that was stopped cleanly. change is given a snapshot for each
// partition that is stored, and returns one for each of st.Partitions. It takes effect whole, or not at all.
// A stage that has never run has no snapshots to give, and its first worker decides where in the log it starts.
func (a *Admin) Rewrite(ctx context.Context, st *plan.Stage, change func(old []*snapshot.Snapshot) ([]*snapshot.Snapshot, error)) error {
	ctx, release := a.reader.cancelOnDenial(ctx)
	defer release()
	senders, err := a.fenceOtherStages(ctx, st) // first, so that a frame which the next step misses breaks a guard
	if err != nil {
		return err
	}
	commits, stoppedAt, err := a.stoppedStage(ctx, st)
	if err != nil {
		return err
	}
	var old []*snapshot.Snapshot
	common := Commit{Partitions: st.Partitions, Stopped: true} // what all the new commits have in common
	for _, c := range commits {
		snap, err := a.snapshots.Load(ctx, c.Snapshot)
		if err != nil {
			return fmt.Errorf("%s: %w", c.Partition, err)
		}
		old, common.Shape = append(old, snap), c.Shape
		common.Epoch, common.Stamp, common.AcceptedLoss = max(common.Epoch, c.Epoch+1), max(common.Stamp, c.Stamp), max(common.AcceptedLoss, c.AcceptedLoss)
	}
	snaps, err := change(old)
	if err != nil {
		return err
	}
	for index := len(commits); index < st.Partitions; index++ {
		c, err := a.reader.commit(ctx, Partition{st.Name, index}, false) // an added partition may once have been retired
		if err != nil {
			return err
		}
		if len(old) == 0 && !c.missing() {
			return startedMeanwhile(st)
		}
		commits, common.Epoch = append(commits, storedCommit{Partition: c.Partition, seq: c.seq}), max(common.Epoch, c.Epoch+1)
	}
	for i := range commits {
		c, base := &commits[i], max(commits[i].Base, stoppedAt)
		c.Commit = common
		if c.restartAt(base); i >= st.Partitions {
			c.Retired = true
		} else if c.Snapshot, err = saveSnapshot(ctx, a.snapshots, a.reader.pipeline, c, snaps[i]); err != nil {
			return err
		}
	}
	if err := a.writer.replaceCommits(ctx, slices.Concat(commits, senders)); errors.Is(err, ErrSuperseded) {
		return startedMeanwhile(st)
	} else if err != nil {
		return err
	}
	for _, c := range commits {
		a.snapshots.Prune(ctx, c.snapshotID(), c.Snapshot)
	}
	return a.addRoutes(ctx, st)
}

func startedMeanwhile(st *plan.Stage) error {
	return fmt.Errorf("a worker has started meanwhile, so stage %s was not changed; stop it, and try again", st.Name)
}

func checkStopped(commits []storedCommit) error {
	for _, c := range commits {
		if !c.Stopped || !c.Clean() {
			return fmt.Errorf("%s is running, or was not stopped cleanly; stop its worker with SIGTERM, after starting one if there is none", c.Partition)
		}
	}
	return nil
}

// fenceOtherStages returns the commits of every other stage at their next epochs, if st's number of partitions is to change.
// Stored together with that number, they prove that no stage was addressing frames to the old partitions.
func (a *Admin) fenceOtherStages(ctx context.Context, st *plan.Stage) ([]storedCommit, error) {
	if own, err := a.reader.stageCommits(ctx, st.Name, false); err != nil || len(own) == 0 || len(own) == st.Partitions {
		return nil, err
	}
	m, err := a.reader.manifest(ctx)
	if err != nil {
		return nil, err
	}
	delete(m.Stages, st.Name)
	others, err := a.listedCommits(ctx, m)
	for i := range others {
		others[i].Epoch++
	}
	return others, cmp.Or(err, checkStopped(others))
}

// addRoutes gives the manifest and the stream a stage's new routes. A stage that
// has never run is listed as one that reads nothing yet, so that its state cannot be overlooked.
func (a *Admin) addRoutes(ctx context.Context, st *plan.Stage) error {
	m, err := a.reader.manifest(ctx)
	l := m.Stages[st.Name]
	if err != nil || l.Routes >= st.Partitions {
		return err
	}
	l.Routes = st.Partitions
	m.Stages[st.Name] = l
	if err := a.provisioner.writeManifest(ctx, m); err != nil {
		return err
	}
	return a.provisioner.addRoutes(ctx, l)
}

// stoppedStage returns a stopped stage's commits. If its number of partitions
// is to change, they must all have read up to one sequence, which is stoppedAt.
func (a *Admin) stoppedStage(ctx context.Context, st *plan.Stage) (commits []storedCommit, stoppedAt uint64, _ error) {
	m, err := a.reader.manifest(ctx)
	if err != nil {
		return nil, 0, err
	}
	l, listed := m.Stages[st.Name]
	switch {
	case len(m.Stages) == 0:
		err = fmt.Errorf("pipeline %s has never run; start it once, stop it with SIGTERM, and try again", a.reader.pipeline)
	case listed:
		commits, err = a.reader.requireCommits(ctx, st.Name)
	default:
		commits, err = a.reader.stageCommits(ctx, st.Name, false)
	}
	if err = cmp.Or(err, checkStopped(commits)); err != nil || len(commits) == st.Partitions {
		return commits, 0, err
	}
	for _, c := range commits {
		stoppedAt = max(stoppedAt, c.Base)
	}
	for _, c := range commits {
		err := checkAllRead(ctx, a.reader, &c, l, stoppedAt, l.exclusiveFilters(a.reader.pipeline, c.Partition))
		if _, unread := errors.AsType[unreadError](err); unread {
			return nil, 0, fmt.Errorf("the keys of stage %s cannot move, because %w. First %s", st.Name, err, stopAdvice)
		} else if err != nil {
			return nil, 0, err
		}
	}
	return commits, stoppedAt, nil
}
