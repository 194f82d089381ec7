package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/partition/ingress"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/saved"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport/core"
	"github.com/ringbus/ringbus/internal/transport/durable"
	"github.com/ringbus/ringbus/internal/worker/lease"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/internal/worker/reload"
)

// A reload that takes longer over a step is refused. Running partitions pause only in the last three; from prepare on, none starts.
const (
	startLimit   = 20 * time.Second // for partitions that are starting or stopping
	prepareLimit = 2 * time.Minute
	flushLimit   = time.Second // for the records between two stages; those that are left meet the new version, and that is no refusal
	pauseLimit   = 10 * time.Second
	saveLimit    = 2 * time.Minute
)

// change is this worker's part in one reload.
type change struct {
	w        *Worker
	round    uint64
	from, to *version
	extents  []plan.Extent        // by stage number; the same on every worker, unless their files' options differ
	inPlace  map[*localStage]bool // its executors take the new data, and are not replaced

	frozen     bool // it holds w.reloads.starts
	partitions []*partitionChange
	ballot     *lease.Ballot
}

// partitionChange is the change of one running partition.
type partitionChange struct {
	*partitionRun
	reload *partition.Reload // nil if its stage does not change
	pauses bool              // before the decision; otherwise only for the moment of the swap
}

func (c *change) Steps() []reload.Step {
	steps := []reload.Step{{Do: c.compile}, {Do: c.prepare, Pauses: true}}
	for _, st := range c.to.plan.Stages { // publishers first, or one could wait for ever for a subscriber that has paused
		steps = append(steps, reload.Step{Do: func(ctx context.Context) error { return c.pause(ctx, st.Number) }, Pauses: true})
	}
	return append(steps, reload.Step{Do: c.save, Pauses: true})
}

// awaitStarted returns once no partition is starting or stopping.
func (c *change) awaitStarted(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	unsettled := func(p *partitionRun) bool { return !p.ended() && (!p.ready() || p.stopRequested.Load()) }
	if await(ctx, func() bool {
		return lifecycle.Reached(c.w.life.Ready()) && !slices.ContainsFunc(c.w.running(), unsettled)
	}) != nil {
		return reload.TryAgain(fmt.Errorf("a partition has been starting or stopping for %s; see worker ctl status", startLimit))
	}
	return nil
}

// span returns the numbers of the first and the last stage that change.
func (c *change) span() (first, last int) {
	first = len(c.extents)
	for i, extent := range c.extents {
		if extent != plan.Unchanged {
			first, last = min(first, i), i
		}
	}
	return first, last
}

// prepare keeps partitions from starting, and readies those that run.
func (c *change) prepare(ctx context.Context) error {
	c.w.reloads.starts.Lock()
	c.frozen = true
	if err := c.awaitStarted(ctx); err != nil {
		return err
	}
	first, last := c.span()
	for _, p := range c.w.running() {
		if !p.ended() {
			pauses := c.changes(p.stage) && (c.w.plan.Storage != nil || !c.inPlace[p.stage] || first < last)
			c.partitions = append(c.partitions, &partitionChange{partitionRun: p, pauses: pauses})
		}
	}
	if err := c.checkIdle(ctx); err != nil {
		return err
	}
	return c.each(ctx, prepareLimit, "get ready for the new version", func(ctx context.Context, p *partitionChange) (err error) {
		if code := c.to.of(p.stage); c.changes(p.stage) {
			var inPlace *executor.Graph
			if c.inPlace[p.stage] {
				inPlace = code.graph
			}
			p.reload, err = p.runner.Load().PrepareReload(ctx, p.codeOf(code), inPlace, string(code.backend))
		}
		return err
	})
}

// checkIdle applies the rules for upgrades to what is stored of partitions that do not run, since they will start from that.
// In a core pipeline so does one that runs, if it crashes.
func (c *change) checkIdle(ctx context.Context) error {
	w := c.w
	ctx, cancel := context.WithTimeout(ctx, prepareLimit)
	defer cancel()
	if w.plan.Storage == nil {
		if !w.leases.Shared() || !slices.Contains(c.extents, plan.NewCode) {
			return nil
		}
		err := saved.Check(ctx, saved.Options{Bus: w.conn, Plan: c.to.plan}, func(string, int) bool { return false })
		if err != nil && !errors.Is(err, saved.ErrUnavailable) {
			return fmt.Errorf("the new version could not go on from the last clean stop: %w", err)
		}
		return nil
	}
	_, ownerOf := w.leases.Members()
	covered := func(stage string, index int) bool { // by this worker or another, if it changes at all
		owner := ownerOf(lease.Partition{Stage: stage, Index: index})
		return c.extents[w.plan.Stage(stage).Number] == plan.Unchanged || owner != "" && owner != w.leases.Worker() ||
			slices.ContainsFunc(c.partitions, func(p *partitionChange) bool { return p.lease.Stage == stage && p.lease.Index == index })
	}
	for _, st := range w.plan.Stages {
		for index := range st.Partitions {
			if covered(st.Name, index) {
				continue
			}
			if err := durable.Check(ctx, durable.Options{Bus: w.conn, Plan: c.to.plan}, covered); err != nil {
				return fmt.Errorf("a partition does not run, and the new version could not go on from what it has stored; let a worker run it first: %w", err)
			}
			return nil
		}
	}
	return nil
}

