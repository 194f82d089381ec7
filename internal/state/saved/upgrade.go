package saved

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/halt"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/text/quantity"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// upgrader works out the record that a plan goes on from, and refuses a plan that would lose state or repeat results. It stores nothing.
type upgrader struct {
	*bucket
	opts   Options // zero for an [Admin], which accepts no loss
	stored *record

	wasDurable bool // stored describes a durable pipeline's commits, and has no times
}

func (u *upgrader) afreshAdvice() string {
	if u.wasDurable {
		return "To start afresh, delete both the stream and the object store " + u.name()
	}
	return afreshAdvice(u.pipeline)
}

// haltID names a halt that the stored record leads to. Each run of the pipeline changes those names.
func (u *upgrader) haltID(kind, subject string) halt.ID {
	return halt.New(kind, u.pipeline, subject, strconv.FormatUint(u.stored.Epoch, 10), strconv.FormatInt(u.stored.lastSavedAt().UnixMicro(), 10))
}

func (u *upgrader) run(ctx context.Context) (*record, error) {
	next := &record{ID: u.stored.ID, Epoch: u.stored.Epoch, Stages: newStageRecords(u.opts.Plan)}
	for _, name := range u.stored.stageNames() {
		if err := u.checkState(ctx, name); err != nil {
			return nil, err
		}
	}
	for _, st := range u.opts.Plan.Stages {
		s := next.Stages[st.Name]
		if s == nil {
			continue
		}
		if old := u.stored.Stages[st.Name]; old != nil {
			s.inherit(old)
			s.Readers = old.Readers.Upgraded(u.opts.Plan, st)
		}
		if err := u.setPositions(ctx, st, s); err != nil {
			return nil, err
		}
	}
	for _, name := range u.stored.stageNames() {
		if err := u.fitBacklog(name, next.Stages[name]); err != nil {
			return nil, err
		}
		if err := u.fitHeld(name, next.Stages[name]); err != nil {
			return nil, err
		}
	}
	next.keepUnread(u.stored)
	return next, nil
}

// checkState refuses a stored stage whose keys the plan has no place for, or whose held records would have to move.
func (u *upgrader) checkState(ctx context.Context, name string) error {
	old, st := u.stored.Stages[name], u.opts.Plan.Stage(name)
	removal := u.haltID("stage", name)
	switch {
	case !old.hasKeys() && (st == nil || old.heldRecords() == 0):
		return nil
	case st == nil && u.opts.AcceptLoss.Covers(removal):
		u.log.Warn("accepting a loss: the state of a removed stage is discarded", "stage", name)
		return nil
	case st == nil:
		return fmt.Errorf("the pipeline no longer has stage %s, whose kernels hold saved state. Give the stage its name back, or move the state with worker ctl export "+
			"and worker ctl import, or run with %s, which discards it. %s", name, removal.LossFlag(), u.afreshAdvice())
	case len(old.Partitions) != st.Partitions:
		return fmt.Errorf("stage %s was saved with %s, and the pipeline asks for %d; stop all workers, and move its state with worker ctl partitions --pipeline FILE. %s",
			name, quantity.Count(len(old.Partitions), "partition"), st.Partitions, u.afreshAdvice())
	}
	layout := layoutDigest(snapshot.Empty(st.Graph))
	for index, p := range old.Partitions {
		if p.Snapshot == nil || p.Keyless || p.Layout == layout {
			continue
		}
		snap, err := u.load(ctx, &p)
		if snapshot.Lost(err) && Needed(st) {
			continue // its owner may have replaced it just now; if not, the partition's own start halts
		}
		if err == nil {
			_, err = snap.Migrate(st.Graph)
		}
		if err != nil {
			return fmt.Errorf("stage %s, partition %d: %w. %s", name, index, err, u.afreshAdvice())
		}
	}
	return nil
}

