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
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker/control"
	"github.com/ringbus/ringbus/internal/worker/lease"
)

// serveControl starts the device monitors and the control service. It needs the backends, the connection and the leases.
func (w *Worker) serveControl(context.Context) error {
	devices, err := newDeviceMonitors(w.stages)
	if err != nil {
		return err
	}
	w.devices.Store(devices)
	w.onClose(devices.close)
	js, err := w.conn.JetStream()
	if err != nil {
		return err
	}
	stop := control.Service{Pipeline: w.plan.Name, Name: w.leases.Worker(), Log: w.log, Handle: w.handleCommand, Tap: w.handleTap, Answers: w.inTable}.Serve(js.Conn())
	w.onClose(func() error { w.closeTaps(stop); return nil })
	return nil
}

func (w *Worker) handleCommand(ctx context.Context, verb control.Verb, r control.Request) (response control.Response, err error) {
	if verb == control.Reload {
		return w.handleReload(ctx, r)
	}
	if verb == control.VerbState {
		return w.handleState(ctx, r)
	}
	status := w.status()
	if verb == control.VerbStatus {
		return control.Response{Status: &status}, nil
	}
	stages, err := r.Select(verb, status.Stages)
	if err != nil {
		return response, err
	}
	for _, chosen := range stages {
		if chosen.Mode == "" {
			continue
		}
		var outcomes []control.Outcome
		switch s := w.stageNamed(chosen.Name); {
		case w.stopping():
			err = errors.New("the worker is stopping")
		case verb == control.VerbProfile:
			outcomes, response.Profile = w.profile(ctx, s, r.Window.Duration())
		case verb == control.Barrier:
			outcomes = w.forRunning(s, func(p *partitionRun, _ *control.Outcome) error { return partition.Quiesce(ctx, p.runner.Load()) })
		default:
			outcomes, err = w.changeStage(ctx, s, verb, r)
		}
		if response.Outcomes = append(response.Outcomes, outcomes...); err != nil {
			break
		}
	}
	return response, err
}

func (w *Worker) status() control.Status {
	peers, ownerOf := w.leases.Members()
	status := control.Status{State: w.state(), Durable: w.plan.Storage != nil, Peers: peers, Waits: w.waits.Causes()}
	status.Version, status.Reload = w.Version(), w.reloads.Last()
	barriers := barriersOf(w.current.Load().plan)
	for _, s := range w.plan.Stages {
		stage := control.Stage{Name: s.Name, Partitions: s.Partitions, Barriers: barriers[s.Number]}
		for index := 0; w.leases.Shared() && index < s.Partitions; index++ {
			stage.Owners = append(stage.Owners, ownerOf(lease.Partition{Stage: s.Name, Index: index}))
		}
		status.Stages = append(status.Stages, stage)
	}
	for _, s := range w.stages {
		stage := &status.Stages[s.plan.Number]
		stage.Mode, stage.Backend = s.currentMode(), string(s.code().backend)
		all := s.stats()
		for _, index := range w.held(s) {
			stage.Held = append(stage.Held, w.heldPartition(s, index, all[index]))
		}
	}
	return status
}

// held returns the partitions of a stage that the worker has the leases of, whether or not they run.
func (w *Worker) held(s *localStage) (indexes []int) {
	for _, l := range w.leases.Held() {
		if l.Stage == s.plan.Name {
			indexes = append(indexes, l.Index)
		}
	}
	return indexes
}

// barriersOf returns for each stage the barriers that wait for it: its own kernels', and those of the
// stages that it feeds, since a record that it has received may still be on its way to them.
func barriersOf(p *plan.Plan) [][]string {
	barriers := make([][]string, len(p.Stages))
	for i, s := range slices.Backward(p.Stages) {
		for _, k := range s.Graph.Kernels {
			barriers[i] = append(barriers[i], k.Options.Barriers...)
		}
		for _, link := range s.LinksOut {
			if !link.Feedback {
				barriers[i] = append(barriers[i], barriers[link.To.Number]...)
			}
		}
		barriers[i] = slices.Compact(slices.Sorted(slices.Values(barriers[i])))
	}
	return barriers
}

// commandPoll is how often a command checks whether partitions have started or ended. Nothing polls between commands.
const commandPoll = 2 * time.Millisecond

