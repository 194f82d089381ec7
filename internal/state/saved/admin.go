package saved

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// Admin reads what a core pipeline has saved, and rewrites it. It needs no running worker, and serves one goroutine.
//
// The record cannot tell a running owner from one that has crashed. So before a change, and after [Attach], the caller
// makes sure that no worker runs. One that starts later changes the record, and the change is then refused.
type Admin struct {
	*bucket
	record   *record
	revision uint64 // of record
	corrupt  error  // why the record cannot be read; only Discard gets past this
}

// Attach opens what a pipeline has saved, which may be nothing, and changes nothing. It fails with [ErrDurable] if the pipeline last ran durable.
func Attach(ctx context.Context, conn *bus.Conn, pipeline string) (*Admin, error) {
	b, err := newBucket(conn, pipeline, nil)
	if err != nil {
		return nil, err
	}
	a := &Admin{bucket: b, record: &record{}}
	ctx, release := b.guard(ctx)
	defer release()
	if _, err := b.js.Stream(ctx, b.stream()); jsapi.NotEnabled(err) { // open would wait for it
		return nil, fmt.Errorf("%w, since the server has no JetStream for this account", ErrUnavailable)
	}
	info, err := b.open(ctx, false)
	if hasManifest(info) {
		return nil, ErrDurable
	} else if info == nil {
		return a, causeOf(ctx, err)
	}
	var value string
	if value, a.revision, err = b.readValue(ctx); a.revision > 0 {
		a.record, a.corrupt = decodeRecord(pipeline, value)
	}
	return a, causeOf(ctx, err)
}

// Exists reports whether any worker or command has stored a record.
func (a *Admin) Exists() bool { return a.revision > 0 }

// Status describes one partition's saved state.
type Status struct {
	Stage             string
	Index, Partitions int
	Kernels           []string  // the stage's that have state, though they may have no keys
	SavedAt           time.Time // zero if it has never saved
	Running           bool      // a worker has claimed it since, and still runs or has crashed
	Backlog           bool      // input that it had not handled was saved too
	Held              int       // the records that it held for sorting
}

func (r *record) status(stage string, index int) Status {
	s, p := r.Stages[stage], r.partition(stage, index)
	return Status{Stage: stage, Index: index, Partitions: len(s.Partitions), Kernels: s.Kernels, SavedAt: p.SavedAt, Running: p.Running, Backlog: p.Backlog != nil, Held: p.Held.Records}
}

// Partitions returns every partition's status, ordered by stage name and index.
func (a *Admin) Partitions() (all []Status, _ error) {
	if a.corrupt != nil {
		return nil, a.corrupt
	}
	for _, name := range a.record.stageNames() {
		for index := range a.record.Stages[name].Partitions {
			all = append(all, a.record.status(name, index))
		}
	}
	return all, nil
}

// State returns the saved state of one of [Admin.Partitions]. It may have no kernels, if it has no keys.
func (a *Admin) State(ctx context.Context, stage string, index int) (*snapshot.Snapshot, Status, error) {
	ctx, release := a.conn.Guard(ctx, a.readsOn)
	defer release()
	for r, tried := a.record, a.revision; ; {
		p := r.partition(stage, index)
		if p == nil {
			return nil, Status{}, errors.New("its state was moved meanwhile; try again")
		}
		snap, failed := a.load(ctx, p)
		if !errors.Is(failed, snapshot.ErrMissing) {
			return snap, r.status(stage, index), failed
		}
		latest, revision, err := a.read(ctx) // its owner may have just replaced it
		if err != nil || revision == tried {
			return nil, Status{}, errors.Join(failed, err)
		}
		r, tried = latest, revision
	}
}

// Change is given a snapshot for each of a stage's partitions that is stored, and returns one for each of st.Partitions.
type Change func(st *plan.Stage, old []*snapshot.Snapshot) ([]*snapshot.Snapshot, error)

// Rewrite replaces the state of some stages, all or none. Stream positions stay.
// The object store is created if there is none, but not before change succeeds.
func (a *Admin) Rewrite(ctx context.Context, stages []*plan.Stage, change Change) error {
	ctx, release := a.guard(ctx)
	defer release()
	next := &record{ID: a.record.ID, Epoch: a.record.Epoch + 1, Stages: map[string]*stageRecord{}, Unread: map[string]topicRecord{}}
	maps.Copy(next.Stages, a.record.Stages)
	maps.Copy(next.Unread, a.record.Unread)
	for _, st := range stages {
		if err := a.rewriteStage(ctx, st, change, next); err != nil {
			return causeOf(ctx, err)
		}
	}
	return causeOf(ctx, a.replace(ctx, next))
}

