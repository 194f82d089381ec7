package durable

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// Claim is a worker's bid to run one partition.
type Claim struct {
	Stage   *plan.Stage
	Index   int
	Backend string
	Log     *slog.Logger
	// Hold returns nil while the worker has the lease. Safety does not rest on it: it keeps
	// two workers from taking turns, and a zombie's refused results from core subscribers.
	Hold func(context.Context) error
}

// Journal is one owner's time at a partition. It is a [stage.Journal].
type Journal struct {
	store     *Store
	partition Partition
	planned   *plan.Stage
	backend   string
	hold      func(context.Context) error
	log       *slog.Logger
	filters   []string

	stage *partition.Runner
	life  context.Context // ends with Run
	halt  context.CancelCauseFunc

	reading
	writing

	basing   turn // had by whoever is moving the base
	loading  turn // had while the base changes, or its snapshot is read
	rebased  time.Time
	seenEnd  uint64        // the stream's last sequence at the previous look of an idle partition
	lastCost time.Duration // of storing a periodic snapshot

	suspect                   partition.RecordID // alone in flight at the last failure
	firstSuspect, lastSuspect uint64
}

// turn is a lock that can be waited for under a context: whoever has it may be sitting out an outage.
type turn chan struct{}

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t turn) give() { <-t }

// Claim commits a higher epoch, after which no earlier owner can store anything. Call Run next.
func (s *Store) Claim(ctx context.Context, c Claim) (*Journal, error) {
	p := Partition{c.Stage.Name, c.Index}
	j := &Journal{
		store: s, partition: p, planned: c.Stage, backend: c.Backend, hold: c.Hold, log: cmp.Or(c.Log, s.log),
		filters: s.filtersOf(c.Stage, c.Index), rebased: time.Now(), basing: make(turn, 1), loading: make(turn, 1),
	}
	j.ready, j.kick, j.changed = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{})
	j.wantsTick = make(chan struct{}, 1)
	j.cutoff.Store(noLimit)
	j.life, j.halt = context.WithCancelCause(context.Background())
	ctx, release := s.guard(ctx)
	defer release()
	for {
		switch err := j.claim(ctx); {
		case err == nil:
			j.next, j.line = j.stored.Commit, s.finishLine(p.Stage)
			return j, nil
		case !errors.Is(err, ErrSuperseded) && !errors.Is(err, errGone):
			return nil, err
		}
	}
}

func (j *Journal) claim(ctx context.Context) error {
	s := j.store
	h, err := s.head(ctx, j.partition, true)
	if err == nil {
		err = j.hold(ctx) // after the read, so that a worker which was frozen before it supersedes nobody
	}
	if err == nil {
		err = j.check(ctx, &h)
	}
	if err != nil {
		return err
	}
	h.Epoch, h.Owner, h.Count = h.Epoch+1, rand.Text()[:8], 0
	h.seq, err = s.write(ctx, &batch{}, s.record(&h))
	j.stored = h
	return err
}

// check refuses a commit that this worker cannot go on from, or mends it if a loss is accepted.
func (j *Journal) check(ctx context.Context, h *head) error {
	s := j.store
	switch {
	case h.missing():
		return s.commitGone(j.partition)
	case !s.agrees(h, j.planned):
		return outdated(j.planned)
	case h.Clean() || s.opts.AcceptReplay:
	case h.Behaviour != j.planned.Behaviour:
		return replayRefusal(h, "other code or parameters", "the earlier version")
	case h.Backend != j.backend:
		return replayRefusal(h, "the "+h.Backend+" backend", "it with --backend "+h.Backend)
	}
	if err := j.checkReceivers(ctx); err != nil {
		return err
	}
	info, err := s.verify(ctx, h)
	if errors.Is(err, ErrLoss) && info != nil && s.opts.AcceptLoss {
		j.log.Warn("accepting a loss", "cause", err)
		h.forgive(info)
		return nil
	}
	return j.unlessSuperseded(ctx, h, err)
}

