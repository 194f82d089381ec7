package durable

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

const (
	longestSnapshotPeriod = 3 * time.Second
	snapshotShare         = 10 // a partition rests this many times as long as its last snapshot took to store
	longestSnapshotRest   = 30 * time.Second
)

// snapshotPeriod bounds the work that a recovery repeats, and so goes with the time that a takeover may take.
func (s *Store) snapshotPeriod() time.Duration {
	return min(s.opts.Plan.Lease*3/5, s.storage.MaxAge, longestSnapshotPeriod)
}

func snapshotPrefix(p Partition) string { return fmt.Sprintf("%s/%d/", p.Stage, p.Index) }

// snapshotName sorts by age, and is never given twice.
func snapshotName(p Partition, epoch, base uint64) string {
	return fmt.Sprintf("%s%08x-%012x-%s", snapshotPrefix(p), epoch, base, rand.Text()[:6])
}

func parseSnapshotName(name string) (epoch, base uint64) {
	_, _ = fmt.Sscanf(path.Base(name), "%x-%x-", &epoch, &base) // a stranger's object counts as the oldest
	return epoch, base
}

// persist repeats a call to the object store, which bounds its own requests, for as long as an outage lasts.
func persist[T any](ctx context.Context, s *Store, call func() (T, error)) (T, error) {
	return insist(ctx, s, secondLook, func(context.Context) (T, error) { return call() })
}

// load returns a commit's snapshot, or nil if it has none.
func (s *Store) load(ctx context.Context, c *Commit) (*snapshot.Snapshot, error) {
	if c.Snapshot == nil {
		return nil, nil
	}
	var verdict error
	snap, err := persist(ctx, s, func() (*snapshot.Snapshot, error) {
		snap, err := s.snapshots.Get(ctx, *c.Snapshot)
		if errors.Is(err, snapshot.ErrMissing) || errors.Is(err, snapshot.ErrCorrupt) {
			verdict, err = err, nil
		}
		return snap, err
	})
	return snap, errors.Join(err, verdict)
}

func (s *Store) save(ctx context.Context, p Partition, epoch, base uint64, snap *snapshot.Snapshot) (*snapshot.Ref, error) {
	ref, err := persist(ctx, s, func() (snapshot.Ref, error) { return s.snapshots.Put(ctx, snapshotName(p, epoch, base), snap) })
	switch {
	case err == nil || ctx.Err() != nil:
		return &ref, err
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, lost(fmt.Sprintf("the object store %s was deleted", s.name), "the kernels start with empty state")
	}
	return nil, fmt.Errorf("%w; nothing is lost: check the server's and the account's limits on JetStream, and start the worker again", err)
}

// dropSnapshots removes those that are older than the one that a stored commit names. A later owner's sort above it.
func (s *Store) dropSnapshots(ctx context.Context, h *head) {
	names, err := s.snapshots.Names(ctx, snapshotPrefix(h.Partition))
	for _, name := range names {
		if epoch, _ := parseSnapshotName(name); h.Snapshot == nil && epoch < h.Epoch || h.Snapshot != nil && name < h.Snapshot.Name {
			err = errors.Join(err, s.snapshots.Delete(ctx, name))
		}
	}
	if err != nil && ctx.Err() == nil {
		s.waiting.warn("cannot remove an old snapshot; the next one will", err)
	}
}

// keepSnapshots moves the base on, so that recovery stays short and the stream can be trimmed.
func (j *Journal) keepSnapshots(ctx context.Context) error {
	for pause(ctx, max(j.store.snapshotPeriod(), min(snapshotShare*j.lastCost, longestSnapshotRest))) == nil {
		if err := j.renew(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (j *Journal) renew(ctx context.Context) error {
	if err := j.basing.take(ctx); err != nil {
		return err
	}
	defer j.basing.give()
	h := j.latest()
	if h.Stopped {
		return nil
	}
	if j.handed.Load() > h.Base {
		if c, err := j.stage.Checkpoint(ctx); err == nil { // or else the executor has failed, which the stage deals with
			defer func(began time.Time) { j.lastCost = time.Since(began) }(time.Now())
			return j.rebase(ctx, c, c.Seq, false)
		}
		return nil
	}
	info, err := j.verify(ctx)
	if err != nil || !h.Clean() {
		return err
	}
	seen := j.seenEnd
	j.seenEnd = info.State.LastSeq
	// An idle partition follows the others, but not merely their own following.
	behind := info.State.LastSeq-h.Base > 2*j.store.partitionCount()+2
	if pinning := j.store.overdue(info) && time.Since(j.rebased) > j.store.storage.MaxAge/2; !behind && !pinning {
		return nil
	}
	// One answer could be a deposed leader's, so it goes only as far as the reader has had a whole period to disagree.
	base, err := j.store.quietUntil(ctx, j.filters, h.Base, min(seen, info.State.LastSeq))
	if err != nil || base == h.Base {
		return err
	}
	return j.rebase(ctx, partition.Checkpoint{}, base, false)
}

func (s *Store) partitionCount() (count uint64) {
	for _, st := range s.opts.Plan.Stages {
		count += uint64(st.Partitions)
	}
	return count
}

// rebase commits a new base. No entry after the checkpoint's, or the old base, and up to the new one is the partition's.
func (j *Journal) rebase(ctx context.Context, c partition.Checkpoint, base uint64, stopped bool) (err error) {
	h := j.latest()
	ref, changed := h.Snapshot, c.Seq > h.Base
	if stopped && !changed && ref != nil { // this is the last chance to make up for one that was removed
		names, err := persist(ctx, j.store, func() ([]string, error) { return j.store.snapshots.Names(ctx, ref.Name) })
		changed = err != nil || len(names) == 0
	}
	if changed {
		snap := snapshot.Of(j.planned.Graph, c.Kernels)
		snap.Now, snap.Clock, snap.TickStamp = c.Now, c.Clock, c.TickStamp
		if ref, err = j.store.save(ctx, j.partition, h.Epoch, max(c.Seq, h.Base), snap); err != nil {
			return err
		}
	}
	if _, err := j.verify(ctx); err != nil {
		return err
	}
	if err := j.loading.take(ctx); err != nil {
		return err
	}
	defer j.loading.give()
	if err := j.amend(ctx, func(next *Commit) {
		next.Snapshot, next.Base, next.Stopped = ref, max(next.Base, base), stopped
		if next.Position.Seq < next.Base {
			next.Position = partition.Position{Seq: next.Base}
		}
		next.Skipped = slices.DeleteFunc(slices.Clone(next.Skipped), func(s partition.Skip) bool { return s.Seq <= next.Base })
	}); err != nil {
		return err
	}
	if j.rebased = time.Now(); changed {
		h = j.latest()
		j.store.dropSnapshots(ctx, &h)
	}
	return nil
}

func (j *Journal) verify(ctx context.Context) (*jetstream.StreamInfo, error) {
	h := j.latest()
	return j.store.verify(ctx, &h)
}