// rewriteStage stores a stage's new snapshots, and names them in next.
func (a *Admin) rewriteStage(ctx context.Context, st *plan.Stage, change Change, next *record) error {
	s := &stageRecord{Partitions: make([]partitionRecord, st.Partitions)}
	var before []*snapshot.Snapshot
	if old := a.record.Stages[st.Name]; old != nil {
		if len(old.Partitions) != st.Partitions && old.hasBacklog() {
			return backlogError(st.Name)
		}
		s.Kernels, s.Inputs = slices.Clone(old.Kernels), maps.Clone(old.Inputs)
		if s.inherit(old); len(old.Partitions) != st.Partitions {
			if err := a.mergePositions(ctx, st, old, s, next.Unread); err != nil {
				return err
			}
		}
		for index := range old.Partitions {
			snap, err := a.load(ctx, &old.Partitions[index])
			if err != nil {
				return fmt.Errorf("stage %s, partition %d: %w", st.Name, index, err)
			}
			before = append(before, snap)
		}
	}
	after, err := change(st, before)
	if err == nil && a.snapshots == nil {
		_, err = a.open(ctx, true)
	}
	if err != nil {
		return err
	}
	s.Readers = a.record.Stages[st.Name].readers(st).Rewritten(st, before, after)
	now := time.Now().UTC()
	for index, snap := range after {
		ref, err := a.store(ctx, snapshot.ID{Stage: st.Name, Index: index, Epoch: next.Epoch}, snap)
		if err != nil {
			return err
		}
		p := &s.Partitions[index]
		p.setState(snap, ref)
		if p.owner, p.Running = (owner{}), false; p.SavedAt.IsZero() {
			p.SavedAt = now
		}
		s.addKernels(snap.KernelsWithKeys()...)
	}
	next.Stages[st.Name] = s
	return nil
}

// mergePositions gives each partition of s the position at which all of old's stopped. A topic that st no longer reads goes to unread.
func (a *Admin) mergePositions(ctx context.Context, st *plan.Stage, old, s *stageRecord, unread map[string]topicRecord) error {
	positions := map[string]stream.Position{}
	for _, topic := range slices.Sorted(maps.Keys(old.Inputs)) {
		t := old.topic(topic)
		switch i := slices.IndexFunc(st.Inputs, func(in plan.Input) bool { return in.Topic == topic && in.Stream == t.Stream }); {
		case !t.started():
		case plan.IsLookupTopic(topic):
			positions[topic] = hindmostLoaded(t.Positions)
		case i < 0:
			unread[topic] = t
			delete(s.Inputs, topic)
		default:
			common, err := (&upgrader{bucket: a.bucket, stored: a.record}).commonPosition(ctx, &st.Inputs[i], t.Positions)
			if err != nil {
				return fmt.Errorf("the keys of stage %s cannot move, because of topic %s: %w", st.Name, topic, err)
			}
			positions[topic] = common
		}
	}
	for i := range s.Partitions {
		s.Partitions[i].Streams = positions
	}
	return nil
}

// Discard forgets all state, held records and every stream position, even if the record is corrupt.
func (a *Admin) Discard(ctx context.Context) error {
	ctx, release := a.guard(ctx)
	defer release()
	next := &record{}
	if a.corrupt == nil {
		next.ID, next.Epoch = a.record.ID, a.record.Epoch+1
	}
	// The snapshots go first, since a full account takes no write, and a corrupt record names none.
	a.upkeep(ctx, func(ctx context.Context) { a.snapshots.RemoveAll(ctx, func(string, snapshot.ID) bool { return true }) })
	return causeOf(ctx, a.replace(ctx, next))
}

// replace stores a record in the place of the one that this Admin has read.
func (a *Admin) replace(ctx context.Context, next *record) error {
	if _, err := a.write(ctx, next, a.revision); err != nil {
		return err
	}
	value, revision, err := a.readValue(ctx) // which also tells a conflict from an answer that was lost
	if err != nil {
		return err
	}
	if value != next.encode() {
		return fmt.Errorf("a worker or a command has changed the object store %s meanwhile; stop it, and try again", a.name())
	}
	a.record, a.revision, a.corrupt = next, revision, nil
	a.removeUnused(ctx, next)
	return nil
}
