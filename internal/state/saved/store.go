package saved

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/provision"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/halt"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// Options says which pipeline a worker runs, and what it may overlook.
type Options struct {
	Bus  *bus.Conn
	Plan *plan.Plan
	Log  *slog.Logger // nil discards

	AcceptLoss halt.Accepted
}

// Store is a core pipeline's saved state, as one worker uses it. It is safe for concurrent use.
type Store struct {
	*bucket
	opts Options
}

// Open fits what a pipeline has saved to the plan. Whatever would lose state or repeat results is refused before anything is changed.
// Workers may all call it at once, but none of another version may be running.
//
// It declares the object store's subjects optional. If no stage has anything to save, it creates nothing and needs no permission.
func Open(ctx context.Context, opts Options) (*Store, error) {
	b, err := newBucket(opts.Bus, opts.Plan.Name, opts.Log)
	if err != nil {
		return nil, err
	}
	opts.Bus.Optional(b.owns)
	s, needed := &Store{bucket: b, opts: opts}, slices.ContainsFunc(opts.Plan.Stages, Needed)
	ctx, release := b.guard(ctx)
	defer release()
	err = s.open(ctx, needed)
	if _, blocked := errors.AsType[*blockedError](err); blocked {
		return nil, err
	}
	if err := explain(ctx, err); err != nil && (needed || !errors.Is(err, ErrUnavailable)) {
		return nil, err
	}
	return s, nil
}

func (s *Store) open(ctx context.Context, create bool) error {
	info, err := s.bucket.open(ctx, create)
	switch {
	case err != nil || info == nil:
		return err
	case hasManifest(info):
		return ErrDurable
	}
	r, err := s.upgrade(ctx)
	if err != nil {
		return err
	}
	s.removeUnused(ctx, r)
	if provision.UnderReplicated(info.Config) {
		s.upkeep(ctx, func(ctx context.Context) { _, _ = provision.Replicate(ctx, s.js, s.stream()) }) // the next start tries again
	}
	return nil
}

// upgrade stores the record as the plan needs it, and returns it.
func (s *Store) upgrade(ctx context.Context) (*record, error) {
	for {
		stored, revision, err := s.read(ctx)
		if err != nil {
			return nil, err
		}
		if stored.Spent {
			return nil, fmt.Errorf("the pipeline has run with durable: true since it last saved its state, but the object store %s has lost that run's manifest. "+
				"Start it with durable: true once, and stop it with SIGTERM. %s", s.name(), afreshAdvice(s.pipeline))
		}
		if stored.Sealed != nil {
			s.log.Warn("a change to durable was cut short, and is undone; the stream that it made still stores results, so delete it", "stream", names.Stream(s.pipeline))
		}
		next, err := (&upgrader{bucket: s.bucket, opts: s.opts, stored: stored}).run(ctx)
		if err != nil || next.encode() == stored.encode() {
			return next, err
		}
		done, err := s.write(ctx, next, revision)
		if errors.Is(explain(ctx, err), ErrUnavailable) && len(next.Stages) > 0 && !stored.lastSavedAt().IsZero() {
			return nil, &blockedError{cause: causeOf(ctx, err)}
		}
		if done || err != nil {
			return next, err
		}
	}
}

// State is what a partition goes on from.
type State struct {
	Checkpoint snapshot.Checkpoint        // in the layout of the stage's graph
	Streams    map[string]stream.Position // by topic; one that is absent begins at its start
	SavedAt    time.Time                  // zero if nothing was ever saved
	Crashed    bool                       // an earlier owner has run since then, and did not save
}

// Partition is one worker's claim on a partition's saved state. It is safe for concurrent use.
type Partition struct {
	store *Store // nil if the stage has nothing to save
	stage *plan.Stage
	index int

	mu    sync.Mutex
	entry partitionRecord // as this owner last stored it, except that Running is the earlier owner's
}

// Claim makes this worker a partition's owner, after which no earlier one can save it. incarnation is that of its lease.
//
// If the record can be read but not written, as in a full account, the error is an [ErrUnavailable] and the
// Partition is not nil: it loads what was saved, and saves if there is room by then and no other worker has claimed it.
func (s *Store) Claim(ctx context.Context, st *plan.Stage, index int, incarnation uint64) (*Partition, error) {
	p := &Partition{stage: st, index: index}
	if !Needed(st) {
		return p, nil
	}
	p.store = s
	token := rand.Text()[:8]
	var before, claimed *partitionRecord
	guarded, release := s.guard(ctx)
	defer release()
	err := explain(guarded, s.update(guarded, func(r *record) error {
		stored, err := p.entryIn(r)
		switch {
		case err != nil:
			return err
		case stored.Token == token:
		case stored.Running && stored.Incarnation > incarnation:
			return ErrSuperseded
		default:
			r.Epoch++
			before = new(*stored)
			stored.owner, stored.Running = owner{Epoch: r.Epoch, Token: token, Incarnation: incarnation}, true
		}
		claimed = new(*stored)
		return nil
	}))
	if errors.Is(err, ErrUnavailable) {
		return p.unclaimed(ctx), err
	} else if err != nil {
		return nil, err
	}
	p.entry, p.entry.Running = *claimed, before.Running
	return p, nil
}

