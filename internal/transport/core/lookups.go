package core

import (
	"context"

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
		for _, target := range lookups.Targets {
			if state.Checkpoint.Kernels != nil {
				state.Checkpoint.SetRows(s.Stage.Graph, target.Kernel, target.Index, nil)
			}
		}
	}
	return nil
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
