package durable

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// Status is how far one partition has got.
type Status struct {
	Partition
	Commit Commit
	Lag    uint64 // the inputs and frames above its position; where partitions share a subject, those of the others' keys too
}

// Partitions returns every partition's status, by stage name and index.
func (s *Store) Partitions(ctx context.Context) ([]Status, error) { return s.statuses(ctx, true) }

// Commits is Partitions without Lag, which takes a consumer to count.
func (s *Store) Commits(ctx context.Context) ([]Status, error) { return s.statuses(ctx, false) }

func (s *Store) statuses(ctx context.Context, withLag bool) (all []Status, _ error) {
	ctx, release := s.guard(ctx)
	defer release()
	m, err := s.readManifest(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(m.Stages)) {
		heads, err := s.wholeStage(ctx, name)
		if err != nil {
			return nil, err
		}
		for _, h := range heads {
			status := Status{Partition: h.Partition, Commit: h.Commit}
			if withLag {
				if status.Lag, err = s.count(ctx, s.readBy(&h, m.Stages[name]), h.Position.Seq); err != nil {
					return nil, err
				}
			}
			all = append(all, status)
		}
	}
	return all, nil
}

func (s *Store) wholeStage(ctx context.Context, name string) ([]head, error) {
	heads, err := s.heads(ctx, name, true)
	if i := slices.IndexFunc(heads, func(h head) bool { return h.missing() }); err == nil && (i >= 0 || len(heads) == 0) {
		return nil, s.commitGone(Partition{name, max(i, 0)})
	}
	return heads, err
}

// count returns how many messages after a sequence match some filters. Only a consumer can tell.
func (s *Store) count(ctx context.Context, filters []string, after uint64) (uint64, error) {
	consumer, err := ask(ctx, s, func(ctx context.Context) (jetstream.Consumer, error) {
		return s.js.CreateConsumer(ctx, s.name, jetstream.ConsumerConfig{
			FilterSubjects: filters, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: after + 1,
			AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: 5 * time.Second,
		})
	})
	if err != nil {
		return 0, err
	}
	brief, cancel := context.WithTimeout(ctx, firstWait)
	defer cancel()
	_ = s.js.DeleteConsumer(brief, s.name, consumer.CachedInfo().Name) // or else the server does
	return consumer.CachedInfo().NumPending, nil
}

// State returns a partition's latest snapshot, which is as of the commit's Base. It has no kernels if there is none.
func (s *Store) State(ctx context.Context, stage string, index int) (*snapshot.Snapshot, Commit, error) {
	ctx, release := s.guard(ctx)
	defer release()
	for before := uint64(0); ; {
		h, err := s.head(ctx, Partition{stage, index}, false)
		if err != nil {
			return nil, Commit{}, err
		}
		if h.missing() {
			return nil, Commit{}, fmt.Errorf("pipeline %s has stored nothing for %s", s.pipeline, h.Partition)
		}
		snap, err := s.loadOrEmpty(ctx, &h)
		if !errors.Is(err, snapshot.ErrMissing) || h.seq == before { // its owner may have just replaced it
			return snap, h.Commit, err
		}
		before = h.seq
	}
}

func (s *Store) loadOrEmpty(ctx context.Context, h *head) (*snapshot.Snapshot, error) {
	if h.Snapshot == nil {
		return &snapshot.Snapshot{}, nil
	}
	return s.load(ctx, &h.Commit)
}
