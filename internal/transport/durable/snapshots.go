package durable

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// snapshotStore loads and saves the snapshots that commits name, and turns the object store's failures into this package's errors.
type snapshotStore struct {
	objects  *snapshot.Store
	bucket   string
	warnings *jsapi.Throttle
}

// openSnapshots makes one try.
func openSnapshots(ctx context.Context, conn *bus.Conn, pipeline string, warnings *jsapi.Throttle) (*snapshotStore, error) {
	bucket := names.SnapshotBucket(pipeline)
	objects, err := snapshot.Open(ctx, conn, bucket, warnings)
	return &snapshotStore{objects: objects, bucket: bucket, warnings: warnings}, err
}

// load returns the snapshot that a commit names, or one with no kernels if it names none.
func (s *snapshotStore) load(ctx context.Context, c *storedCommit) (*snapshot.Snapshot, error) {
	if c.Snapshot == nil {
		return &snapshot.Snapshot{}, nil
	}
	return s.objects.Load(ctx, *c.Snapshot)
}

// save stores a snapshot under a commit's epoch. It reflects the entries up to seq.
func (s *snapshotStore) save(ctx context.Context, c *storedCommit, seq uint64, snap *snapshot.Snapshot) (*snapshot.Ref, error) {
	ref, err := s.objects.Save(ctx, snapshot.ID{Stage: c.Stage, Index: c.Index, Epoch: c.Epoch, Seq: seq}, snap)
	switch {
	case err == nil || ctx.Err() != nil:
		return &ref, err
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, lost(fmt.Sprintf("the object store %s was deleted", s.bucket), "the kernels start with empty state")
	}
	return nil, fmt.Errorf("%w; nothing is lost: %s", err, limitsAdvice)
}

// prune removes the snapshots that are older than the one that a stored commit names.
func (s *snapshotStore) prune(ctx context.Context, c *storedCommit) {
	if err := s.objects.Prune(ctx, snapshot.ID{Stage: c.Stage, Index: c.Index, Epoch: c.Epoch}, c.Snapshot); err != nil && ctx.Err() == nil {
		s.warnings.Warn("cannot remove an old snapshot; the next one will", "cause", err)
	}
}
