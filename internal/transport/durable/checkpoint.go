package durable

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/worker/lifecycle"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/provision"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
)

const (
	maxSnapshotPeriod = 3 * time.Second

	// After a slow snapshot, a partition waits backoffFactor times as long as that took to store, up to maxBackoff.
	backoffFactor = 10
	maxBackoff    = 30 * time.Second

	// drainReadTimeout is how long a draining partition reads on toward its stop sequence.
	drainReadTimeout = 3 * time.Second
	drainPoll        = 2 * time.Millisecond
)

// snapshotPeriod bounds the work that a recovery repeats, and so goes with the time that a takeover may take.
func snapshotPeriod(p *plan.Plan) time.Duration {
	return min(p.Lease*3/5, p.Storage.MaxAge, maxSnapshotPeriod)
}

// checkpointer moves one partition's base on, so that recovery stays short and the stream can be trimmed.
// It stores a snapshot periodically and at the end of a drain, and then commits it.
type checkpointer struct {
	reader    *logReader
	snapshots snapshot.CheckpointStore
	losses    *lossDetector
	commits   *committer
	entries   *entryReader
	runner    Runner // set before run

	graph          *executor.Graph // a reload changes it, while it holds advancing
	filters        []string        // of the partition's entries
	period, maxAge time.Duration
	idleLag        uint64 // how far the log's end may run ahead of an idle partition's base

	// These are locks whose wait ends with a context, since the holder may be waiting out an outage.
	advancing *semaphore.Weighted // held from taking a checkpoint until it is committed
	baseInUse *semaphore.Weighted // held while the base changes, or a recovery reads its snapshot

	advancedAt time.Time
	seenEnd    uint64        // the stream's last sequence one period ago, if the partition was idle then
	lastCost   time.Duration // of storing a periodic snapshot
}

