package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/state/held"
	"github.com/ringbus/ringbus/internal/state/saved"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/worker/control"
	"github.com/ringbus/ringbus/internal/worker/lease"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// This file is the old workers' side of a replacement, which replace.go describes.

const (
	// openWait is how long a request waits for partitions that are starting.
	openWait = 3 * time.Second
	// settleWait bounds one round of the wait for feedback to run out.
	settleWait = 250 * time.Millisecond
)

// outgoingState is what a worker has done for the one that is to replace it.
type outgoingState struct {
	mu        sync.Mutex  // held while it answers a request, or takes all back
	disturbed atomic.Bool // it has postponed messages, or suspended a stage
	answered  uint64      // the step of its last answer, or zero once that is withdrawn
	leaving   bool        // it is stopping, and so answers that it is busy
}

// beingReplaced reports that workers of another version are checking this one's, or are taking over from it.
func (w *Worker) beingReplaced() bool {
	view, _ := w.leases.Replacement()
	return view.Step != 0 || view.Role != lease.Member || w.outgoing.disturbed.Load()
}

// inTable reports that the worker neither waits to replace others, nor has been replaced.
func (w *Worker) inTable() bool {
	view, _ := w.leases.Replacement()
	return view.Role == lease.Member
}

// answerReplacements answers the requests of new workers until stop is called. It drains the worker once that has been replaced.
func (w *Worker) answerReplacements(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			view, next := w.leases.Replacement()
			if view.Role == lease.Replaced {
				w.log.Info("replaced by workers of another version, which have the partitions and their state")
				w.endSuspensions(func(string, int) bool { return false })
				w.life.BeginDrain()
				return
			}
			if view.Role == lease.Member {
				w.followRequest(ctx, view)
			}
			select {
			case <-next:
			case <-ctx.Done():
			}
		}
	})
	return func() { cancel(); running.Wait() }
}

func (w *Worker) endSuspensions(restarts func(stage string, index int) bool) {
	if w.core.standby != nil {
		w.core.standby.EndSuspensions(restarts)
	}
}

func (w *Worker) followRequest(ctx context.Context, view lease.View) {
	o := &w.outgoing
	o.mu.Lock()
	defer o.mu.Unlock()
	switch view.Step {
	case 0:
		w.takeBack()
		_, ownerOf := w.leases.Members()
		w.endSuspensions(func(stage string, index int) bool {
			owner := ownerOf(lease.Partition{Stage: stage, Index: index})
			return (owner == "" || owner == w.leases.Worker()) && !w.stageNamed(stage).stopped()
		})
	case o.answered:
	default:
		report := w.carryOut(ctx, view.Request)
		o.answered = view.Step
		w.leases.Answer(view.Step, marshal(report))
	}
}

// takeBack withdraws the worker's answer, and lets its partitions go on. They start again only under new leases,
// and so only if the replacement has not been committed. The caller holds w.outgoing.mu.
func (w *Worker) takeBack() {
	o := &w.outgoing
	if o.answered != 0 {
		w.leases.Withdraw()
	}
	if o.answered = 0; !o.disturbed.Swap(false) {
		return
	}
	if w.inTable() {
		w.log.Warn("the replacement has not finished, so this version goes on")
	}
	for _, s := range w.stages {
		s.setSuspended(false)
		for _, p := range s.running() {
			p.postpone(false)
		}
		s.setMode(s.currentMode()) // which wakes their ingresses
	}
	lifecycle.Signal(w.wake)
}

// leaveReplacement is for a worker that is stopping. Its suspended partitions start again, to be handed over as usual.
func (w *Worker) leaveReplacement() {
	w.outgoing.mu.Lock()
	defer w.outgoing.mu.Unlock()
	w.outgoing.leaving = true
	w.takeBack()
}

func (w *Worker) carryOut(ctx context.Context, encoded json.RawMessage) (report replaceReport) {
	ctx, cancel := context.WithTimeout(ctx, min(w.opts.DrainLimit, defaultDrainLimit))
	defer cancel()
	var request replaceRequest
	err := json.Unmarshal(encoded, &request)
	switch {
	case err != nil:
	case w.outgoing.leaving:
		err = notYetError("is stopping")
	case request.Check != nil && w.outgoing.disturbed.Load():
		w.takeBack()
		err = notYetError("is starting its partitions again")
	case request.Check != nil:
		report.Outline = new(outlineOf(w.current.Load().plan))
		err = w.awaitOpen(ctx, w.stages...)
	case request.Settle:
		report.Activity = w.settle(ctx)
	case request.Suspend != nil:
		err = w.suspend(ctx, request.Suspend)
	default:
		err = errors.New("this release of Ringbus does not know the request. " + stopFirst)
	}
	for _, l := range w.leases.Held() {
		r := partitionReport{Stage: l.Stage, Index: l.Index}
		if p := w.stageNamed(l.Stage).at(l.Index); request.Check != nil && err == nil && p != nil && p.opened() {
			r.Running = true
			r.Held, err = w.checkFit(ctx, p, report.Outline.stage(l.Stage), request.Check.stage(l.Stage))
		} else if w.core.standby != nil {
			r.Input = w.core.standby.Suspended(l.Stage, l.Index)
		}
		report.Partitions = append(report.Partitions, r)
	}
	if report.Version = w.Version(); errors.Is(err, lease.ErrInterrupted) {
		report.Busy = err.Error()
	} else if err != nil {
		report.Refusal = err.Error()
	}
	return report
}

