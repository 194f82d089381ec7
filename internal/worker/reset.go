package worker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/worker/control"
)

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
	if session, shared := s.starter.(interface{ Renew() }); shared && r.Level == control.Full && len(outcomes) > 0 {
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
	stages := slices.DeleteFunc(slices.Clone(w.stages), func(s *localStage) bool { return s.starter != target.starter || s.stopped() })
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

// restartExecutor starts a partition's next executor, once the last has been closed.
func (p *partitionRun) restartExecutor(ctx context.Context) (*executor.Instance, error) {
	if hook := p.beforeRestart.Swap(nil); hook != nil {
		(*hook)()
	}
	return p.stage.startExecutor(ctx)
}