func (cp *checkpointer) run(ctx context.Context) error {
	for jsapi.Sleep(ctx, max(cp.period, min(backoffFactor*cp.lastCost, maxBackoff))) == nil {
		err := cp.periodic(ctx)
		if provision.NoStorage(err) { // the next period tries again
			err = cp.commits.writer.makeRoom(ctx, err, 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (cp *checkpointer) periodic(ctx context.Context) error {
	due := time.Now()
	if err := cp.advancing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer cp.advancing.Release(1)
	c := cp.commits.latest()
	if c.Stopped || cp.advancedAt.After(due) { // a reload has just stored one
		return nil
	}
	if cp.entries.delivered.Load() <= c.Base {
		return cp.advanceIdle(ctx, c)
	}
	if state, err := cp.runner.Checkpoint(ctx); err == nil { // or else the executor has failed, which the runner deals with
		defer func(began time.Time) { cp.lastCost = time.Since(began) }(time.Now())
		return cp.advance(ctx, state, state.Seq, false)
	}
	return nil
}

// advanceIdle moves the base of a partition that has read nothing since, past the messages of other partitions.
func (cp *checkpointer) advanceIdle(ctx context.Context, c *storedCommit) error {
	info, err := cp.losses.check(ctx, cp.commits.latest())
	if err != nil || !c.Clean() {
		return err
	}
	seenEnd := cp.seenEnd
	cp.seenEnd = info.State.LastSeq
	delaysTrimming := hasExpired(info, cp.maxAge) && time.Since(cp.advancedAt) > cp.maxAge/2
	if info.State.LastSeq-c.Base <= cp.idleLag && !delaysTrimming {
		return nil
	}
	// One answer could be a deposed leader's, so go only as far as the entryReader has had a whole period to disagree.
	base, err := cp.reader.noMatchUntil(ctx, cp.filters, c.Base, min(seenEnd, info.State.LastSeq))
	if err != nil || base == c.Base {
		return err
	}
	return cp.advance(ctx, snapshot.Checkpoint{}, base, false)
}

// drain reads on to the stop sequence, for a while, and commits a snapshot that leaves nothing to replay.
func (cp *checkpointer) drain(ctx context.Context) error {
	entries := cp.entries
	stop := entries.stop.choose(ctx, cp.reader)
	lifecycle.Signal(entries.limitMoved)
	last, err := cp.reader.lastSeq(ctx, cp.filters)
	last = min(last, entries.limit.Load()) // see Journal.KeepInput
	for began := time.Now(); err == nil && entries.delivered.Load() < last && !entries.atLimit.Load() && time.Since(began) < drainReadTimeout; {
		err = jsapi.Sleep(ctx, drainPoll)
	}
	if err := cp.advancing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer cp.advancing.Release(1)
	for ; err == nil; err = jsapi.Sleep(ctx, jsapi.RetryDelay) {
		cut := cp.commits.lastCut()
		entries.limit.Store(max(entries.delivered.Load(), lastEntryOf(cut)))
		lifecycle.Signal(entries.limitMoved)
		state, failed := cp.runner.Checkpoint(ctx)
		if failed != nil {
			continue // the executor is being replaced
		}
		base, err := cp.reader.noMatchUntil(ctx, cp.filters, max(state.Seq, cp.commits.latest().Base), max(stop, cp.commits.lastCut().Seq))
		if err != nil {
			return err
		}
		if (transport.Position{Seq: base}).Before(cp.commits.lastCut()) {
			continue // a replay is under way
		}
		entries.limit.Store(0)
		return cp.advance(ctx, state, base, true)
	}
	return err
}

// advance commits a new base, with a new snapshot if state is ahead of the old base.
// The partition must have no entry between the later of those two and the new base.
func (cp *checkpointer) advance(ctx context.Context, state snapshot.Checkpoint, base uint64, stopped bool) error {
	prune, err := cp.commitBase(ctx, state, base, stopped, false)
	if err == nil {
		prune(ctx)
	}
	return err
}

// commitBase is advance, except that prune removes the older snapshots. With save, there is a new one in any case.
func (cp *checkpointer) commitBase(ctx context.Context, state snapshot.Checkpoint, base uint64, stopped, save bool) (prune func(context.Context), err error) {
	c := cp.commits.latest()
	ref, save := c.Snapshot, save || state.Seq > c.Base
	if stopped && !save && ref != nil { // this is the last chance to make up for a snapshot that was removed
		found, err := cp.snapshots.Has(ctx, *ref)
		save = err != nil || !found
	}
	if save {
		c.raiseBase(state.Seq)
		if ref, err = saveSnapshot(ctx, cp.snapshots, cp.reader.pipeline, c, snapshot.Capture(cp.graph, state)); err != nil {
			return nil, err
		}
	}
	if _, err := cp.losses.check(ctx, cp.commits.latest()); err != nil {
		return nil, err
	}
	if err := cp.baseInUse.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer cp.baseInUse.Release(1)
	if err := cp.commits.amend(ctx, func(next *Commit) {
		next.raiseBase(base)
		next.Snapshot, next.Stopped = ref, stopped
		next.Skipped = slices.DeleteFunc(slices.Clone(next.Skipped), func(s transport.Skip) bool { return s.Seq <= next.Base })
	}); err != nil {
		return nil, err
	}
	cp.advancedAt = time.Now()
	return func(ctx context.Context) {
		if save {
			cp.snapshots.Prune(ctx, c.snapshotID(), ref)
		}
	}, nil
}

// saveSnapshot stores a snapshot that is as of a commit's base, and says what to do about a failure.
func saveSnapshot(ctx context.Context, store snapshot.CheckpointStore, pipeline string, c *storedCommit, snap *snapshot.Snapshot) (*snapshot.Ref, error) {
	switch ref, err := store.Save(ctx, c.snapshotID(), snap); {
	case err == nil || ctx.Err() != nil:
		return &ref, err
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, snapshotLost(fmt.Sprintf("the object store %s was deleted", names.SnapshotBucket(pipeline)))
	default:
		return nil, fmt.Errorf("%w; nothing is lost: %s", err, limitsAdvice)
	}
}
