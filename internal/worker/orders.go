package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/worker/control"
)

// orderPoll is how often an order looks whether partitions have started or ended. Nothing polls between orders.
const orderPoll = 2 * time.Millisecond

var (
	errStopped  = errors.New("the stage is stopped; launch it first")
	errStarting = errors.New("it is still starting; try again")
	errEnded    = errors.New("it ended meanwhile; see the worker's log")
)

func (s *share) currentMode() control.Mode {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.mode
}

func (s *share) stopped() bool { return s.currentMode() == control.Stopped }

func (s *share) modeOf(index int) control.Mode {
	switch p := s.at(index); {
	case s.stopped() && (p == nil || closed(p.done)):
		return control.Stopped
	case p == nil || !p.ready():
		return control.Starting
	case p.stage.Load().Paused():
		return control.Paused
	}
	return control.Running
}

// setMode binds the partitions that run, and through adopt those that start later.
func (s *share) setMode(mode control.Mode) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mode = mode
	for _, slot := range s.slots {
		if slot.run == nil {
			continue
		}
		switch running := slot.run.stage.Load(); {
		case mode == control.Stopped:
			slot.run.ordered.Store(true)
		case running != nil && mode == control.Paused:
			running.Pause()
		case running != nil:
			running.Resume()
		}
	}
}

// adopt gives a partition its stage before that runs, in the mode that was last ordered.
func (s *share) adopt(p *partitionRun, running *partition.Runner) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.stage.Store(running)
	switch s.mode {
	case control.Paused:
		running.Pause()
	case control.Stopped:
		p.ordered.Store(true)
		p.abort(errUnwanted)
	}
}

// steer carries out an order that changes a stage. They take turns, but a stop cuts short a drain or a reset that is stuck.
func (n *Worker) steer(ctx context.Context, s *share, verb control.Verb, r control.Request) ([]control.Outcome, error) {
	n.logOf(s).Info("obeying an order", "order", string(verb))
	if verb == control.Stop {
		return n.halt(ctx, s, func(p *partitionRun) error { p.abort(errUnwanted); return nil }), nil
	}
	select {
	case s.steering <- struct{}{}:
		defer func() { <-s.steering }()
	case <-ctx.Done():
		return nil, fmt.Errorf("an earlier order is still being carried out: %w", context.Cause(ctx))
	}
	switch {
	case verb == control.Drain:
		return n.halt(ctx, s, func(p *partitionRun) error {
			if p.drain(ctx); !p.ready() { // it had taken nothing in
				return nil
			}
			return p.cutShort
		}), nil
	case verb == control.Launch:
		err := n.relaunch(ctx, s)
		return n.forHeld(s, nil), err
	case s.stopped():
		return nil, errStopped
	case verb == control.Reset:
		return n.reset(ctx, s, r), nil
	case verb == control.Pause:
		s.setMode(control.Paused)
	default:
		s.setMode(control.Running)
	}
	return n.forHeld(s, nil), nil
}

// forHeld does something, if anything, to all of a stage's held partitions at once, and says what became of each.
// The partition is nil if it does not run.
func (n *Worker) forHeld(s *share, do func(*partitionRun, *control.Outcome) error) []control.Outcome {
	held := n.held(s)
	outcomes := make([]control.Outcome, len(held))
	var all sync.WaitGroup
	for i, index := range held {
		all.Go(func() {
			o := &outcomes[i]
			if do != nil {
				if err := do(s.at(index), o); err != nil {
					o.Error = err.Error()
				}
			}
			o.Stage, o.Partition, o.State = s.stage.Name, index, s.modeOf(index)
		})
	}
	all.Wait()
	return outcomes
}

// forRunning is forHeld for what only a running partition can do.
func (n *Worker) forRunning(s *share, do func(*partitionRun, *control.Outcome) error) []control.Outcome {
	return n.forHeld(s, func(p *partitionRun, o *control.Outcome) error {
		switch {
		case s.stopped():
			return errStopped
		case p == nil || !p.ready():
			return errStarting
		}
		err := do(p, o)
		if closed(p.done) || s.stopped() { // a stage that has ended lets every barrier pass
			return errEnded
		}
		return err
	})
}

// halt ends a stage's partitions. The worker keeps their leases, or a standby would take them for free ones.
func (n *Worker) halt(ctx context.Context, s *share, end func(*partitionRun) error) []control.Outcome {
	s.setMode(control.Stopped)
	return n.forHeld(s, func(p *partitionRun, o *control.Outcome) error {
		if p == nil {
			return nil
		}
		before := p.read()
		failure := end(p)
		if err := await(ctx, func() bool { return closed(p.done) }); err != nil {
			return fmt.Errorf("it has not ended yet: %w", err)
		}
		after := p.read()
		o.Dropped, o.Dead, o.StateLost = after.Dropped-before.Dropped, after.Dead-before.Dead, n.plan.Storage == nil && s.stateful()
		return failure
	})
}

func (s *share) stateful() bool {
	return firstKernel(s.stage.Graph, func(k executor.Kernel) bool { return k.Def.State != nil }) != nil
}

// relaunch lets a stopped stage run again, and returns once it does. It leaves any other as it is.
func (n *Worker) relaunch(ctx context.Context, s *share) error {
	if s.stopped() {
		if err := await(ctx, func() bool { return len(s.running()) == 0 }); err != nil {
			return fmt.Errorf("the stage has not finished stopping: %w", err)
		}
		err := n.leases.Reissue(ctx, s.stage.Name)
		s.setMode(control.Running)
		if n.stir(); err != nil {
			return fmt.Errorf("the stage will start once JetStream renews its leases: %w", err)
		}
	}
	starting := func(index int) bool { return s.modeOf(index) == control.Starting }
	if err := await(ctx, func() bool { return !slices.ContainsFunc(n.held(s), starting) }); err != nil {
		return fmt.Errorf("the stage is still starting: %w", err)
	}
	return nil
}

func await(ctx context.Context, holds func() bool) error {
	for !holds() {
		select {
		case <-time.After(orderPoll):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