// checkReceivers keeps a worker that has run since before a change of partitions from sending keys to their former owners.
func (j *Journal) checkReceivers(ctx context.Context) error {
	for _, link := range j.planned.LinksOut {
		h, err := j.store.head(ctx, Partition{link.To.Name, 0}, false)
		if err != nil {
			return err
		}
		if !h.missing() && !j.store.agrees(&h, link.To) {
			return outdated(link.To)
		}
	}
	return nil
}

func (s *Store) agrees(h *head, st *plan.Stage) bool {
	return h.Partitions == st.Partitions && h.Shape == layoutOf(s.pipeline, st).shape()
}

func outdated(st *plan.Stage) error {
	return fmt.Errorf("stage %s is now stored for another version of the pipeline; start this worker again, with the latest", st.Name)
}

// unlessSuperseded keeps a worker that has been away from taking its successor's trimming for a loss.
func (j *Journal) unlessSuperseded(ctx context.Context, ours *head, err error) error {
	if !errors.Is(err, ErrLoss) {
		return err
	}
	if h, readErr := j.store.head(ctx, j.partition, false); readErr == nil && h.seq > ours.seq && (h.Owner != ours.Owner || j.stage == nil) {
		return ErrSuperseded
	}
	return err
}

// Run runs a stage that was made with this journal, and returns why it ended, or nil after a drain.
func (j *Journal) Run(ctx context.Context, s *partition.Runner) error {
	guarded, release := j.store.guard(ctx)
	defer release()
	j.stage = s
	defer context.AfterFunc(guarded, func() { j.halt(context.Cause(guarded)) })()
	var helpers sync.WaitGroup
	for _, work := range []func(context.Context) error{j.commitAll, j.keepSnapshots, j.tellTime, j.runImports} {
		helpers.Go(func() {
			if err := work(j.life); err != nil {
				j.halt(err)
			}
		})
	}
	err := s.Run(j.life)
	j.halt(errEnded)
	helpers.Wait()
	j.stopReading()
	ours := j.latest()
	return j.unlessSuperseded(guarded, &ours, err)
}

var errEnded = errors.New("the partition has stopped")

// Resume implements [stage.Journal].
func (j *Journal) Resume(ctx context.Context) (r partition.Resumption, _ error) {
	j.stopReading()
	j.piece.reset()
	if err := j.loading.take(ctx); err != nil {
		return r, err
	}
	defer j.loading.give()
	if err := j.Flush(ctx); err != nil {
		return r, err
	}
	h := j.latest()
	snap, err := j.restore(ctx, &h)
	if err == nil && snap != nil {
		r.Now, r.Clock, r.TickStamp = snap.Now, snap.Clock, snap.TickStamp
		r.Kernels, err = snap.For(j.planned.Graph)
	}
	if err != nil {
		return r, err
	}
	// Only now, so that a worker which cannot take the state leaves the partition as it found it.
	if err := j.amend(ctx, func(next *Commit) {
		next.Stopped, next.Backend, next.Behaviour, next.Snapshot, next.Base = false, j.backend, j.planned.Behaviour, h.Snapshot, h.Base
	}); err != nil {
		return r, err
	}
	if !h.Clean() {
		j.log.Info("recovering from the log", "snapshot_at", h.Base, "replay_until", h.Position.Seq)
	}
	r.Seq, r.Stored, r.Stamp, r.Skipped = h.Base, h.Position, h.Stamp, h.Skipped
	r.FirstSuspect, r.LastSuspect, r.Routes = j.firstSuspect, j.lastSuspect, j.store.routes[j.partition.Stage]
	return r, j.startReading(ctx, h.Base)
}

// restore loads a commit's snapshot. If that is lost and the loss is accepted, it takes it out of the commit.
func (j *Journal) restore(ctx context.Context, h *head) (*snapshot.Snapshot, error) {
	snap, err := j.store.load(ctx, &h.Commit)
	_, later := errors.AsType[*snapshot.VersionError](err)
	if later || !errors.Is(err, snapshot.ErrMissing) && !errors.Is(err, snapshot.ErrCorrupt) {
		return snap, err
	}
	if err = lost(err.Error(), "the partition's kernels start with empty state"); !j.store.opts.AcceptLoss {
		return nil, err
	}
	j.log.Warn("accepting a loss", "cause", err)
	h.Snapshot, h.Base = nil, h.Position.Seq
	return nil, nil
}
