package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/worker/control"
)

// commandPoll is how often a command checks whether partitions have started or ended. Nothing polls between commands.
const commandPoll = 2 * time.Millisecond

var (
	errStopped  = errors.New("the stage is stopped; launch it first")
	errStarting = errors.New("it is still starting; try again")
	errEnded    = errors.New("it ended meanwhile; see the worker's log")
)

// changeStage carries out a command that changes a stage. Such commands run one at a time,
// except that a stop does not wait: it aborts a drain or a reset that is stuck.
func (w *Worker) changeStage(ctx context.Context, s *localStage, verb control.Verb, r control.Request) ([]control.Outcome, error) {
	s.log.Info("obeying an order", "order", string(verb))
	if verb == control.Stop {
		return w.stopStage(ctx, s, func(p *partitionRun) error { p.life.Abort(errAborted); return nil }), nil
	}
	select {
	case s.commandLock <- struct{}{}:
		defer func() { <-s.commandLock }()
	case <-ctx.Done():
		return nil, fmt.Errorf("an earlier order is still being carried out: %w", context.Cause(ctx))
	}
	switch {
	case verb == control.Drain:
		return w.stopStage(ctx, s, func(p *partitionRun) error {
			if p.drain(ctx); !p.ready() { // it had taken nothing in
				return nil
			}
			return p.stopErr
		}), nil
	case verb == control.Launch:
		err := w.launchStage(ctx, s)
		return w.forHeld(s, nil), err
	case s.stopped():
		return nil, errStopped
	case verb == control.Reset:
		return w.reset(ctx, s, r), nil
	case verb == control.Pause:
		s.setMode(control.Paused)
	default:
		s.setMode(control.Running)
	}
	return w.forHeld(s, nil), nil
}

// partitionCommand is what a command does to one partition, which is nil if it does not run. It notes any loss in the outcome.
type partitionCommand func(*partitionRun, *control.Outcome) error

// apply carries out a command on one partition. With a nil command it only reports the partition's state.
func (s *localStage) apply(index int, do partitionCommand) (o control.Outcome) {
	if do != nil {
		if err := do(s.at(index), &o); err != nil {
			o.Error = err.Error()
		}
	}
	o.Stage, o.Partition, o.State = s.plan.Name, index, s.modeOf(index)
	return o
}

// forHeld applies a command concurrently to each partition of a stage whose lease the worker holds.
func (w *Worker) forHeld(s *localStage, do partitionCommand) []control.Outcome {
	held := w.held(s)
	outcomes := make([]control.Outcome, len(held))
	var all sync.WaitGroup
	for i, index := range held {
		all.Go(func() { outcomes[i] = s.apply(index, do) })
	}
	all.Wait()
	return outcomes
}

// forRunning is forHeld for a command that fails on a partition that does not run.
func (w *Worker) forRunning(s *localStage, do partitionCommand) []control.Outcome {
	return w.forHeld(s, func(p *partitionRun, o *control.Outcome) error {
		switch {
		case s.stopped():
			return errStopped
		case p == nil || !p.ready():
			return errStarting
		}
		err := do(p, o)
		if p.ended() || s.stopped() { // a runner that has ended reports success for any barrier
			return errEnded
		}
		return err
	})
}

// stopStage ends a stage's partitions. The worker keeps their leases, or a standby would take the partitions over.
func (w *Worker) stopStage(ctx context.Context, s *localStage, end func(*partitionRun) error) []control.Outcome {
	s.setMode(control.Stopped)
	return w.forHeld(s, func(p *partitionRun, o *control.Outcome) error {
		if p == nil {
			return nil
		}
		before := p.stats()
		failure := end(p)
		if err := await(ctx, p.ended); err != nil {
			return fmt.Errorf("it has not ended yet: %w", err)
		}
		after := p.stats()
		o.Dropped, o.Dead, o.StateLost = after.Dropped-before.Dropped, after.Dead-before.Dead, w.plan.Storage == nil && s.stateful()
		return failure
	})
}

func (s *localStage) stateful() bool {
	return firstKernel(s.plan.Graph, func(k executor.Kernel) bool { return k.Def.State != nil }) != nil
}

// launchStage lets a stopped stage run again, and returns once it does. For any other stage it only waits for the start.
func (w *Worker) launchStage(ctx context.Context, s *localStage) error {
	if s.stopped() {
		if err := await(ctx, func() bool { return len(s.running()) == 0 }); err != nil {
			return fmt.Errorf("the stage has not finished stopping: %w", err)
		}
		err := w.leases.Reissue(ctx, s.plan.Name)
		s.setMode(control.Running)
		if w.wakeSupervisor(); err != nil {
			return fmt.Errorf("the stage will start once JetStream renews its leases: %w", err)
		}
	}
	starting := func(index int) bool { return s.modeOf(index) == control.Starting }
	if err := await(ctx, func() bool { return !slices.ContainsFunc(w.held(s), starting) }); err != nil {
		return fmt.Errorf("the stage is still starting: %w", err)
	}
	return nil
}

// await polls until a condition holds, or ctx ends.
func await(ctx context.Context, holds func() bool) error {
	for !holds() {
		if err := jsapi.Sleep(ctx, commandPoll); err != nil {
			return err
		}
	}
	return nil
}
