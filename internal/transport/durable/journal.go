package durable

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
)

// Runner is what a journal needs of the loop that runs its partition.
type Runner interface {
	Run(context.Context) error
	Checkpoint(context.Context) (snapshot.Checkpoint, error)
}

// Journal is one partition's view of the log, from a worker's claim until the partition stops or is superseded.
type Journal struct {
	entries     *entryReader
	commits     *committer
	ticks       *tickWriter
	checkpoints *checkpointer

	store *Store
	claim Claim
	life  context.Context // ends with Run
	halt  context.CancelCauseFunc
}

// Claim commits a higher epoch, after which no earlier owner can store anything. Call Run next.
func (s *Store) Claim(ctx context.Context, c Claim) (*Journal, error) {
	c.Log = cmp.Or(c.Log, s.opts.Log)
	ctx, release := s.reader.cancelOnDenial(ctx)
	defer release()
	first, err := (&claimer{Claim: c, reader: s.reader, writer: s.writer, losses: s.losses, opts: s.opts}).run(ctx)
	if err != nil {
		return nil, err
	}
	p, filters, partitions := s.opts.Plan, s.routing.filters(c.Stage, c.Index), s.routing.partitions
	j := &Journal{store: s, claim: c}
	j.life, j.halt = context.WithCancelCause(context.Background())
	j.entries = &entryReader{
		conn: s.opts.Bus, stop: s.stops.of(c.Stage.Name), limitMoved: make(chan struct{}, 1),
		options: streamreader.Options{Stream: s.reader.stream, Filters: filters, Log: c.Log, ReadersPerConn: partitions},
	}
	j.entries.limit.Store(noLimit)
	j.commits = &committer{
		writer: s.writer, pipeline: p.Name, checkLease: c.CheckLease, stored: first, next: first.Commit,
		wake: make(chan struct{}, 1), changed: make(chan struct{}),
	}
	j.ticks = &tickWriter{conn: s.opts.Bus, subject: names.Tick(p.Name, c.Stage.Name, c.Index), watermark: s.watermarks[c.Stage.Name], wanted: make(chan struct{}, 1)}
	j.checkpoints = &checkpointer{
		reader: s.reader, snapshots: s.snapshots, losses: s.losses, commits: j.commits, entries: j.entries,
		graph: c.Stage.Graph, filters: filters, period: snapshotPeriod(p), maxAge: p.Storage.MaxAge,
		idleLag:   uint64(2*partitions + 2), // or idle partitions would commit for ever, to get past each other's commits
		advancing: semaphore.NewWeighted(1), baseInUse: semaphore.NewWeighted(1), advancedAt: time.Now(),
	}
	return j, nil
}

// Transport returns the source, the sink and the recovery of the partition that was claimed. Call it once.
//
// With them, the origins of each entry, their stamps and times, and the order of their results depend
// on nothing but the log. That is what lets a replay find where an earlier run had got to.
func (j *Journal) Transport() transport.Transport {
	source, sink := newLogSource(j), newCommitTracker(j.commits, j.store.opts.Plan, j.claim.Stage)
	return transport.Transport{Source: source, Sink: sink, Recovery: &logRecovery{Journal: j, source: source, sink: sink}}
}

// Run runs a partition that was made with this journal, and returns why it ended, or nil after a drain.
func (j *Journal) Run(ctx context.Context, runner Runner) error {
	ctx, release := j.store.reader.cancelOnDenial(ctx)
	defer release()
	defer context.AfterFunc(ctx, func() { j.halt(context.Cause(ctx)) })()
	j.checkpoints.runner = runner
	runImports := func(ctx context.Context) error { return j.store.imports.run(ctx, j.claim) }
	var parts sync.WaitGroup
	for _, run := range []func(context.Context) error{j.commits.run, j.checkpoints.run, j.ticks.run, runImports} {
		parts.Go(func() {
			if err := run(j.life); err != nil {
				j.halt(err)
			}
		})
	}
	err := runner.Run(j.life)
	j.halt(errEnded)
	parts.Wait()
	j.entries.close()
	// A worker that was frozen must not take its successor's trimming for a loss.
	if ours := j.commits.latest(); errors.Is(err, ErrLoss) {
		if newer := j.store.reader.newerCommit(ctx, ours); newer != nil && newer.Owner != ours.Owner {
			return ErrSuperseded
		}
	}
	return err
}

// catchUp returns once the results of all that the log and the stage's user streams hold now are stored.
func (j *Journal) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(j.life, func() { cancel(errEnded) })()
	if err := j.store.imports.catchUp(ctx, j.claim.Stage); err != nil {
		return err
	}
	last, err := j.store.reader.lastSeq(ctx, j.entries.options.Filters)
	if err != nil {
		return err
	}
	return j.commits.flushThrough(ctx, last)
}

// Unread asks the server how many entries the partition has yet to read. The source's Lag costs no request, but moves only as entries are read.
func (j *Journal) Unread(ctx context.Context) (uint64, error) {
	return j.store.reader.count(ctx, j.entries.options.Filters, j.entries.delivered.Load())
}
