package durable

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
)

const (
	maxSkips      = 100 // between two snapshots, since every commit lists them
	maxCauseBytes = 200
)

// logRecovery starts each executor from the latest snapshot and replays the log from there, so nothing is lost.
// It also finds a record that crashes the executor, and commits that it is skipped.
type logRecovery struct {
	*Journal
	source *logSource
	sink   *commitTracker

	carried *snapshot.Checkpoint // what a reload has stored and migrated, so that Resume need not load it

	suspect                   transport.RecordID // alone in flight at the last crash
	firstSuspect, lastSuspect uint64             // the entries that a replay sends one record at a time
}

// Resume waits until all that was cut is stored, loads the latest snapshot, and starts reading at its base.
func (r *logRecovery) Resume(ctx context.Context) (start transport.Start, _ error) {
	r.entries.close()
	if r.checkpoints.baseInUse.Acquire(ctx, 1) != nil {
		return start, context.Cause(ctx)
	}
	defer r.checkpoints.baseInUse.Release(1)
	if err := r.commits.flush(ctx); err != nil {
		return start, err
	}
	c := r.commits.latest()
	state, err := r.stateAt(ctx, c)
	if err != nil {
		return start, err
	}
	// Only now, so that a worker which cannot take the state leaves the partition as it found it.
	if err := r.commits.amend(ctx, func(next *Commit) {
		next.Stopped, next.Backend, next.Behaviour = false, r.backend, r.code.Behaviour
		if !r.claim.Stage.Timing.Sends {
			next.Watermark, next.Ahead = 0, span{}
		}
	}); err != nil {
		return start, err
	}
	if !c.Clean() {
		r.claim.Log.Info("recovering from the log", "snapshot_at", c.Base, "replay_until", c.Position.Seq)
	}
	if err := r.entries.start(ctx, c.Base, r.halt); err != nil {
		return start, err
	}
	state.Seq, start.KeepsHeld = c.Base, true
	start.Resumption = transport.Resumption{
		Checkpoint: state, Stored: c.Position, Stamp: c.Stamp, Skipped: c.Skipped, FirstSuspect: r.firstSuspect, LastSuspect: r.lastSuspect,
	}
	// The stamps of outputs depend on timing, so their clock must not reach the inputs, whose stamps a replay repeats.
	start.TicksFrom, start.Inputs, start.Outputs = state.Now, r.clockAt(state.Clock), r.clockAt(c.Stamp)
	r.source.resume(&start)
	r.sink.resume(&start)
	return start, nil
}

// stateAt returns the state at a commit's base, with whole lookups.
func (r *logRecovery) stateAt(ctx context.Context, c *storedCommit) (snapshot.Checkpoint, error) {
	if carried := r.carried; carried != nil {
		r.carried = nil
		return *carried, nil
	}
	r.stale.waiting.Store(false)
	state, err := r.restore(ctx, c)
	if err == nil {
		err = r.loadLookups(ctx, c, &state)
	}
	return state, err
}

// restore returns the state in a commit's snapshot.
func (r *logRecovery) restore(ctx context.Context, c *storedCommit) (empty snapshot.Checkpoint, _ error) {
	if c.Snapshot == nil {
		return empty, nil
	}
	switch snap, err := r.store.snapshots.Load(ctx, c.Snapshot); {
	case isLost(err):
		return empty, snapshotLost(err.Error())
	case err != nil:
		return empty, err
	default:
		return snap.Restore(r.code.Graph)
	}
}

// clockAt returns a clock whose last stamp is the one given.
func (r *logRecovery) clockAt(last uint64) *hlc.Clock {
	clock := hlc.New(nil, r.store.opts.Plan.MaxDrift)
	if last > 0 {
		clock.FollowAt(0, hlc.Stamp(last-1))
	}
	return clock
}

func (*logRecovery) Preserve(context.Context, func(context.Context) error) error { return nil }

func (r *logRecovery) Recover(ctx context.Context, stopped transport.Interruption) (transport.Loss, error) {
	if stopped.Saved {
		r.carried = &stopped.State
	}
	if stopped.Planned {
		r.claim.Log.Info("replacing the executor; its state is kept")
		return transport.Loss{}, nil
	}
	if errors.Is(stopped.Cause, executor.ErrNoMemory) { // no record is at fault, so none may be skipped
		return transport.Loss{}, stopped.Cause
	}
	r.claim.Log.Error("replacing the executor; its state is recovered from the log", "cause", stopped.Cause)
	return transport.Loss{}, r.recordCrash(ctx, stopped.IDs(), stopped.Cause)
}

// recordCrash notes which records an executor held when it failed.
// A record is skipped only once it has been alone in flight at two crashes in a row, so one that an executor
// merely happened to hold when it was killed is not. An error ends the run.
func (r *logRecovery) recordCrash(ctx context.Context, held []transport.RecordID, cause error) error {
	if len(held) == 0 {
		return nil
	}
	r.firstSuspect, r.lastSuspect = held[0].Seq, max(r.lastSuspect, held[len(held)-1].Seq)
	again := len(held) == 1 && held[0] == r.suspect
	if r.suspect = (transport.RecordID{}); len(held) == 1 {
		r.suspect = held[0]
	}
	if !again {
		return nil
	}
	if err := r.commits.flush(ctx); err != nil {
		return err
	}
	switch {
	case r.sink.hasStored(r.suspect):
		return fmt.Errorf("the executor fails on message %d of the log, whose results are stored already, so it cannot be skipped; run the code and backend that made them: %w", r.suspect.Seq, cause)
	case len(r.commits.latest().Skipped) >= maxSkips:
		return fmt.Errorf("%d inputs in a row have each killed the executor; mend the kernel, and start the worker again, which then names the replay for --accept-replay: %w", maxSkips, cause)
	}
	r.claim.Log.Error("skipping an input that kills the executor; it becomes a dead letter", "seq", r.suspect.Seq, "origin", r.suspect.Index)
	skip := transport.Skip{RecordID: r.suspect, Cause: fmt.Sprintf("%.*s", maxCauseBytes, cause.Error())}
	return r.commits.amend(ctx, func(next *Commit) { next.Skipped = append(slices.Clip(next.Skipped), skip) })
}

func (*logRecovery) Close(_ context.Context, _ transport.Unfinished, cause error) error { return cause }
