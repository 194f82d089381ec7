package durable

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/state/halt"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// The kinds of halt.
const (
	haltStream    = "stream"    // the log was deleted
	haltLog       = "log"       // messages were removed from it
	haltSnapshots = "snapshots" // some are missing or corrupt
	haltUpgrade   = "upgrade"   // a new plan would discard state or pass over messages
	haltCode      = "code"      // other code would replay the log
	haltBackend   = "backend"   // another backend would
)

// logHalt returns the ID of a halt that concerns one stream, and no later one of its name.
func logHalt(kind string, info *jetstream.StreamInfo, facts ...string) halt.ID {
	return halt.New(kind, append(facts, idOf(info), info.Created.UTC().Format(time.RFC3339Nano))...)
}

// lossNamer finds the IDs of losses. An ID comes from the damage that the store shows, and not from
// the partition that met it, so one ID serves all the partitions and imports that a purge or a deletion hits.
type lossNamer struct {
	Options
	reader    *logReader
	losses    *lossDetector
	snapshots *snapshot.Store
}

// withFlag adds to an error for a loss the flag that accepts it. Any other error is returned as it is.
func (n *lossNamer) withFlag(ctx context.Context, err error) error {
	loss, ok := errors.AsType[*lossError](err)
	if !ok {
		return err
	}
	find := n.logLoss
	if loss.ofSnapshot {
		find = n.snapshotLoss
	}
	id, failed := find(ctx)
	if failed != nil {
		return err // the next start names it
	}
	return fmt.Errorf("%w: add %s, and %s", err, id.LossFlag(), loss.ifAccepted)
}

// streamLoss names the deletion of the stream that a manifest lists. The ID lapses when a worker lists the next.
func streamLoss(m manifest) halt.ID { return halt.New(haltStream, m.Stream) }

// logLoss names all that is missing from the log now.
func (n *lossNamer) logLoss(ctx context.Context) (halt.ID, error) {
	m, err := n.reader.manifest(ctx)
	if err != nil {
		return halt.ID{}, err
	}
	found, err := n.reader.api.findStream(ctx, n.reader.api.retry, n.reader.stream)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound), err == nil && m.Stream != "" && m.Stream != idOf(found.CachedInfo()):
		return streamLoss(m), nil
	case err != nil:
		return halt.ID{}, err
	}
	gap, err := n.losses.highestGap(ctx, found.CachedInfo())
	return removal(found.CachedInfo(), gap).UpTo(lastTrimmed(found.CachedInfo())), err
}

// removal names the messages that are missing from the middle of the log, by the highest. Its bound is
// the last that is missing from the start. So a later loss of anything newer changes the ID, or passes its bound.
func removal(info *jetstream.StreamInfo, gap uint64) halt.ID {
	return logHalt(haltLog, info, fmt.Sprint(gap))
}

// requireAccepted returns the error for a lost commit, unless the damage to the log is accepted.
func (n *lossNamer) requireAccepted(ctx context.Context, loss error) error {
	id, err := n.logLoss(ctx)
	if err != nil || n.AcceptLoss.Covers(id) {
		return err
	}
	return loss
}

// snapshotLoss names all the snapshots that are lost now.
func (n *lossNamer) snapshotLoss(ctx context.Context) (halt.ID, error) {
	var commits []*storedCommit
	for _, st := range n.Plan.Stages {
		stored, err := n.reader.stageCommits(ctx, st.Name, false)
		if err != nil {
			return halt.ID{}, err
		}
		for i := range stored {
			commits = append(commits, &stored[i])
		}
	}
	_, id, err := n.lostSnapshots(ctx, commits)
	return id, err
}

// lostSnapshots reads the snapshots of some commits, and returns the commits whose snapshot is lost, with the ID of just that set.
func (n *lossNamer) lostSnapshots(ctx context.Context, commits []*storedCommit) (lost []*storedCommit, _ halt.ID, _ error) {
	var objects []string
	for _, c := range commits {
		switch _, err := n.snapshots.Load(ctx, c.Snapshot); {
		case !isLost(err) && ctx.Err() != nil:
			return nil, halt.ID{}, context.Cause(ctx)
		case !isLost(err): // any other fault is for the partition's own start to report
		case !n.replaced(ctx, c):
			lost, objects = append(lost, c), append(objects, c.Snapshot.Name)
		}
	}
	slices.Sort(objects)
	return lost, halt.New(haltSnapshots, objects...), nil
}

// replaced reports that a running owner has committed another snapshot, and so has removed c's.
func (n *lossNamer) replaced(ctx context.Context, c *storedCommit) bool {
	newer := n.reader.newerCommit(ctx, c)
	return newer != nil && (newer.Snapshot == nil || *newer.Snapshot != *c.Snapshot)
}

// isLost reports that a snapshot is missing or corrupt. One in a later release's format is neither.
func isLost(err error) bool {
	_, laterFormat := errors.AsType[*snapshot.VersionError](err)
	return snapshot.Lost(err) && !laterFormat
}