// unclaimed returns p in the place of the owner that the record names, or nil if that cannot be read.
func (p *Partition) unclaimed(ctx context.Context) *Partition {
	ctx, release := p.store.conn.Guard(ctx, p.store.readsOn)
	defer release()
	r, _, err := p.store.read(ctx)
	if err != nil {
		return nil
	}
	stored, err := p.entryIn(r)
	if err != nil {
		return nil
	}
	p.entry = *stored
	return p
}

func (p *Partition) entryIn(r *record) (*partitionRecord, error) {
	if s := r.Stages[p.stage.Name]; r.Sealed != nil || s == nil || len(s.Partitions) != p.stage.Partitions {
		return nil, fmt.Errorf("the saved state of stage %s was discarded, or is now that of another version of the pipeline; start this worker again, with the latest", p.stage.Name)
	}
	return r.partition(p.stage.Name, p.index), nil
}

// Load returns the state of the last clean stop. It may be called again, and reads it afresh each time.
func (p *Partition) Load(ctx context.Context) (State, error) {
	if p.store == nil {
		return State{}, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	ctx, release := p.store.conn.Guard(ctx, p.store.readsOn)
	defer release()
	snap, err := p.store.load(ctx, &p.entry)
	if snapshot.Lost(err) {
		if err = p.acceptLoss(ctx, err); err == nil {
			snap, err = p.store.load(ctx, &p.entry)
		}
	}
	if err != nil {
		return State{}, err
	}
	state := State{Streams: maps.Clone(p.entry.Streams), SavedAt: p.entry.SavedAt, Crashed: p.entry.Running}
	if state.Checkpoint, err = snap.Restore(p.stage.Graph); p.entry.Snapshot == nil {
		state.Checkpoint.Kernels = nil
	}
	return state, err
}

// acceptLoss returns the error for a snapshot that is missing or corrupt or, if that is accepted, goes on without it.
func (p *Partition) acceptLoss(ctx context.Context, cause error) error {
	s := p.store
	r, _, err := s.read(ctx)
	if err != nil {
		return err
	}
	if stored := r.partition(p.stage.Name, p.index); stored == nil || stored.owner != p.entry.owner {
		return ErrSuperseded // its successor has replaced the snapshot
	}
	// The ID that is printed covers every snapshot that has been saved so far, and none that is saved later.
	id := halt.New("saved", s.pipeline)
	if !s.opts.AcceptLoss.Covers(id.UpTo(uint64(p.entry.SavedAt.UnixMicro()))) {
		return fmt.Errorf("the state that was saved at %s is lost: %w. Restore the object store from a backup, or run with %s, and the kernels of this partition start empty. %s",
			p.entry.SavedAt.Format(time.RFC3339), cause, id.UpTo(uint64(r.lastSavedAt().UnixMicro())).LossFlag(), afreshAdvice(s.pipeline))
	}
	s.log.Warn("accepting a loss: the kernels start empty", "stage", p.stage.Name, "partition", p.index, "cause", cause)
	p.entry.Snapshot, p.entry.Streams = nil, maps.Clone(p.entry.Streams)
	for _, in := range p.stage.Inputs {
		if in.Start == plan.StartLastPerSubject { // the reference data went with the state
			delete(p.entry.Streams, in.Topic)
		}
	}
	return nil
}

// Save stores a clean stop: the kernels' state, and by topic how far each stream is reflected in it.
// A topic that is left out keeps the position that was saved before. If Save fails, the earlier stop stays whole.
func (p *Partition) Save(ctx context.Context, c snapshot.Checkpoint, streams map[string]stream.Position) error {
	if p.store == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s, next, snap := p.store, p.entry, snapshot.Capture(p.stage.Graph, c)
	ctx, release := s.guard(ctx)
	defer release()
	ref, err := s.store(ctx, snapshot.ID{Stage: p.stage.Name, Index: p.index, Epoch: next.Epoch}, snap)
	if err != nil {
		return explain(ctx, err)
	}
	next.setState(snap, ref)
	next.Running, next.SavedAt, next.Streams = false, time.Now().UTC(), map[string]stream.Position{}
	maps.Copy(next.Streams, p.entry.Streams)
	maps.Copy(next.Streams, streams)
	var replaced *snapshot.Ref
	if err := s.update(ctx, func(r *record) error {
		stored := r.partition(p.stage.Name, p.index)
		switch {
		case stored != nil && stored.SavedAt.Equal(next.SavedAt): // the answer to an earlier attempt was lost
		case stored == nil || r.Sealed != nil || stored.owner != next.owner:
			return ErrSuperseded
		default:
			replaced, *stored = stored.Snapshot, next
		}
		return nil
	}); err != nil {
		return explain(ctx, err)
	}
	if p.entry = next; replaced != nil {
		s.upkeep(ctx, func(ctx context.Context) { s.snapshots.Remove(ctx, *replaced) })
	}
	return nil
}
