package durable

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/transport"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// Runner is what a journal needs of the loop that runs its partition.
type Runner interface {
	Run(context.Context) error
	Checkpoint(context.Context) (transport.Checkpoint, error)
}

// Journal is one partition's view of the log, from a worker's claim until the partition stops or is superseded.
// It has the exported methods of its embedded parts.
type Journal struct {
	*entryReader
	*committer
	*tickWriter
	*crashTracker
	checkpoints *checkpointer

	store *Store
	claim Claim
	life  context.Context // ends with Run
	halt  context.CancelCauseFunc
}

// Claim commits a higher epoch, after which no earlier owner can store anything. Call Run next.
func (s *Store) Claim(ctx context.Context, c Claim) (*Journal, error) {
	c.Log = cmp.Or(c.Log, s.opts.Log)
	ctx, release := s.cancelOnDenial(ctx)
	defer release()
	first, err := (&claimer{Claim: c, reader: s.reader, writer: s.writer, losses: s.losses, acceptLoss: s.opts.AcceptLoss, acceptReplay: s.opts.AcceptReplay}).run(ctx)
	if err != nil {
		return nil, err
	}
	p, filters, partitions := s.opts.Plan, s.routing.filters(c.Stage, c.Index), s.routing.partitionCount()
	j := &Journal{store: s, claim: c}
	j.life, j.halt = context.WithCancelCause(context.Background())
	j.entryReader = &entryReader{
		conn: s.opts.Bus, stop: s.stops.of(c.Stage.Name), ready: make(chan struct{}, 1),
		options: streamreader.Options{Stream: s.reader.stream, Filters: filters, Log: c.Log, Sharers: partitions},
	}
	j.limit.Store(noLimit)
	j.committer = &committer{
		writer: s.writer, pipeline: p.Name, checkLease: c.Hold, stored: first, next: first.Commit,
		wake: make(chan struct{}, 1), changed: make(chan struct{}),
	}
	j.tickWriter = &tickWriter{conn: s.opts.Bus, subject: names.Tick(p.Name, c.Stage.Name, c.Index), watermark: s.watermarks[c.Stage.Name], wanted: make(chan struct{}, 1)}
	j.crashTracker = &crashTracker{commits: j.committer, log: c.Log}
	j.checkpoints = &checkpointer{
		reader: s.reader, snapshots: s.snapshots, losses: s.losses, commits: j.committer, entries: j.entryReader,
		graph: c.Stage.Graph, filters: filters, period: snapshotPeriod(p), maxAge: p.Storage.MaxAge,
		idleLag:   uint64(2*partitions + 2), // or idle partitions would commit for ever, to get past each other's commits
		advancing: make(ctxMutex, 1), baseInUse: make(ctxMutex, 1), advancedAt: time.Now(),
	}
	return j, nil
}

// RunWith runs a partition that was made with this journal, and returns why it ended, or nil after a drain.
func (j *Journal) RunWith(ctx context.Context, runner Runner) error {
	ctx, release := j.store.cancelOnDenial(ctx)
	defer release()
	defer context.AfterFunc(ctx, func() { j.halt(context.Cause(ctx)) })()
	j.checkpoints.runner = runner
	runImports := func(ctx context.Context) error { return j.store.imports.run(ctx, j.claim) }
	var parts sync.WaitGroup
	for _, run := range []func(context.Context) error{j.committer.run, j.checkpoints.run, j.tickWriter.run, runImports} {
		parts.Go(func() {
			if err := run(j.life); err != nil {
				j.halt(err)
			}
		})
	}
	err := runner.Run(j.life)
	j.halt(errEnded)
	parts.Wait()
	j.stopReading()
	// A worker that was frozen must not take its successor's trimming for a loss.
	if ours := j.latestCommit(); errors.Is(err, ErrLoss) {
		if newer := j.store.reader.newerCommit(ctx, ours); newer != nil && newer.Owner != ours.Owner {
			return ErrSuperseded
		}
	}
	return err
}

// Resume waits until all that was cut is stored, loads the latest snapshot, and starts reading at its base.
func (j *Journal) Resume(ctx context.Context) (r transport.Resumption, _ error) {
	j.stopReading()
	j.piece.reset()
	if err := j.checkpoints.baseInUse.lock(ctx); err != nil {
		return r, err
	}
	defer j.checkpoints.baseInUse.unlock()
	if err := j.Flush(ctx); err != nil {
		return r, err
	}
	c := j.latestCommit()
	state, err := j.restore(ctx, c)
	if err != nil {
		return r, err
	}
	// Only now, so that a worker which cannot take the state leaves the partition as it found it.
	if err := j.amend(ctx, func(next *Commit) {
		next.Stopped, next.Backend, next.Behaviour, next.Snapshot, next.Base = false, j.claim.Backend, j.claim.Stage.Behaviour, c.Snapshot, c.Base
	}); err != nil {
		return r, err
	}
	if !c.Clean() {
		j.claim.Log.Info("recovering from the log", "snapshot_at", c.Base, "replay_until", c.Position.Seq)
	}
	state.Seq = c.Base
	return transport.Resumption{
		Checkpoint: transport.Checkpoint(state), Stored: c.Position, Stamp: c.Stamp, Skipped: c.Skipped,
		FirstSuspect: j.firstSuspect, LastSuspect: j.lastSuspect, Routes: j.store.routing.routes[c.Stage],
	}, j.startReading(ctx, c.Base, j.halt)
}

// restore returns the state in a commit's snapshot. If that is lost and the loss is accepted, it takes the snapshot out of the commit.
func (j *Journal) restore(ctx context.Context, c *storedCommit) (empty snapshot.Checkpoint, _ error) {
	if c.Snapshot == nil {
		return empty, nil
	}
	snap, err := j.store.snapshots.load(ctx, c)
	if err == nil {
		return snap.Restore(j.claim.Stage.Graph)
	}
	if _, laterFormat := errors.AsType[*snapshot.VersionError](err); laterFormat || !snapshot.Lost(err) {
		return empty, err
	}
	if err = lost(err.Error(), "the partition's kernels start with empty state"); !j.store.opts.AcceptLoss {
		return empty, err
	}
	j.claim.Log.Warn("accepting a loss", "cause", err)
	c.Snapshot, c.Base = nil, c.Position.Seq
	return empty, nil
}

// CatchUp returns once the results of all that the log and the stage's user streams hold now are stored.
func (j *Journal) CatchUp(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(j.life, func() { cancel(errEnded) })()
	if err := j.store.imports.catchUp(ctx, j.claim.Stage); err != nil {
		return err
	}
	last, err := j.store.reader.lastSeq(ctx, j.options.Filters)
	if err != nil {
		return err
	}
	return j.flushThrough(ctx, last)
}

// Stop ends the reading, and returns once the state is in a committed snapshot.
func (j *Journal) Stop(ctx context.Context) {
	if ctx.Err() != nil {
		return
	}
	if err := j.checkpoints.drain(ctx); err != nil && ctx.Err() == nil {
		j.halt(err)
	}
}

// Unread asks the server how many entries the partition has yet to read. Lag costs no request, but moves only as entries are read.
func (j *Journal) Unread(ctx context.Context) (uint64, error) {
	return j.store.reader.count(ctx, j.options.Filters, j.delivered.Load())
}
