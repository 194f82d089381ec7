package durable

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/announce"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Runner is what a journal needs of the loop that runs its partition.
type Runner interface {
	Run(context.Context) error
	Checkpoint(context.Context) (snapshot.Checkpoint, error)
	DeadLetterCounter
}

// Journal is one partition's view of the log, from a worker's claim until the partition stops or is superseded.
type Journal struct {
	stale   staleRows
	restart func(context.Context) error // as in [transport.Controls]; set before any entry is read

	entries       *entryReader
	commits       *committer
	ticks         *tickWriter
	checkpoints   *checkpointer
	announcements *announce.Coalescer

	// What the partition runs, and on what. A reload changes them, while the claim's Stage stays that of the store's plan.
	code    *plan.Stage
	backend string

	store *Store
	claim Claim
	life  context.Context // ends with Run
	halt  context.CancelCauseFunc
}

// Claim is a worker's request to run one partition.
type Claim struct {
	Stage   *plan.Stage // of the store's plan, or of a version that was reloaded since
	Index   int
	Backend string
	Log     *slog.Logger // nil is the store's
	// CheckLease returns nil while the worker has the lease. Safety does not rest on it. It keeps two workers from
	// superseding each other in turn, and a former owner from publishing results that core subscribers would see.
	CheckLease func(context.Context) error
}

// Claim commits a higher epoch, after which no earlier owner can store anything. Call Run next.
func (s *Store) Claim(ctx context.Context, c Claim) (*Journal, error) {
	c.Log = cmp.Or(c.Log, s.opts.Log)
	ctx, release := s.reader.cancelOnDenial(ctx)
	defer release()
	claiming := &claimer{Claim: c, reader: s.reader, writer: s.writer, losses: s.losses, replays: s.replays, opts: s.opts}
	first, err := claiming.run(ctx)
	if err != nil {
		return nil, s.namer.withFlag(ctx, err)
	}
	code := c.Stage
	c.Stage = s.opts.Plan.Stage(code.Name)
	p, filters, partitions := s.opts.Plan, s.routing.filters(c.Stage, c.Index), s.routing.partitions
	j := &Journal{code: code, backend: c.Backend, store: s, claim: c}
	j.stale.reached = make(chan struct{}, 1)
	j.life, j.halt = context.WithCancelCause(context.Background())
	j.entries = &entryReader{
		conn: s.opts.Bus, stop: s.stops.of(c.Stage.Name), limitMoved: make(chan struct{}, 1),
		options: streamreader.Options{Stream: s.reader.stream, Filters: filters, Log: c.Log, ReadersPerConn: partitions},
	}
	j.entries.limit.Store(noLimit)
	j.commits = &committer{
		writer: s.writer, answerer: newAnswerer(s.opts.Bus, p, c.Log), pipeline: p.Name, version: s.opts.Version, checkLease: c.CheckLease, stored: first, next: first.Commit,
		wake: make(chan struct{}, 1), changed: make(chan struct{}), delivered: j.entries.delivered.Load,
	}
	if c.Stage.Timing.Sends {
		j.commits.watermarkSubject = names.Watermark(p.Name, c.Stage.Name, c.Index)
	}
	j.entries.options.OnConsumer = func(name string) { j.commits.consumer.Store(&name) }
	j.ticks = newTickWriter(s, c, ring.Time(claiming.checkedAt.UnixNano()))
	j.announcements = announce.New(c.Stage.Partitions, j.storeAnnouncement)
	j.checkpoints = &checkpointer{
		reader: s.reader, snapshots: s.snapshots, losses: s.losses, commits: j.commits, entries: j.entries,
		graph: code.Graph, filters: filters, period: snapshotPeriod(p), maxAge: p.Storage.MaxAge,
		idleLag:   uint64(2*partitions + 2), // or idle partitions would commit for ever, to get past each other's commits
		advancing: semaphore.NewWeighted(1), baseInUse: semaphore.NewWeighted(1), advancedAt: time.Now(),
	}
	return j, nil
}

// storeAnnouncement needs no guard, like a tick. It waits for the stream's answer, since nobody asks for an announcement again.
func (j *Journal) storeAnnouncement(ctx context.Context, a transport.Announcement) error {
	data, _ := json.Marshal(a) // nothing in it can fail to encode
	ctx, cancel := context.WithTimeout(ctx, 2*jsapi.FirstTimeout)
	defer cancel()
	_, err := j.store.writer.sendLast(ctx, &nats.Msg{Subject: names.StoredAnnouncements(j.store.opts.Plan.Name, j.claim.Stage.Name), Data: data})
	if err != nil {
		_ = jsapi.Sleep(ctx, jsapi.RetryDelay) // a full log refuses at once
	}
	return err
}

