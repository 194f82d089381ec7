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

// openToOperators starts what shows and steers a node that has its backends, its connection and its leases.
func (n *Worker) openToOperators(context.Context) error {
	sensors, err := sensorsOf(n.shares)
	if err != nil {
		return err
	}
	n.sensors.Store(sensors)
	n.onClose(sensors.close)
	js, err := n.conn.JetStream()
	if err != nil {
		return err
	}
	stop := control.Worker{Pipeline: n.plan.Name, Name: n.leases.Worker(), Log: n.log, Handle: n.obey}.Serve(js.Conn())
	n.onClose(func() error { stop(); return nil })
	return nil
}

func (n *Worker) obey(ctx context.Context, verb control.Verb, r control.Request) (answer control.Answer, err error) {
	status := n.status()
	if verb == control.VerbStatus {
		return control.Answer{Status: &status}, nil
	}
	stages, err := r.Select(verb, status.Stages)
	if err != nil {
		return answer, err
	}
	for _, chosen := range stages {
		if chosen.Mode == "" {
			continue
		}
		var outcomes []control.Outcome
		switch s := n.shareOf(chosen.Name); {
		case state(n.phase.Load()) == stopping:
			err = errStopping
		case verb == control.Measure:
			outcomes, answer.Profile = n.profile(ctx, s, r.Window.Duration())
		case verb == control.Barrier:
			outcomes = n.forRunning(s, func(p *partitionRun, _ *control.Outcome) error { return partition.Quiesce(ctx, p.stage.Load()) })
		default:
			outcomes, err = n.steer(ctx, s, verb, r)
		}
		if answer.Outcomes = append(answer.Outcomes, outcomes...); err != nil {
			break
		}
	}
	return answer, err
}

func (n *Worker) status() control.Status {
	peers, ownerOf := n.leases.Roster()
	status := control.Status{State: n.state().String(), Durable: n.plan.Storage != nil, Peers: peers}
	barriers := barriersOf(n.plan)
	for _, s := range n.plan.Stages {
		stage := control.Stage{Name: s.Name, Partitions: s.Partitions, Barriers: barriers[s.Number]}
		for index := 0; n.leases.Shared() && index < s.Partitions; index++ {
			stage.Owners = append(stage.Owners, ownerOf(lease.Partition{Stage: s.Name, Index: index}))
		}
		status.Stages = append(status.Stages, stage)
	}
	for _, s := range n.shares {
		stage := &status.Stages[s.stage.Number]
		stage.Mode, stage.Backend = s.currentMode(), string(s.backend)
		for _, index := range n.held(s) {
			r := s.read(index)
			stage.Held = append(stage.Held, control.Partition{
				Index: index, State: s.modeOf(index), In: r.taken(), Out: r.given(), Dead: r.Dead, Dropped: r.Dropped,
				Queued: r.queued, Keys: r.keys(), Restarts: r.restarts,
			})
		}
	}
	return status
}

// held returns the partitions of a stage that the worker has the leases of, whether or not they run.
func (n *Worker) held(s *share) (indexes []int) {
	for _, l := range n.leases.Held() {
		if l.Stage == s.stage.Name {
			indexes = append(indexes, l.Index)
		}
	}
	return indexes
}

// barriersOf returns for each stage the barriers that wait for it: what an earlier stage has received may still be on its way.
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
