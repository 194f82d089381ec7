package durable

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// A lookup's first rows do not go through the log, where they would lie behind the inputs that wait there. A partition
// reads them from the user's stream, and commits them in a snapshot before it handles any entry. An importer has begun
// to copy the stream's updates before that, so none is missed, and the partition passes over those that its rows reflect.
// All that decides a replay is thus in the snapshot or the log.

// headerPlace says where the user's stream has a lookup's update: its name, its creation in Unix nanoseconds, and the sequence.
const (
	headerPlace      = "Ring-Place"
	headerPlaceBytes = 320
)

func setPlace(copied *nats.Msg, in stream.Position, seq uint64) {
	if copied.Header == nil {
		copied.Header = nats.Header{}
	}
	copied.Header.Set(headerPlace, fmt.Sprintf("%s %d %d", in.Stream, in.Created.UnixNano(), seq))
}

// isNewUpdate reports whether the copy of an update is one that the input's rows lack.
func isNewUpdate(copied *nats.Msg, in *plan.Input, loaded snapshot.Loaded) bool {
	name, rest, _ := strings.Cut(copied.Header.Get(headerPlace), " ")
	first, second, _ := strings.Cut(rest, " ")
	created, _ := strconv.ParseInt(first, 10, 64)
	seq, _ := strconv.ParseUint(second, 10, 64)
	end := loaded[in.Lookup.Source]
	return name == in.Stream && (created > end.Created.UnixNano() || created == end.Created.UnixNano() && seq > end.Seq)
}

// withoutLookups leaves out the filters of lookups' copies. No loss comes of passing those over, since their lookups are then loaded again.
func withoutLookups(filters []string) []string {
	return slices.DeleteFunc(slices.Clone(filters), func(filter string) bool { return plan.IsLookupTopic(strings.TrimSuffix(filter, ".>")) })
}

// prepareLookups gives an input that feeds lookups an import commit, and then copies the updates that wait in its stream.
func (s *imports) prepareLookups(ctx context.Context, in *plan.Input) error {
	end, err := s.presentEnd(ctx, in)
	if err != nil {
		return err
	}
	c, err := s.reader.importCommit(ctx, in.Topic, false)
	if err != nil {
		return err
	}
	im := &importer{imports: s, in: in, checkLease: noLease, loadOnly: true, until: end.Seq, counter: &s.atOpen, stored: c}
	if restarts, err := s.restartsLookups(ctx, in, c.Position); err != nil {
		return err
	} else if restarts {
		if err := im.commit(ctx, &batch{}, importCommit{Position: end}); !errors.Is(err, ErrSuperseded) { // or another worker has stored one
			return err
		}
	}
	if err := im.run(ctx); !errors.Is(err, ErrFull) { // only running partitions can make room
		return err
	}
	return nil
}

// restartsLookups reports whether copying is to begin again at the stream's end, which has the partitions load their rows again.
// A partition that runs, or has to replay, could not do that yet. Its importer goes on, and stores a cut or halts if something is lost.
func (s *imports) restartsLookups(ctx context.Context, in *plan.Input, from stream.Position) (bool, error) {
	m, err := s.reader.manifest(ctx)
	if err != nil || from.Stream != in.Stream {
		return true, err
	}
	for _, st := range s.Plan.Stages {
		if slices.ContainsFunc(st.Inputs, func(other plan.Input) bool { return other.Topic == in.Topic }) {
			if commits, err := s.reader.stageCommits(ctx, st.Name, false); err != nil || checkStopped(commits) != nil {
				return false, err
			}
		}
	}
	resumes, err := stream.Resumes(ctx, s.Bus, s.inputOptions(in, from), from)
	return !resumes || !slices.Contains(m.importedTopics(s.Plan.Name), in.Topic), err
}

// loadLookups makes the lookups of a commit's state whole, and commits a new snapshot if that changes it.
func (r *logRecovery) loadLookups(ctx context.Context, c *storedCommit, state *snapshot.Checkpoint) error {
	st, loaded, letters := r.code, snapshot.Loaded{}, &loadLetters{logRecovery: r}
	changed := false
	for i := range st.Inputs {
		in := &st.Inputs[i]
		if !in.LoadsLookups() {
			continue
		}
		imported, err := r.store.reader.importCommit(ctx, in.Topic, true)
		if err != nil {
			return err
		}
		end, whole := state.Loaded[in.Lookup.Source]
		if missed := !end.Created.Equal(imported.Position.Created) || end.Seq < imported.Position.History; !whole || missed && c.Clean() {
			load, err := r.shareOrLoad(ctx, in, imported.Position, letters)
			if err != nil {
				return err
			}
			for i, target := range in.Lookup.Targets {
				state.SetRows(st.Graph, target.Kernel, target.Index, load.rows[i])
			}
			end, changed = load.end, true
		}
		loaded[in.Lookup.Source] = end
	}
	// The rows of a lookup that was removed go too, since the partition will pass over their updates.
	if !changed && maps.Equal(loaded, state.Loaded) {
		return nil
	}
	state.Loaded = loaded
	ref, err := saveSnapshot(ctx, r.store.snapshots, r.store.reader.pipeline, c, snapshot.Capture(st.Graph, *state))
	if err == nil {
		err = letters.commit(ctx, func(next *Commit) { next.Snapshot = ref })
	}
	if err == nil {
		r.store.snapshots.Prune(ctx, c.snapshotID(), ref)
	}
	return err
}
