package saved

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/reference"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// Stop is where a pipeline stopped in one mode, for the other mode to go on from.
type Stop struct {
	Epoch     uint64                       // ≥ that of every snapshot
	Snapshots map[string][]*snapshot.Ref   // by stage and partition; nil for empty state
	Streams   map[string]stream.Position   // by topic
	Readers   map[string]reference.Readers // by stage
}

// Seal says where in its log a durable pipeline takes the saved state over.
type Seal struct {
	Log string `json:"log"` // the stream's ID
	Seq uint64 `json:"seq"` // its last sequence at the time; a commit up to here is from an earlier durable run
}

// Sealed is a core pipeline's last stop, which no core worker can claim or save any more.
type Sealed struct {
	Stop
	Seal
}

// Adoptable is what a pipeline that is to be durable has saved as a core pipeline.
type Adoptable struct {
	*bucket
	opts Options
}

// ForDurable returns what a pipeline has saved, or refuses its durable plan as [Open] would. It changes nothing.
// The result is nil if there is nothing to take over.
func ForDurable(ctx context.Context, opts Options) (*Adoptable, error) {
	b, err := newBucket(opts.Bus, opts.Plan.Name, opts.Log)
	if err != nil {
		return nil, err
	}
	if info, err := b.open(ctx, false); info == nil || hasManifest(info) {
		return nil, err
	}
	stored, revision, err := b.read(ctx)
	if err != nil || revision == 0 || stored.Spent {
		return nil, err
	}
	a := &Adoptable{bucket: b, opts: opts}
	_, _, err = a.fit(ctx, stored)
	return a, err
}

func (a *Adoptable) fit(ctx context.Context, stored *record) (*record, Stop, error) {
	u := &upgrader{bucket: a.bucket, opts: a.opts, stored: stored}
	next, err := u.run(ctx)
	if err != nil {
		return nil, Stop{}, err
	}
	stop, err := u.commonStop(ctx, next)
	return next, stop, err
}

// Seal fits the saved state to the plan, and seals it. Workers may all call it at once, and get
// the same seal, or nil once one of them has finished.
//
// Until the manifest is written the durable pipeline has handled nothing, so until then [Open] may undo the seal.
func (a *Adoptable) Seal(ctx context.Context, seal Seal) (*Sealed, error) {
	for {
		stored, revision, err := a.read(ctx)
		if err != nil || stored.Spent {
			return nil, err
		}
		next, stop, err := a.fit(ctx, stored)
		if err != nil {
			return nil, err
		}
		if next.Sealed = stored.Sealed; next.Sealed != nil && next.Sealed.Log == seal.Log && next.encode() == stored.encode() {
			return &Sealed{Stop: stop, Seal: *next.Sealed}, nil
		}
		next.Sealed = &seal
		if done, err := a.write(ctx, next, revision); err != nil {
			return nil, err
		} else if done {
			a.logTakeOver(next)
			a.removeUnused(ctx, next)
			return &Sealed{Stop: stop, Seal: seal}, nil
		}
	}
}

func (b *bucket) logTakeOver(r *record) {
	for _, name := range r.stageNames() {
		for index, p := range r.Stages[name].Partitions {
			if p.Running {
				b.log.Warn("the partition's last run without durable did not stop cleanly; it goes on from its last clean stop, if any", "stage", name, "partition", index, "saved_at", p.SavedAt)
			}
		}
	}
	b.log.Info("the pipeline is now durable, and goes on from the state and stream positions that it saved")
}

