package core

import (
	"context"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/state/saved"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// checkLookups takes from a saved state the rows that cannot go on from its position in their stream, and the
// position too, so that they are loaded from the start. Only rows that were saved whole, and from the same source, can.
func (s *streams) checkLookups(ctx context.Context, state *saved.State) (err error) {
	for _, in := range s.inputs {
		lookups := in.Input.Lookup
		if lookups == nil {
			continue
		}
		end, resumes := state.Checkpoint.Loaded[lookups.Source]
		if from := state.Streams[in.Input.Topic]; resumes {
			if resumes, err = stream.Resumes(ctx, s.Bus, in.Options, from); err != nil {
				return err
			}
		}
		if resumes {
			in.reported = max(in.reported, end.Seq)
			continue
		}
		delete(state.Streams, in.Input.Topic)
		s.dropRows(in, &state.Checkpoint)
	}
	return nil
}

func (s *streams) dropRows(in *streamInput, state *snapshot.Checkpoint) {
	for _, target := range in.Input.Lookup.Targets {
		if state.Kernels != nil {
			state.SetRows(s.Stage.Graph, target.Kernel, target.Index, nil)
		}
	}
}

// reloadLookups has an input's lookups loaded again, by a new executor that keeps all other state.
// If the partition stops first, its position stays before the cause, so the next owner does the same.
func (s *streams) reloadLookups(in *streamInput, cause error) error {
	s.Log.Warn("loading lookups again", "cause", cause)
	in.stale.Store(true)
	if err := s.restart(s.life); err != nil && s.life.Err() == nil {
		return fmt.Errorf("%w; start the worker again, which loads its lookups again: %w", cause, err)
	}
	return nil
}

// dropStaleRows takes the rows of stale lookups from the state that the next executor starts with, and has them loaded. The ingress must not be running.
func (s *streams) dropStaleRows(state *snapshot.Checkpoint) {
	if state.Kernels == nil || !slices.ContainsFunc(s.inputs, func(in *streamInput) bool { return in.stale.Load() }) {
		return
	}
	from := s.handledSoFar()
	for _, in := range s.inputs {
		if in.stale.Swap(false) {
			delete(from, in.Input.Topic)
			s.dropRows(in, state)
		}
	}
	s.from.Store(&from)
	s.reloadReference()
}

// loaded says how far the lookups have got, unless some are still loading.
func (s *streams) loaded(reached positions) snapshot.Loaded {
	loaded := snapshot.Loaded{}
	for _, in := range s.inputs {
		if at, read := reached[in.Input.Topic]; read && in.Input.Lookup != nil && s.unloadedLookups.Load() == 0 {
			loaded[in.Input.Lookup.Source] = snapshot.StreamEnd{Created: at.Created, Seq: at.Seq}
		}
	}
	return loaded
}

func (s *streams) countUnloaded(in *streamInput, change int64) {
	if s.unloaded.Add(change); in.Input.Lookup != nil {
		s.unloadedLookups.Add(change)
	}
}

// noteGiven reports whether a message updates lookups, and has been given to an earlier executor.
func (in *streamInput) noteGiven(seq uint64) (repeated bool) {
	if in.Input.Lookup == nil {
		return false
	}
	repeated, in.reported = seq <= in.reported, max(in.reported, seq)
	return repeated
}
