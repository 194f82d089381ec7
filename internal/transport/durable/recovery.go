package durable

import (
	"context"
	"errors"
	"time"

	"github.com/ringbus/ringbus/internal/state/snapshot"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/transport"
)

// logRecovery starts each executor from the latest snapshot and replays the log from there, so nothing is lost.
type logRecovery struct {
	claim     Claim
	snapshots *snapshotStore
	entries   *entryReader
	commits   *committer
	source    *logSource
	sink      *commitTracker
	crashes   crashTracker
	baseInUse ctxMutex // see checkpointer
	halt      func(error)

	maxDrift   time.Duration
	acceptLoss bool
}

// Resume waits until all that was cut is stored, loads the latest snapshot, and starts reading at its base.
func (r *logRecovery) Resume(ctx context.Context) (start transport.Start, _ error) {
	r.entries.close()
	if err := r.baseInUse.lock(ctx); err != nil {
		return start, err
	}
	defer r.baseInUse.unlock()
	if err := r.commits.flush(ctx); err != nil {
		return start, err
	}
	c := r.commits.latest()
	state, err := r.restore(ctx, c)
	if err != nil {
		return start, err
	}
	// Only now, so that a worker which cannot take the state leaves the partition as it found it.
	if err := r.commits.amend(ctx, func(next *Commit) {
		next.Stopped, next.Backend, next.Behaviour, next.Snapshot, next.Base = false, r.claim.Backend, r.claim.Stage.Behaviour, c.Snapshot, c.Base
	}); err != nil {
		return start, err
	}
	if !c.Clean() {
		r.claim.Log.Info("recovering from the log", "snapshot_at", c.Base, "replay_until", c.Position.Seq)
	}
	if err := r.entries.start(ctx, c.Base, r.halt); err != nil {
		return start, err
	}
	state.Seq = c.Base
	start.Resumption = transport.Resumption{
		Checkpoint: state, Stored: c.Position, Stamp: c.Stamp, Skipped: c.Skipped, FirstSuspect: r.crashes.firstSuspect, LastSuspect: r.crashes.lastSuspect,
	}
	// The stamps of outputs depend on timing, so their clock must not reach the inputs, whose stamps a replay repeats.
	start.TicksFrom, start.Inputs, start.Outputs = state.Now, r.clockAt(state.Clock), r.clockAt(c.Stamp)
	r.source.resume(&start)
	r.sink.resume(&start)
	return start, nil
}

// restore returns the state in a commit's snapshot. If that is lost and the loss is accepted, it takes the snapshot out of the commit.
func (r *logRecovery) restore(ctx context.Context, c *storedCommit) (empty snapshot.Checkpoint, _ error) {
	if c.Snapshot == nil {
		return empty, nil
	}
	snap, err := r.snapshots.load(ctx, c)
	if err == nil {
		return snap.Restore(r.claim.Stage.Graph)
	}
	if _, laterFormat := errors.AsType[*snapshot.VersionError](err); laterFormat || !snapshot.Lost(err) {
		return empty, err
	}
	if err = lost(err.Error(), "the partition's kernels start with empty state"); !r.acceptLoss {
		return empty, err
	}
	r.claim.Log.Warn("accepting a loss", "cause", err)
	c.Snapshot, c.Base = nil, c.Position.Seq
	return empty, nil
}

// clockAt returns a clock whose last stamp is the one given.
func (r *logRecovery) clockAt(last uint64) *hlc.Clock {
	clock := hlc.New(nil, r.maxDrift)
	if last > 0 {
		clock.FollowAt(0, hlc.Stamp(last-1))
	}
	return clock
}

func (*logRecovery) Preserve(context.Context, func(context.Context) error) error { return nil }

func (r *logRecovery) Recover(ctx context.Context, stopped transport.Interruption) (transport.Loss, error) {
	if stopped.Planned {
		r.claim.Log.Info("replacing the executor; its state is kept")
		return transport.Loss{}, nil
	}
	r.claim.Log.Error("replacing the executor; its state is recovered from the log", "cause", stopped.Cause)
	held := stopped.IDs()
	return transport.Loss{}, r.crashes.record(ctx, held, len(held) > 0 && r.sink.hasStored(held[0]), stopped.Cause)
}

func (*logRecovery) Close(_ context.Context, _ transport.Unfinished, cause error) error { return cause }