// changeStage carries out a command that changes a stage. Resets run one at a time.
func (w *Worker) changeStage(ctx context.Context, s *localStage, verb control.Verb, r control.Request) ([]control.Outcome, error) {
	if verb.SetsMode() {
		return w.order(ctx, s, verb, r)
	}
	select {
	case s.commandLock <- struct{}{}:
		defer func() { <-s.commandLock }()
	case <-ctx.Done():
		return nil, fmt.Errorf("an earlier order is still being carried out: %w", context.Cause(ctx))
	}
	if s.stopped() {
		return nil, errStopped
	}
	return w.reset(ctx, s, r), nil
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
			return errors.New("it is still starting; try again")
		}
		err := do(p, o)
		if p.ended() || s.stopped() { // a runner that has ended reports success for any barrier
			return errors.New("it ended meanwhile; see the worker's log")
		}
		return err
	})
}

func (s *localStage) stateful() bool {
	return firstKernel(s.code().plan.Graph, func(k executor.Kernel) bool { return k.Def.State != nil }) != nil
}

// await polls until a condition holds, or ctx ends.
func await(ctx context.Context, holds func() bool) error {
	return jsapi.Poll(ctx, commandPoll, holds)
}

// reset waits for a stage's queues to empty and, above the level soft, replaces its executors.
// The stage keeps its mode, and its input stays subscribed throughout.
func (w *Worker) reset(ctx context.Context, s *localStage, r control.Request) []control.Outcome {
	outcomes := w.forRunning(s, func(p *partitionRun, o *control.Outcome) error {
		runner := p.runner.Load()
		if r.Cancel || runner.Paused() && r.Level != control.Soft { // the input of a paused stage waits for the next executor
			return nil
		}
		if err := runner.Barrier(ctx); err != nil {
			return fmt.Errorf("nothing was reset, since its queues did not empty: %w; a hard reset with --cancel does not wait", err)
		}
		return nil
	})
	if r.Level == control.Soft {
		return outcomes
	}
	if failed := slices.IndexFunc(outcomes, func(o control.Outcome) bool { return o.Error != "" }); failed >= 0 {
		for i := range outcomes {
			outcomes[i].Error = cmp.Or(outcomes[i].Error, fmt.Sprintf("it was not reset, since partition %d on this worker could not be", outcomes[failed].Partition))
		}
		return outcomes
	}
	if session, shared := s.code().session.(interface{ Renew() }); shared && r.Level == control.Full && len(outcomes) > 0 {
		return w.restartDevice(ctx, s, session.Renew)
	}
	return w.forRunning(s, func(p *partitionRun, o *control.Outcome) error {
		return p.replaceExecutor(ctx, r.Level == control.Context, o)
	})
}

func (p *partitionRun) replaceExecutor(ctx context.Context, keepState bool, o *control.Outcome) error {
	loss, err := p.runner.Load().Replace(ctx, keepState)
	o.Dead, o.StateLost = loss.Records, loss.State && p.stage.stateful()
	return err
}

// restartDevice replaces the worker-cuda process of a GPU. Other stages on that GPU have to move to the new process,
// and keep their state. Every partition closes its executor before the old process ends, and then starts a new one.
func (w *Worker) restartDevice(ctx context.Context, target *localStage, renew func()) (outcomes []control.Outcome) {
	stages := slices.DeleteFunc(slices.Clone(w.stages), func(s *localStage) bool { return s.code().session != target.code().session || s.stopped() })
	partitions := slices.DeleteFunc(w.running(), func(p *partitionRun) bool { return !slices.Contains(stages, p.stage) || !p.ready() })
	outcomes = make([]control.Outcome, len(partitions))
	var leaving, replacing sync.WaitGroup
	renewed := make(chan struct{})
	for i, p := range partitions {
		leaving.Add(1)
		left := sync.OnceFunc(leaving.Done)
		p.beforeRestart.Store(new(func() { left(); <-renewed }))
		replacing.Go(func() {
			defer left()
			outcomes[i] = p.stage.apply(p.lease.Index, func(_ *partitionRun, o *control.Outcome) error {
				return p.replaceExecutor(ctx, p.stage != target, o)
			})
		})
	}
	leaving.Wait()
	renew()
	close(renewed)
	replacing.Wait()
	return outcomes
}