// pause pauses one stage. Where several change, it first handles what the earlier ones have sent, so that a record meets only one version.
func (c *change) pause(ctx context.Context, stage int) error {
	first, last := c.span()
	return c.each(ctx, pauseLimit, "finish the records in flight; a stage that it feeds may be paused or absent", func(ctx context.Context, p *partitionChange) error {
		if p.stage.plan.Number != stage {
			return nil
		}
		if first < stage && stage <= last && len(p.stage.plan.LinksIn) > 0 {
			briefly(ctx, p.runner.Load().PassOn)
		}
		if p.reload == nil {
			return nil
		} else if !p.pauses { // after the decision it would be too late to refuse
			return p.reload.AwaitEmpty(ctx)
		}
		err := p.reload.Pause(ctx)
		if err == nil && stage < last {
			briefly(ctx, p.reload.Flush)
		}
		return err
	})
}

func briefly(ctx context.Context, flush func(context.Context) error) {
	ctx, cancel := context.WithTimeout(ctx, flushLimit)
	defer cancel()
	_ = flush(ctx) // see flushLimit
}

// save is the last step, so it ends with this worker's vote.
func (c *change) save(ctx context.Context) error {
	err := c.each(ctx, saveLimit, "save its state", func(ctx context.Context, p *partitionChange) error {
		if !p.pauses {
			return nil
		}
		return p.reload.Save(ctx)
	})
	if err == nil {
		c.ballot = c.w.leases.Vote(c.round, c.to.plan.Version())
	}
	return err
}

// each does something to every partition at once, and returns the first failure. what completes "it did not".
func (c *change) each(ctx context.Context, limit time.Duration, what string, do func(context.Context, *partitionChange) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, reload.TryAgain(fmt.Errorf("in %s it did not %s", limit, what)))
	defer cancel()
	failures := make([]error, len(c.partitions))
	var all sync.WaitGroup
	for i, p := range c.partitions {
		all.Go(func() {
			err := do(ctx, p)
			if misfit, ok := errors.AsType[*snapshot.RefusedError](err); ok {
				err = misfit.WhileRunning()
			} else if err != nil && (p.ended() || errors.Is(err, ingress.ErrEnded)) {
				err = reload.TryAgain(ingress.ErrEnded)
			}
			if failures[i] = err; err != nil && MultiPartition(c.w.plan) {
				failures[i] = fmt.Errorf("stage %s, partition %d: %w", p.lease.Stage, p.lease.Index, err)
			}
		})
	}
	all.Wait()
	return cmp.Or(failures...)
}

func (c *change) Decide(ctx context.Context, voters []string) bool {
	return c.ballot.Decide(ctx, voters)
}

func (c *change) Finish(commit bool) {
	w, unused, kept := c.w, c.to, c.from
	if commit {
		unused, kept = c.from, c.to
		if w.current.Store(c.to); len(w.plan.Links) > 0 {
			w.reloads.fingerprints.Set(core.Fingerprint(c.to.plan))
		}
	}
	if c.frozen { // first, since a partition may be waiting for a stage that is to start here
		w.reloads.starts.Unlock()
		lifecycle.Signal(w.wake)
	}
	var all sync.WaitGroup
	for _, p := range c.partitions {
		all.Go(func() { c.finishPartition(p, commit) })
	}
	all.Wait()
	if w.closeVersion(unused, kept.stages); !commit {
		return
	}
	for _, warning := range c.to.plan.Warnings {
		w.log.Warn(warning.Error())
	}
}

func (c *change) finishPartition(p *partitionChange, commit bool) {
	if p.reload != nil {
		defer p.reload.Close()
	}
	if !commit {
		return
	}
	if p.reload != nil {
		p.changing.Store(!c.inPlace[p.stage])
		defer p.changing.Store(false)
		if !p.reload.Commit() {
			<-p.life.Done() // by when its executor is closed
			return
		}
	}
	p.version.Store(c.to)
}
