package durable

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// gaps remembers the highest sequence that was deleted from the middle of the stream, since the list can be long.
type gaps struct {
	mu      sync.Mutex
	count   int
	first   uint64 // the stream's, when they were counted
	highest uint64
}

func (s *Store) highestGap(ctx context.Context, info *jetstream.StreamInfo) (uint64, error) {
	g := &s.gaps
	g.mu.Lock()
	defer g.mu.Unlock()
	if info.State.NumDeleted == 0 {
		return 0, nil
	}
	if info.State.NumDeleted != g.count || info.State.FirstSeq != g.first {
		details, err := ask(ctx, s, func(ctx context.Context) (*jetstream.StreamInfo, error) {
			stream, err := s.js.Stream(ctx, s.name) // Info writes to its receiver
			if err != nil {
				return nil, err
			}
			return stream.Info(ctx, jetstream.WithDeletedDetails(true))
		})
		if err != nil {
			return 0, s.explain(err)
		}
		g.count, g.first, g.highest = details.State.NumDeleted, details.State.FirstSeq, slices.Max(append(details.State.Deleted, 0))
	}
	return g.highest, nil
}

// verify makes sure that the stream holds every message above a commit's base, and returns the stream.
// A consumer passes over what is missing without a word, so this must hold whenever the base moves on.
func (s *Store) verify(ctx context.Context, h *head) (*jetstream.StreamInfo, error) {
	info, err := s.describe(ctx)
	if err != nil {
		return nil, err
	}
	gap, err := s.highestGap(ctx, info)
	switch first := info.State.FirstSeq; {
	case err != nil:
		return nil, err
	case info.Config.Metadata[streamIDKey] != s.streamID():
		return info, s.streamGone()
	case first > h.Base+1:
		return info, lost(fmt.Sprintf("messages %d to %d of stream %s were purged or have expired, and %s needs those of them that were its inputs", h.Base+1, first-1, s.name, h.Partition),
			"it goes on without them")
	case gap > max(h.Base, h.Forgiven):
		return info, lost(fmt.Sprintf("message %d of stream %s was deleted, and %s cannot tell whether it was one of its inputs", gap, s.name, h.Partition), "it goes on without it")
	}
	return info, nil
}

// forgive makes a commit agree with what is left of the stream.
func (h *head) forgive(info *jetstream.StreamInfo) {
	h.Base, h.Forgiven = max(h.Base, max(info.State.FirstSeq, 1)-1), info.State.LastSeq
	if h.Position.Seq < h.Base {
		h.Position = partition.Position{Seq: h.Base}
	}
}

// rebuild makes a commit for a partition that has lost its own, from its latest snapshot.
func (s *Store) rebuild(ctx context.Context, h *head, st *plan.Stage, sameStream bool) error {
	names, err := ask(ctx, s, func(ctx context.Context) ([]string, error) {
		return s.snapshots.Names(ctx, snapshotPrefix(h.Partition))
	})
	if err != nil {
		return err
	}
	h.Commit = Commit{Partitions: st.Partitions, Shape: layoutOf(s.pipeline, st).shape(), Stopped: true}
	for _, name := range slices.Backward(names) {
		epoch, base := parseSnapshotName(name)
		h.Epoch = max(h.Epoch, epoch)
		object, err := ask(ctx, s, func(ctx context.Context) (*jetstream.ObjectInfo, error) {
			bucket, err := s.js.ObjectStore(ctx, s.name)
			if err != nil {
				return nil, err
			}
			return bucket.GetInfo(ctx, name)
		})
		if errors.Is(err, jetstream.ErrObjectNotFound) { // it was never finished
			continue
		} else if err != nil {
			return err
		}
		if h.Snapshot = (&snapshot.Ref{Name: name, Sum: object.Digest, Bytes: int64(object.Size)}); sameStream {
			h.Base = base
		}
		break
	}
	info, err := s.describe(ctx)
	if err != nil {
		return err
	}
	h.Base = min(h.Base, info.State.LastSeq)
	h.forgive(info)
	s.log.Warn("accepting the loss of a commit; inputs that remain above the snapshot are handled again", "stage", h.Stage, "partition", h.Index,
		"has_snapshot", h.Snapshot != nil, "from", h.Base+1)
	return nil
}