// inherit takes over a stored stage's partitions. If their number differs they have no keys or held records, and only their times are kept.
func (s *stageRecord) inherit(old *stageRecord) {
	if len(old.Partitions) == len(s.Partitions) {
		copy(s.Partitions, old.Partitions)
		return
	}
	var merged partitionRecord
	for _, p := range old.Partitions {
		merged.Now, merged.Clock, merged.TickStamp = max(merged.Now, p.Now), max(merged.Clock, p.Clock), max(merged.TickStamp, p.TickStamp)
		if merged.Running = merged.Running || p.Running; p.SavedAt.After(merged.SavedAt) {
			merged.SavedAt = p.SavedAt
		}
	}
	for i := range s.Partitions {
		s.Partitions[i] = merged
	}
}

// setPositions gives each partition of s its position in each of st's streams.
func (u *upgrader) setPositions(ctx context.Context, st *plan.Stage, s *stageRecord) error {
	for i := range s.Partitions {
		s.Partitions[i].Streams = map[string]stream.Position{}
	}
	for i := range st.Inputs {
		in := &st.Inputs[i]
		if in.Stream == "" {
			continue
		}
		if in.Lookup != nil {
			s.inheritLookupPositions(u.stored.Stages[st.Name], in.Topic)
			continue
		}
		positions, storedAs := u.stored.readerOf(st.Name, in.Topic, s.Inputs[in.Topic], u.opts.Plan)
		if positions == nil {
			continue
		}
		if load, err := u.mustLoad(st, in.Topic, storedAs); err != nil {
			return err
		} else if load {
			continue
		}
		if len(positions) != st.Partitions {
			common, err := u.commonPosition(ctx, in, positions)
			if err != nil {
				return fmt.Errorf("stage %s cannot read topic %s with %s: %w", st.Name, in.Topic, quantity.Count(st.Partitions, "partition"), err)
			}
			positions = slices.Repeat([]stream.Position{common}, st.Partitions)
		}
		for index, position := range positions {
			if position.Stream != "" {
				s.Partitions[index].Streams[in.Topic] = position
			}
		}
	}
	return nil
}

// readerOf returns the positions from which a stage reads a topic, and the name that they are stored under. They are the first that exist of:
// its own, those of a stage that has given the topic up, those of any other, and those of a topic with the same source that has been renamed.
func (r *record) readerOf(stage, topic string, from source, p *plan.Plan) (best []stream.Position, storedAs string) {
	bestRank := 0
	consider := func(t topicRecord, name string, rank int) {
		if name != topic {
			if rank -= 3; t.source != from || slices.ContainsFunc(p.Stages, func(st *plan.Stage) bool { return reads(st, name) }) {
				return
			}
		}
		if t.started() && t.Stream == from.Stream && rank > bestRank {
			best, storedAs, bestRank = t.Positions, name, rank
		}
	}
	for _, other := range r.stageNames() {
		s := r.Stages[other]
		for _, name := range slices.Sorted(maps.Keys(s.Inputs)) {
			switch {
			case other == stage && name == topic && s.Inputs[name].Stream == from.Stream:
				if t := s.topic(name); t.started() {
					return t.Positions, name
				}
				return nil, "" // it has read from the start, however far other stages have got
			case other == stage:
				consider(s.topic(name), name, 6)
			case !reads(p.Stage(other), name):
				consider(s.topic(name), name, 5)
			default:
				consider(s.topic(name), name, 4)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Unread)) {
		consider(r.Unread[name], name, 4)
	}
	return best, storedAs
}

// reads reports whether a stage, which may be nil, reads a topic from a stream.
func reads(st *plan.Stage, topic string) bool {
	return st != nil && slices.ContainsFunc(st.Inputs, func(in plan.Input) bool { return in.Topic == topic && in.Stream != "" })
}

// keepUnread keeps the positions of the topics that the old record has, and that none of r's stages reads.
func (r *record) keepUnread(old *record) {
	unread := map[string]topicRecord{}
	maps.Copy(unread, old.Unread)
	for _, name := range old.stageNames() {
		for topic := range old.Stages[name].Inputs {
			if t := old.Stages[name].topic(topic); t.started() && !plan.IsLookupTopic(topic) {
				unread[topic] = t
			}
		}
	}
	for _, s := range r.Stages {
		for topic, from := range s.Inputs {
			maps.DeleteFunc(unread, func(name string, t topicRecord) bool { return name == topic || t.source == from })
		}
	}
	r.Unread = unread
}
