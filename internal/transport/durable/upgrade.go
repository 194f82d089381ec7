package durable

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// heads reads the commits of a stage's partitions, as many as it was last run with. A stage that has none gives none.
func (s *Store) heads(ctx context.Context, stage string, expected bool) (all []head, _ error) {
	for index, count := 0, 1; index < count; index++ {
		h, err := s.head(ctx, Partition{stage, index}, expected || index > 0)
		if err != nil || index == 0 && h.missing() {
			return nil, err
		}
		all, count = append(all, h), max(count, h.Partitions)
	}
	return all, nil
}

// change is what it takes to fit one stage's commits to the plan.
type change struct {
	planned *plan.Stage // nil if the stage was removed
	was     stageLayout
	heads   []head // as many as the stage has now
	fresh   bool   // it has never run, though it may have been given state
	moved   bool   // it reads other things than it did, or nothing
	mended  bool
	start   uint64 // if it is fresh or moved, no partition goes on from below this
}

// adopt gives every partition of the plan a commit to go on from.
func (s *Store) adopt(ctx context.Context) error {
	for {
		if err := s.adoptOnce(ctx); !errors.Is(err, ErrSuperseded) {
			return err
		}
	}
}

func (s *Store) adoptOnce(ctx context.Context) error {
	m, err := s.readManifest(ctx)
	if err != nil {
		return err
	}
	names := slices.Collect(maps.Keys(m.Stages))
	for _, st := range s.opts.Plan.Stages {
		names = append(names, st.Name)
	}
	slices.Sort(names)
	var changes []*change
	for _, name := range slices.Compact(names) {
		c, err := s.examine(ctx, m, name)
		if err != nil {
			return err
		}
		changes = append(changes, c)
	}
	for _, c := range changes {
		if err := s.place(ctx, c, changes); err != nil {
			return err
		}
	}
	// Removed stages go last: if this is cut short, they still say where new ones start.
	slices.SortStableFunc(changes, func(a, b *change) int { return a.rank() - b.rank() })
	for _, c := range changes {
		if err := s.apply(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

func (c *change) rank() int {
	switch {
	case c.fresh:
		return 0
	case c.planned != nil:
		return 1
	}
	return 2
}

// examine reads a stage's commits, and refuses what the plan cannot go on from.
func (s *Store) examine(ctx context.Context, m manifest, name string) (c *change, err error) {
	was, listed := m.Stages[name]
	c = &change{planned: s.opts.Plan.Stage(name), was: was}
	if c.heads, err = s.heads(ctx, name, listed && c.planned != nil); err != nil {
		return nil, err
	}
	if c.planned == nil {
		c.moved = len(c.heads) > 0
		return c, s.checkRemoval(ctx, c)
	}
	if len(c.heads) == 0 {
		for index := range c.planned.Partitions {
			h, err := s.head(ctx, Partition{name, index}, false)
			if err != nil {
				return nil, err
			}
			c.heads = append(c.heads, h)
		}
		if !c.heads[0].missing() { // another worker has just made them
			return nil, ErrSuperseded
		}
		if c.fresh = !listed; c.fresh {
			return c, nil
		}
	}
	if len(c.heads) != c.planned.Partitions {
		return nil, fmt.Errorf("stage %s is stored with %d partitions, and the pipeline asks for %d; stop all workers, and move its state with worker ctl partitions --pipeline FILE (for an embedded server, add its --data DIR)",
			name, len(c.heads), c.planned.Partitions)
	}
	for i := range c.heads {
		h := &c.heads[i]
		if h.missing() {
			if c.mended = true; !s.opts.AcceptLoss {
				return nil, s.commitGone(h.Partition)
			}
			err = s.rebuild(ctx, h, c.planned, m.Stream == s.streamID())
		} else if h.Behaviour != c.planned.Behaviour {
			err = s.checkUpgrade(ctx, h, c.planned.Graph)
		}
		if err != nil {
			return nil, err
		}
		c.moved = c.moved || h.Shape != layoutOf(s.pipeline, c.planned).shape()
	}
	if !c.mended && c.heads[0].Shape == "" { // only Rewrite has stored it
		c.fresh, c.moved = true, false
	}
	return c, nil
}

// checkUpgrade refuses code that cannot take a partition's state, or that would have to replay what other code has handled.
func (s *Store) checkUpgrade(ctx context.Context, h *head, g *executor.Graph) error {
	if !h.Clean() && !s.opts.AcceptReplay {
		return replayRefusal(h, "other code or parameters", "the earlier version")
	}
	snap, err := s.load(ctx, &h.Commit)
	if errors.Is(err, snapshot.ErrMissing) || errors.Is(err, snapshot.ErrCorrupt) {
		return nil // its owner may have replaced it just now; if not, the partition's own start halts
	}
	if err == nil && snap != nil {
		_, err = snap.For(g)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", h.Partition, err)
	}
	return nil
}

func replayRefusal(h *head, madeBy, instead string) error {
	return fmt.Errorf("%s was not stopped cleanly, so the log from %d to %d must be replayed, but its results were made by %s. "+
		"Run %s and stop it with SIGTERM, or run once with --accept-replay: the state may then differ from the one behind the stored results",
		h.Partition, h.Base+1, h.Position.Seq+min(h.Position.Steps, 1), madeBy, instead)
}

func (s *Store) checkRemoval(ctx context.Context, c *change) error {
	for i := 0; i < len(c.heads) && !s.opts.AcceptLoss; i++ {
		err := s.checkUpgrade(ctx, &c.heads[i], &executor.Graph{})
		if _, hasKeys := errors.AsType[*snapshot.RefusedError](err); hasKeys {
			return fmt.Errorf("the pipeline no longer has stage %s, whose kernels hold state. Give the stage its name back, or move the state with worker ctl export "+
				"and worker ctl import, or run once with --accept-loss, which discards it", c.heads[i].Stage)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) apply(ctx context.Context, c *change) error {
	if !c.fresh && !c.moved && !c.mended {
		return nil
	}
	for i := range c.heads {
		h := &c.heads[i]
		if c.fresh {
			h.Commit = Commit{Epoch: h.Epoch, Snapshot: h.Snapshot, Partitions: len(c.heads), Behaviour: c.planned.Behaviour, Stopped: true}
		}
		if c.fresh || c.moved {
			h.moveTo(max(c.start, h.Position.Seq))
		}
		if h.Epoch++; c.planned == nil {
			h.Retired, h.Snapshot = true, nil
		} else {
			h.Shape = layoutOf(s.pipeline, c.planned).shape()
		}
	}
	if err := s.replace(ctx, c.heads); err != nil {
		return err
	}
	for _, h := range c.heads {
		if h.Retired {
			s.dropSnapshots(ctx, &h)
		}
	}
	return nil
}
