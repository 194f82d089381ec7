package durable

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// Rewrite replaces the state of a stage that was stopped cleanly. change is given a snapshot for each
// partition that is stored, and returns one for each of st.Partitions. It takes effect whole, or not at all.
// A stage that has never run has no snapshots to give, and its first worker decides where in the log it starts.
func (s *Store) Rewrite(ctx context.Context, st *plan.Stage, change func(old []*snapshot.Snapshot) ([]*snapshot.Snapshot, error)) error {
	ctx, release := s.guard(ctx)
	defer release()
	senders, err := s.fenceOthers(ctx, st) // first, so that a frame which the next step misses breaks a guard
	if err != nil {
		return err
	}
	heads, seam, err := s.stoppedStage(ctx, st)
	if err != nil {
		return err
	}
	var old []*snapshot.Snapshot
	common := Commit{Partitions: st.Partitions, Stopped: true}
	for _, h := range heads {
		snap, err := s.loadOrEmpty(ctx, &h)
		if err != nil {
			return fmt.Errorf("%s: %w", h.Partition, err)
		}
		old, common.Shape = append(old, snap), h.Shape
		common.Epoch, common.Stamp, common.Forgiven = max(common.Epoch, h.Epoch+1), max(common.Stamp, h.Stamp), max(common.Forgiven, h.Forgiven)
	}
	snaps, err := change(old)
	if err != nil {
		return err
	}
	for index := len(heads); index < st.Partitions; index++ {
		h, err := s.head(ctx, Partition{st.Name, index}, false)
		if err != nil {
			return err
		}
		if len(old) == 0 && !h.missing() {
			return startedMeanwhile(st)
		}
		heads, common.Epoch = append(heads, head{Partition: h.Partition, seq: h.seq}), max(common.Epoch, h.Epoch+1)
	}
	for i := range heads {
		h, base := &heads[i], max(heads[i].Base, seam)
		h.Commit = common
		if h.moveTo(base); i >= st.Partitions {
			h.Retired = true
		} else if h.Snapshot, err = s.save(ctx, h.Partition, h.Epoch, h.Base, snaps[i]); err != nil {
			return err
		}
	}
	if err := s.replace(ctx, slices.Concat(heads, senders)); errors.Is(err, ErrSuperseded) {
		return startedMeanwhile(st)
	} else if err != nil {
		return err
	}
	for i := range heads {
		s.dropSnapshots(ctx, &heads[i])
	}
	return s.listStage(ctx, st)
}

func startedMeanwhile(st *plan.Stage) error {
	return fmt.Errorf("a worker has started meanwhile, so stage %s was not changed; stop it, and try again", st.Name)
}

func (h *head) checkStopped() error {
	if h.Stopped && h.Clean() {
		return nil
	}
	return fmt.Errorf("%s is running, or was not stopped cleanly; stop its worker with SIGTERM, after starting one if there is none", h.Partition)
}

// fenceOthers returns the commits of every other stage at their next epochs, if st's number of partitions is to change.
// Stored together with that number, they prove that no stage was addressing frames to the old partitions.
func (s *Store) fenceOthers(ctx context.Context, st *plan.Stage) (others []head, _ error) {
	if own, err := s.heads(ctx, st.Name, false); err != nil || len(own) == 0 || len(own) == st.Partitions {
		return nil, err
	}
	m, err := s.readManifest(ctx)
	if err != nil {
		return nil, err
	}
	delete(m.Stages, st.Name)
	for _, name := range slices.Sorted(maps.Keys(m.Stages)) {
		heads, err := s.wholeStage(ctx, name)
		if err != nil {
			return nil, err
		}
		for _, h := range heads {
			if err := h.checkStopped(); err != nil {
				return nil, err
			}
			h.Epoch++
			others = append(others, h)
		}
	}
	return others, nil
}

// listStage gives the manifest and the stream a stage's new routes. A stage that
// has never run is added as one that reads nothing yet, so that its state cannot be overlooked.
func (s *Store) listStage(ctx context.Context, st *plan.Stage) error {
	m, err := s.readManifest(ctx)
	l := m.Stages[st.Name]
	if err != nil || l.Routes >= st.Partitions {
		return err
	}
	bucket, err := s.bucket(ctx)
	if err != nil {
		return err
	}
	l.Routes = st.Partitions
	m.Stages[st.Name] = l
	text, _ := json.Marshal(m) // nothing in it can fail to encode
	config := bucket.CachedInfo().Config
	config.Metadata = withEntry(config.Metadata, manifestKey, string(text))
	if err := s.update(ctx, config); err != nil {
		return err
	}
	return s.openRoutes(ctx, l)
}

// stoppedStage returns a stage's commits. If its number of partitions is to change, seam is where they have all stopped.
func (s *Store) stoppedStage(ctx context.Context, st *plan.Stage) (heads []head, seam uint64, _ error) {
	m, err := s.readManifest(ctx)
	if err != nil {
		return nil, 0, err
	}
	reads, listed := m.Stages[st.Name]
	switch {
	case len(m.Stages) == 0:
		err = fmt.Errorf("pipeline %s has never run; start it once, stop it with SIGTERM, and try again", s.pipeline)
	case listed:
		heads, err = s.wholeStage(ctx, st.Name)
	default:
		heads, err = s.heads(ctx, st.Name, false)
	}
	if err != nil {
		return nil, 0, err
	}
	for _, h := range heads {
		if err := h.checkStopped(); err != nil {
			return nil, 0, err
		}
		seam = max(seam, h.Base)
	}
	if len(heads) == st.Partitions {
		return heads, 0, nil
	}
	for _, h := range heads {
		err := s.checkStoppedAt(ctx, &h, reads, seam, reads.addressed(s.pipeline, h.Partition))
		if _, unread := errors.AsType[unreadError](err); unread {
			return nil, 0, fmt.Errorf("the keys of stage %s cannot move, because %w. First %s", st.Name, err, stopCleanly)
		} else if err != nil {
			return nil, 0, err
		}
	}
	return heads, seam, nil
}