// awaitOpen returns once each partition of some stages takes input, or has ended on an order.
func (w *Worker) awaitOpen(ctx context.Context, stages ...*localStage) error {
	ctx, cancel := context.WithTimeout(ctx, openWait)
	defer cancel()
	changing := func(s *localStage) bool {
		if s.stopped() {
			return len(s.running()) > 0
		}
		return s.needsLeases() || slices.ContainsFunc(w.held(s), func(index int) bool { p := s.at(index); return p == nil || !p.opened() })
	}
	if await(ctx, func() bool { return !slices.ContainsFunc(stages, changing) }) != nil {
		return notYetError("has partitions that are starting or ending")
	}
	return nil
}

// checkFit returns why a running partition cannot pass to a stage of the new version, which is zero if it has been removed.
// It copies the state only if the stages differ in a way that matters, and then also describes the held records.
func (w *Worker) checkFit(ctx context.Context, p *partitionRun, is, next stageOutline) (holds held.Summary, _ error) {
	name := fmt.Sprintf("stage %s, partition %d", is.Name, p.lease.Index)
	switch {
	case is.Name == "" || w.plan.Storage != nil:
	case w.core.standby == nil:
		return holds, fmt.Errorf("input cannot be handed over: %w. %s", w.core.noHandover, stopFirst)
	case p.saved == nil && saved.Needed(p.stage.plan):
		return holds, fmt.Errorf("%s cannot save its state; its worker's log says why", name)
	case p.core.Stranded():
		return holds, fmt.Errorf("%s has records for a stage that is stopped, or that no worker runs. Launch or start that one first", name)
	}
	if snapshot.SameKernels(is.Kernels, next.Kernels) && (!is.Sorts || sameOutline(is, next)) {
		return holds, nil
	}
	checkpoint, err := p.runner.Load().Checkpoint(ctx)
	if err != nil {
		return holds, notYetError(fmt.Sprintf("cannot read the state of %s: %v", name, err))
	}
	if err := snapshot.Capture(p.code().plan.Graph, checkpoint).Fits(next.Kernels); err != nil {
		return holds, fmt.Errorf("%s: %w", name, err)
	}
	return held.Summarize(checkpoint.Sorter), nil
}

// settle lets the records between stages run out. It returns how many there have been.
func (w *Worker) settle(ctx context.Context) (activity uint64) {
	w.outgoing.disturbed.Store(true)
	var runners []*partition.Runner
	for _, p := range w.running() {
		if p.postpone(true); p.opened() && !p.runner.Load().Paused() {
			runners = append(runners, p.runner.Load())
		}
	}
	ctx, cancel := context.WithTimeout(ctx, settleWait)
	defer cancel()
	_ = partition.Quiesce(ctx, runners...) // the leader asks again while any record passes
	for _, r := range runners {
		c := r.Counters()
		activity += c.Sent + c.Received
	}
	return activity
}

func (p *partitionRun) postpone(messages bool) {
	if p.opened() && p.core != nil && !p.stopRequested.Load() {
		p.core.Postpone(messages)
	}
}

// suspend drains some stages at once, and keeps their leases. With the last it closes a durable pipeline's store, which is then the next version's to configure.
func (w *Worker) suspend(ctx context.Context, names []string) error {
	stages := slices.DeleteFunc(slices.Clone(w.stages), func(s *localStage) bool { return !slices.Contains(names, s.plan.Name) })
	if err := w.awaitOpen(ctx, stages...); err != nil {
		return err
	}
	if !w.outgoing.disturbed.Swap(true) {
		w.log.Info("suspending the partitions for workers of another version")
	}
	var partitions []*partitionRun
	for _, s := range stages {
		s.setSuspended(true)
		partitions = append(partitions, s.running()...)
	}
	failures := make([]error, len(partitions))
	var drains sync.WaitGroup
	for i, p := range partitions {
		drains.Go(func() {
			if p.suspends.Store(true); !p.drain(ctx) {
				failures[i] = notYetError("has partitions that are starting or ending")
			} else if p.stopErr != nil {
				failures[i] = fmt.Errorf("stage %s, partition %d did not stop cleanly: %w", p.lease.Stage, p.lease.Index, p.stopErr)
			}
		})
	}
	drains.Wait()
	if err := errors.Join(failures...); err != nil {
		return err
	}
	if !slices.ContainsFunc(w.stages, func(s *localStage) bool { return !s.isSuspended() }) {
		w.store.reset()
	}
	return nil
}

func (s *localStage) setSuspended(suspended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.suspended = suspended; suspended {
		s.spendLeases()
	}
}

func (s *localStage) isSuspended() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.suspended
}

// keepsPause reports that a drain of the partition is to leave its input to the next owner.
func (p *partitionRun) keepsPause() bool { return p.stage.currentMode() == control.Paused }