// commonStop returns a record that fits the plan as a Stop, which has one position for all the readers of a topic.
func (u *upgrader) commonStop(ctx context.Context, r *record) (Stop, error) {
	stop := Stop{Epoch: r.Epoch, Snapshots: map[string][]*snapshot.Ref{}, Streams: map[string]stream.Position{}, Readers: map[string]reference.Readers{}}
	inputs, readers := map[string]*plan.Input{}, map[string][]stream.Position{}
	for _, name := range r.stageNames() {
		stop.Readers[name] = r.Stages[name].Readers
		for _, p := range r.Stages[name].Partitions {
			stop.Snapshots[name] = append(stop.Snapshots[name], p.Snapshot)
		}
		for _, in := range u.opts.Plan.Stage(name).Inputs {
			if in.Stream != "" {
				inputs[in.Topic], readers[in.Topic] = &in, append(readers[in.Topic], r.Stages[name].topic(in.Topic).Positions...)
			}
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(inputs)) {
		in, all := inputs[topic], readers[topic]
		if !(topicRecord{Positions: all}).started() {
			continue
		}
		if in.Lookup != nil {
			stop.Streams[topic] = hindmostLoaded(all)
			continue
		}
		if in.Start == plan.StartLastPerSubject && slices.Contains(all, stream.Position{}) {
			return stop, fmt.Errorf("the pipeline cannot become durable while only some of its partitions have loaded the reference data of topic %s; "+
				"first run this version without durable, and stop it with SIGTERM", topic)
		}
		common, err := u.commonPosition(ctx, in, all)
		if err != nil {
			return stop, fmt.Errorf("the pipeline cannot become durable, since that reads topic %s once for all partitions: %w", topic, err)
		}
		stop.Streams[topic] = common
	}
	return stop, nil
}

// Spend empties the record once the manifest is written, so that it cannot be used again even if the manifest is lost.
func (a *Adoptable) Spend(ctx context.Context) error {
	return a.update(ctx, func(r *record) error {
		*r = record{ID: r.ID, Epoch: r.Epoch, Spent: true}
		return nil
	})
}

// DurableLog is what [ReplaceFromDurable] needs of the log that a pipeline had while it was durable.
type DurableLog interface {
	// Stop returns where the pipeline stopped, with the topics that each stage read. It is nil once the manifest is gone.
	Stop(ctx context.Context) (stop *Stop, topics map[string][]string, _ error)
	// Close makes the log take no more messages. If it fails, the log stays open.
	Close(ctx context.Context) error
}

// ReplaceFromDurable replaces the record with a durable pipeline's last stop, fitted to a core plan, or refuses as [Open] does.
// The record takes effect when the caller then removes the manifest. Workers may all call it at once.
func ReplaceFromDurable(ctx context.Context, opts Options, log DurableLog) error {
	b, err := newBucket(opts.Bus, opts.Plan.Name, opts.Log)
	if err != nil {
		return err
	}
	if info, err := b.open(ctx, false); info == nil {
		return err
	}
	for {
		_, revision, err := b.readValue(ctx) // before the manifest, so that a worker which has begun to run since breaks the compare-and-set
		if err != nil {
			return err
		}
		stop, topics, err := log.Stop(ctx)
		if stop == nil {
			return err
		}
		stored, err := b.recordOf(ctx, stop, topics)
		if err != nil {
			return err
		}
		next, err := (&upgrader{bucket: b, opts: opts, stored: stored, wasDurable: true}).run(ctx)
		if err != nil {
			return err
		}
		if err := log.Close(ctx); err != nil {
			return err
		}
		next.setSavedAt(time.Now().UTC())
		if done, err := b.write(ctx, next, revision); done || err != nil {
			return err
		}
	}
}

// recordOf reads each snapshot of a stop, to describe it as a record does.
func (b *bucket) recordOf(ctx context.Context, stop *Stop, topics map[string][]string) (*record, error) {
	r := &record{Epoch: stop.Epoch, Stages: map[string]*stageRecord{}}
	for name, refs := range stop.Snapshots {
		s, positions := &stageRecord{Inputs: map[string]source{}, Readers: stop.Readers[name]}, map[string]stream.Position{}
		for _, topic := range topics[name] {
			s.Inputs[topic], positions[topic] = source{Stream: stop.Streams[topic].Stream}, stop.Streams[topic]
		}
		for index, ref := range refs {
			snap, err := b.snapshots.Load(ctx, ref)
			if err != nil {
				return nil, fmt.Errorf("stage %s, partition %d: %w", name, index, err)
			}
			if !worthStoring(snap) {
				ref = nil
			}
			for _, k := range snap.Kernels {
				s.addKernels(k.Name)
			}
			p := partitionRecord{Streams: positions}
			p.setState(snap, ref)
			s.Partitions = append(s.Partitions, p)
		}
		r.Stages[name] = s
	}
	return r, nil
}

func (r *record) setSavedAt(at time.Time) {
	for _, s := range r.Stages {
		for i := range s.Partitions {
			s.Partitions[i].SavedAt = at
		}
	}
}