// Transport returns the source, the sink and the recovery of the partition that was claimed. Call it once.
//
// With them, the origins of each entry, their stamps and times, and the order of their results depend
// on nothing but the log. That is what lets a replay find where an earlier run had got to.
func (j *Journal) Transport() transport.Transport {
	source, sink := newLogSource(j), newCommitTracker(j.commits, newSenderPacer(j), j.store.opts.Plan, j.code)
	if sink.pacer != nil {
		source.readAhead = sink.pacer.readAhead
	}
	return transport.Transport{Source: source, Sink: sink, Recovery: &logRecovery{Journal: j, source: source, sink: sink}}
}

// Run runs a partition that was made with this journal, and returns why it ended, or nil after a drain.
func (j *Journal) Run(ctx context.Context, runner Runner) error {
	ctx, release := j.store.reader.cancelOnDenial(ctx)
	defer release()
	defer context.AfterFunc(ctx, func() { j.halt(context.Cause(ctx)) })()
	j.checkpoints.runner = runner
	runImports := func(ctx context.Context) error { return j.store.imports.run(ctx, j.claim, runner) }
	var parts sync.WaitGroup
	for _, run := range []func(context.Context) error{j.commits.run, j.checkpoints.run, j.ticks.run, runImports, j.reloadAtCuts} {
		parts.Go(func() {
			if err := run(j.life); err != nil {
				j.halt(err)
			}
		})
	}
	parts.Go(func() { j.announcements.Run(j.life) })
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
	return j.store.namer.withFlag(ctx, err)
}

// claimer makes a worker the owner of a partition, by committing a higher epoch.
type claimer struct {
	Claim
	opts    Options
	reader  *logReader
	writer  *batchWriter
	losses  *lossDetector
	replays *replayChecker

	checkedAt time.Time // by the server's clock
}

// run returns the new owner's first commit. It starts again whenever another commit gets in between.
func (cl *claimer) run(ctx context.Context) (storedCommit, error) {
	for {
		c, err := cl.reader.commit(ctx, Partition{cl.Stage.Name, cl.Index}, true)
		if err == nil {
			err = cl.CheckLease(ctx) // after the read, so that a worker which was frozen before it supersedes nobody
		}
		if err == nil {
			err = cl.check(ctx, &c)
		}
		if err == nil {
			c.Epoch, c.Owner, c.Count = c.Epoch+1, rand.Text()[:8], 0
			c.seq, err = cl.writer.write(ctx, &batch{}, c.message(cl.reader.pipeline))
		}
		if !errors.Is(err, ErrSuperseded) && !errors.Is(err, errGuardGone) {
			return c, err
		}
	}
}

// check refuses a commit that this worker cannot go on from. If a loss is accepted, it changes the commit to go on without what is lost.
func (cl *claimer) check(ctx context.Context, c *storedCommit) error {
	if c.missing() {
		return commitLost(cl.reader.pipeline, c.Partition)
	}
	if err := cl.checkVersion(c, cl.Stage); err != nil {
		return err
	}
	if err := cl.replays.check(ctx, c, cl.Stage, cl.Backend); err != nil {
		return err
	}
	if err := cl.checkReceivers(ctx); err != nil {
		return err
	}
	info, loss := cl.losses.check(ctx, c)
	if info != nil {
		cl.checkedAt = info.TimeStamp
	}
	if !errors.Is(loss, ErrLoss) {
		return loss
	}
	if cl.reader.newerCommit(ctx, c) != nil { // a later commit has let the stream be trimmed
		return ErrSuperseded
	}
	if info == nil || idOf(info) != cl.losses.streamID {
		return loss
	}
	gap, err := cl.losses.highestGap(ctx, info)
	if err != nil {
		return err
	}
	id := removal(info, gap)
	if lastTrimmed(info) > c.Base { // or else the trimming since the halt took nothing of this partition's
		id = id.UpTo(lastTrimmed(info))
	}
	if !cl.opts.AcceptLoss.Covers(id) {
		return loss
	}
	cl.Log.Warn("accepting a loss", "cause", lostPart(loss))
	c.acceptLoss(info, gap)
	return nil
}

// checkReceivers keeps a worker that has run since before a change of partitions from sending keys to their former owners.
func (cl *claimer) checkReceivers(ctx context.Context) error {
	for _, link := range cl.Stage.LinksOut {
		c, err := cl.reader.commit(ctx, Partition{link.To.Name, 0}, false)
		if err == nil && !c.missing() {
			err = cl.checkVersion(&c, link.To)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkVersion refuses a commit whose stage has another number of partitions than planned, or reads other things.
func (cl *claimer) checkVersion(c *storedCommit, st *plan.Stage) error {
	if c.Partitions != st.Partitions || c.Shape != shapeOf(cl.reader.pipeline, st) {
		return fmt.Errorf("stage %s is now stored for another version of the pipeline; start this worker again, with the latest", st.Name)
	}
	return nil
}
