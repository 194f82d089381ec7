package saved

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/halt"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// State is what a partition goes on from.
type State struct {
	Checkpoint snapshot.Checkpoint        // in the layout of the stage's graph
	Streams    map[string]stream.Position // by topic; one that is absent begins at its start
	Backlog    []byte                     // as it was given to Save
	SavedAt    time.Time                  // zero if nothing was ever saved
	Crashed    bool                       // an earlier owner has run since then, and did not save
}

// Partition is one worker's claim on a partition's saved state. It is safe for concurrent use.
type Partition struct {
	store       *Store // nil if the stage has nothing to save
	plan        *plan.Plan
	stage       *plan.Stage // one of plan's; Reload changes both under mu
	index       int
	incarnation uint64 // of the lease

	mu       sync.Mutex
	recordID string          // of the record that entry is from
	entry    partitionRecord // as this owner last stored it, except that Running is the earlier owner's
}

// Claim makes this worker a partition's owner, after which no earlier one can save it. incarnation is that of its lease.
//
// If the record can be read but not written, as in a full account, the error is an [ErrUnavailable] and the
// Partition is not nil: it loads what was saved, and saves if there is room by then and no other worker has claimed it.
func (s *Store) Claim(ctx context.Context, st *plan.Stage, index int, incarnation uint64) (*Partition, error) {
	p := &Partition{plan: s.opts.Plan, stage: st, index: index, incarnation: incarnation}
	if !Needed(st) {
		return p, nil
	}
	p.store = s
	guarded, release := s.guard(ctx)
	defer release()
	var crashed bool
	claim := func() (err error) {
		p.entry, err = p.claim(guarded, func(stored *partitionRecord) bool {
			crashed = stored.Running
			return !stored.Running || stored.Incarnation <= incarnation
		})
		return err
	}
	err := claim()
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if err = s.recreate(guarded); err == nil {
			err = claim()
		}
	}
	if err = explain(guarded, err); errors.Is(err, ErrUnavailable) {
		return p.unclaimed(ctx), err
	} else if err != nil {
		return nil, err
	}
	p.entry.Running = crashed
	return p, nil
}

// claim stores a new owner in the partition's entry, if mayReplace allows that, and returns the entry. A record that is gone is created again.
func (p *Partition) claim(ctx context.Context, mayReplace func(stored *partitionRecord) bool) (partitionRecord, error) {
	token, earlier := rand.Text()[:8], p.entry.Epoch
	var claimed partitionRecord
	var recordID string
	if err := p.store.update(ctx, func(r *record) error {
		if r.Epoch == 0 && r.Stages == nil && !r.Spent {
			r.Stages = newStageRecords(p.plan)
		}
		stored, err := p.entryIn(r)
		switch {
		case err != nil:
			return err
		case stored.Token == token:
		case !mayReplace(stored):
			return ErrSuperseded
		default:
			r.ID, r.Epoch = cmp.Or(r.ID, token), max(r.Epoch, earlier)+1
			stored.owner, stored.Running = owner{Epoch: r.Epoch, Token: token, Incarnation: p.incarnation}, true
		}
		claimed, recordID = *stored, r.ID
		return nil
	}); err != nil {
		return partitionRecord{}, err
	}
	p.recordID = recordID
	return claimed, nil
}

// recreate creates the object store, if it is gone.
func (s *Store) recreate(ctx context.Context) error {
	info, err := s.create(ctx)
	if hasManifest(info) {
		return ErrDurable
	}
	s.seen.Store(0) // a new store's revisions start again
	return err
}

// reclaim claims the partition in a record that has replaced the one that p was claimed in. It yields to a later owner, and to an import.
func (p *Partition) reclaim(ctx context.Context) error {
	if err := p.store.recreate(ctx); err != nil {
		return err
	}
	claimed, err := p.claim(ctx, func(stored *partitionRecord) bool {
		imported := stored.owner == owner{} && !stored.SavedAt.IsZero()
		return !imported && stored.Incarnation <= p.incarnation
	})
	if err == nil {
		p.entry.owner = claimed.owner
		p.store.log.Warn("the saved state was removed while the partition ran, and is saved anew", "stage", p.stage.Name, "partition", p.index, "object_store", p.store.name())
	}
	return err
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
	p.entry, p.recordID = *stored, r.ID
	return p
}

func (p *Partition) entryIn(r *record) (*partitionRecord, error) {
	if s := r.Stages[p.stage.Name]; r.Sealed != nil || s == nil || len(s.Partitions) != p.stage.Partitions {
		return nil, fmt.Errorf("the saved state of stage %s was discarded, or is now that of another version of the pipeline; start this worker again, with the latest", p.stage.Name)
	}
	return r.partition(p.stage.Name, p.index), nil
}

