package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/reference"
	"github.com/ringbus/ringbus/internal/state/saved"
	"github.com/ringbus/ringbus/internal/transport/core"
	"github.com/ringbus/ringbus/internal/worker/reload"
)

// This file has the steps of a reload that leave the partitions alone: reading, checking and compiling.

// readChange reads the worker's files, and refuses what no state could make reloadable.
func (w *Worker) readChange(ctx context.Context, round uint64) (reload.Change, error) {
	if w.opts.Load == nil {
		return nil, errors.New("this worker has no files to read again")
	}
	next, err := w.opts.Load()
	if err != nil {
		return nil, err
	}
	c := &change{w: w, round: round, from: w.current.Load(), to: w.newVersion(next), inPlace: map[*localStage]bool{}}
	if c.extents, err = c.from.plan.Reload(next); err != nil {
		return nil, err
	}
	for i, st := range next.Stages {
		if err := w.checkStored(c.from.plan.Stages[i], st); err != nil {
			return nil, err
		}
	}
	return c, w.checkLeases(ctx)
}

// checkStored refuses a stage that would need something stored for it which only a start provides.
func (w *Worker) checkStored(was, is *plan.Stage) error {
	had, needs := reference.Of(was), reference.Of(is)
	for _, topic := range slices.Sorted(maps.Keys(needs)) {
		if missing := needs[topic].Missing(had[topic]); missing != nil {
			return fmt.Errorf("%s, and start that version with worker run --replace", reference.Refusal(topic, missing))
		}
	}
	if w.plan.Storage == nil && w.leases.Shared() && !saved.Needed(was) && saved.Needed(is) {
		return plan.CannotReload(fmt.Sprintf("stage %s has had nothing to save at a stop, and now has state", is.Name))
	}
	return nil
}

// checkLeases brings the list of workers up to date, and refuses a reload that the lease table could not commit.
func (w *Worker) checkLeases(ctx context.Context) error {
	if !w.leases.Shared() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, w.plan.Lease)
	defer cancel()
	switch err := w.leases.ConfirmTable(ctx); {
	case w.leases.NoStorage():
		return reload.TryAgain(errors.New("the account or the server has no JetStream storage left for the new version"))
	case err != nil:
		return reload.TryAgain(fmt.Errorf("JetStream has not renewed the leases in %s", w.plan.Lease))
	case w.beingReplaced():
		return reload.TryAgain(errors.New("a worker of another version is taking over, with --replace"))
	}
	return nil
}

func (c *change) Proposal() reload.Proposal {
	changes := c.from.plan.Version().Changes(c.to.plan.Version(), nil)
	for i, extent := range c.extents {
		if changes == nil && extent != plan.Unchanged {
			changes = append(changes, fmt.Sprintf("stage %s has other options, another order of entries, or code on other lines", c.to.plan.Stages[i].Name))
		}
	}
	return reload.Proposal{Version: c.to.digest(), Changes: changes}
}

// compile gives each stage of the new version a backend that is known to run it, on a standby too.
func (c *change) compile(ctx context.Context) error {
	w := c.w
	if err := c.awaitStarted(ctx); err != nil {
		return err
	}
	for _, s := range w.stages {
		if c.extents[s.plan.Number] == plan.Unchanged {
			c.to.stages[s.plan.Number] = c.from.of(s)
		} else if err := c.chooseBackend(ctx, s); err != nil {
			return executor.InStage(s.label, err)
		}
	}
	for _, s := range w.stages {
		if c.to.of(s).session == nil {
			if err := c.revise(ctx, c.from.of(s)); err != nil {
				return err
			}
		}
	}
	if err := w.openBackends(ctx, c.to); err != nil {
		return err
	}
	for _, s := range w.stages {
		if c.changes(s) && !c.inPlace[s] {
			instance, err := s.firstExecutor(ctx, c.to.of(s))
			if err != nil {
				return err
			}
			closeExecutor(instance, s.log)
		}
	}
	if len(w.plan.Links) > 0 {
		w.reloads.fingerprints.Expect(core.Fingerprint(c.to.plan))
	}
	return nil
}

// changes reports whether a stage's partitions are to run something else.
func (c *change) changes(s *localStage) bool { return c.to.of(s) != c.from.of(s) }

// chooseBackend lets a stage move between go and native, since new code may not be built into this program.
func (c *change) chooseBackend(ctx context.Context, s *localStage) error {
	was, is := c.from.of(s), c.to.of(s)
	m := thisMachine(ctx, is.plan.Device)
	m.gpu = func() (string, error) { return "the GPU that it runs on", nil }
	if was.backend != CUDA {
		m.gpu = func() (string, error) { return "", errors.New("a reload moves no stage to a GPU") }
	}
	why, err := c.w.chooseBackend(is, m)
	switch {
	case err != nil:
		return err
	case (was.backend == CUDA) != (is.backend == CUDA) || is.backend == CUDA && was.plan.Device != is.plan.Device:
		return plan.CannotReload(fmt.Sprintf("stage %s would move to or from a GPU", s.plan.Name))
	case was.backend != is.backend:
		s.log.Info("the new version's kernels need another backend", "backend", string(is.backend), "why", why)
	}
	return nil
}

// revise has a session that runs take the new data of those of its stages that have no new code.
// The stages of a GPU stay in one session, since two processes would take turns on it. So there it is all or none.
func (c *change) revise(ctx context.Context, running *stageCode) error {
	var sharing, revised []*localStage
	var revisions []executor.Revision
	whole := true
	for _, s := range c.w.stages {
		was, is := c.from.of(s), c.to.of(s)
		if was.session != running.session {
			continue
		}
		switch sharing = append(sharing, s); {
		case is.session != nil:
		case c.extents[s.plan.Number] == plan.NewData && was.backend == is.backend && was.graph.CheckSwap(is.graph) == nil:
			revised, revisions = append(revised, s), append(revisions, executor.Revision{From: was.graph, To: is.graph})
		default:
			whole = false
		}
	}
	err := executor.ErrNoSwap
	if len(revisions) > 0 && (whole || running.backend != CUDA) {
		err = running.session.Revise(ctx, revisions)
	}
	switch {
	case err == nil:
		for _, s := range revised {
			c.to.of(s).session, c.inPlace[s] = running.session, true
		}
	case !errors.Is(err, executor.ErrNoSwap):
		return err
	case running.backend == CUDA:
		for _, s := range sharing {
			moved := *c.to.of(s)
			moved.session, c.to.stages[s.plan.Number] = nil, &moved
		}
	}
	return nil
}
