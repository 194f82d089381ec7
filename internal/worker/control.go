package worker

import (
	"context"
	"errors"
	"slices"

	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker/control"
	"github.com/ringbus/ringbus/internal/worker/lease"
)

var errStopping = errors.New("the worker is stopping")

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
	stop := control.Service{Pipeline: w.plan.Name, Name: w.leases.Worker(), Log: w.log, Handle: w.handleCommand}.Serve(js.Conn())
	w.onClose(func() error { stop(); return nil })
	return nil
}

func (w *Worker) handleCommand(ctx context.Context, verb control.Verb, r control.Request) (response control.Response, err error) {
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
			err = errStopping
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
	status := control.Status{State: w.state(), Durable: w.plan.Storage != nil, Peers: peers}
	barriers := barriersOf(w.plan)
	for _, s := range w.plan.Stages {
		stage := control.Stage{Name: s.Name, Partitions: s.Partitions, Barriers: barriers[s.Number]}
		for index := 0; w.leases.Shared() && index < s.Partitions; index++ {
			stage.Owners = append(stage.Owners, ownerOf(lease.Partition{Stage: s.Name, Index: index}))
		}
		status.Stages = append(status.Stages, stage)
	}
	for _, s := range w.stages {
		stage := &status.Stages[s.plan.Number]
		stage.Mode, stage.Backend = s.currentMode(), string(s.backend)
		for _, index := range w.held(s) {
			r := s.stats(index)
			r.In, r.Out = r.allIn(), r.allOut()
			stage.Held = append(stage.Held, control.Partition{
				Index: index, State: s.modeOf(index), Counters: r.Counters, Queued: r.Queued, Keys: r.keys(), Restarts: r.Restarts,
			})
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