// Reload has the partition load and save its state for another version of the pipeline, whose stage has the same partitions and streams.
func (p *Partition) Reload(next *plan.Plan) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.plan, p.stage = next, next.Stage(p.stage.Name)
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
	state, err := p.load(ctx)
	if snapshot.Lost(err) {
		if err = p.acceptLoss(ctx, err); err == nil {
			state, err = p.load(ctx)
		}
	}
	return state, err
}

func (p *Partition) load(ctx context.Context) (State, error) {
	state := State{Streams: maps.Clone(p.entry.Streams), SavedAt: p.entry.SavedAt, Crashed: p.entry.Running}
	snap, err := p.store.load(ctx, &p.entry)
	if err == nil {
		state.Backlog, err = p.store.loadBacklog(ctx, &p.entry)
	}
	if err != nil {
		return State{}, err
	}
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
	s.log.Warn("accepting a loss: the kernels start empty", "stage", p.stage.Name, "partition", p.index, "held_records", p.entry.Held.Records, "cause", cause)
	p.entry.Snapshot, p.entry.Backlog, p.entry.Streams = nil, nil, maps.Clone(p.entry.Streams)
	for _, in := range p.stage.Inputs {
		if in.Start == plan.StartLastPerSubject { // the reference data went with the state
			delete(p.entry.Streams, in.Topic)
		}
	}
	return nil
}

// FixStarts stores where some streams are first read from, for each of the stage's partitions that has no position in them.
// So a crash before the first clean stop passes over nothing. It returns this partition's positions.
func (p *Partition) FixStarts(ctx context.Context, starts map[string]stream.Position) (map[string]stream.Position, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ctx, release := p.store.guard(ctx)
	defer release()
	fixed := map[string]stream.Position{}
	if err := p.store.update(ctx, func(r *record) error {
		own, err := p.entryIn(r)
		if err != nil {
			return err
		}
		for i := range p.stage.Partitions {
			entry, all := r.partition(p.stage.Name, i), maps.Clone(starts)
			maps.Copy(all, entry.Streams)
			entry.Streams = all
		}
		for topic := range starts {
			fixed[topic] = own.Streams[topic]
		}
		return nil
	}); err != nil {
		return nil, explain(ctx, err)
	}
	maps.Copy(fixed, p.entry.Streams)
	p.entry.Streams = fixed
	return maps.Clone(fixed), nil
}

// Save stores a clean stop: the kernels' state, by topic how far each stream is reflected in it, and a backlog or nil.
// A topic that is left out keeps the position that was saved before. If Save fails, except with [ErrBacklog], the earlier stop stays whole.
// If the object store or the record is gone, Save creates it again.
func (p *Partition) Save(ctx context.Context, c snapshot.Checkpoint, streams map[string]stream.Position, backlog []byte) error {
	if p.store == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	ctx, release := p.store.guard(ctx)
	defer release()
	snap := snapshot.Capture(p.stage.Graph, c)
	err := p.save(ctx, snap, streams, backlog)
	if errors.Is(err, errRecordGone) || errors.Is(err, jetstream.ErrStreamNotFound) {
		if err = p.reclaim(ctx); err == nil {
			err = p.save(ctx, snap, streams, backlog)
		}
	}
	if errors.Is(err, ErrBacklog) {
		return err
	}
	return explain(ctx, err)
}

func (p *Partition) save(ctx context.Context, snap *snapshot.Snapshot, streams map[string]stream.Position, backlog []byte) error {
	s, next := p.store, p.entry
	id := snapshot.ID{Stage: p.stage.Name, Index: p.index, Epoch: next.Epoch}
	ref, err := s.store(ctx, id, snap)
	if err != nil {
		return err
	}
	var backlogErr error
	next.Backlog, backlogErr = p.storeBacklog(ctx, id, backlog)
	next.setState(snap, ref)
	next.Running, next.SavedAt, next.Streams = false, time.Now().UTC(), map[string]stream.Position{}
	maps.Copy(next.Streams, p.entry.Streams)
	maps.Copy(next.Streams, streams)
	var replaced []snapshot.Ref
	if err := s.update(ctx, func(r *record) error {
		stored := r.partition(p.stage.Name, p.index)
		switch {
		case stored != nil && stored.SavedAt.Equal(next.SavedAt): // the answer to an earlier attempt was lost
		case r.ID != p.recordID:
			return errRecordGone
		case stored == nil || r.Sealed != nil || stored.owner != next.owner:
			return ErrSuperseded
		default:
			replaced, *stored = stored.objects(), next
		}
		return nil
	}); err != nil {
		return err
	}
	p.entry = next
	for _, old := range replaced {
		s.upkeep(ctx, func(ctx context.Context) { s.snapshots.Remove(ctx, old) })
	}
	return backlogErr
}
