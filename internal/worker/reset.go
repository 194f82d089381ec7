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

// reset leaves a stage in the mode that it was in, and its input subscribed throughout.
func (n *Worker) reset(ctx context.Context, s *share, r control.Request) []control.Outcome {
	outcomes := n.forRunning(s, func(p *partitionRun, o *control.Outcome) error {
		running := p.stage.Load()
		if r.Cancel || running.Paused() && r.Level != control.Soft { // the input of a paused stage waits for the next executor
			return nil
		}
		if err := running.Barrier(ctx); err != nil {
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
	if site, shared := s.starter.(interface{ Renew() }); shared && r.Level == control.Full && len(outcomes) > 0 {
		return n.renewDevice(ctx, s, site.Renew)
	}
	return n.forRunning(s, func(p *partitionRun, o *control.Outcome) error { return p.replace(ctx, r.Level == control.Context, o) })
}

func (p *partitionRun) replace(ctx context.Context, keepState bool, o *control.Outcome) error {
	loss, err := p.stage.Load().Replace(ctx, keepState)
	o.Dead, o.StateLost = loss.Records, loss.State && p.share.stateful()
	return err
}

// renewDevice replaces the one process of a GPU. Other stages there have to move to the new one, and keep their state.
func (n *Worker) renewDevice(ctx context.Context, target *share, renew func()) (outcomes []control.Outcome) {
	shares := slices.DeleteFunc(slices.Clone(n.shares), func(s *share) bool { return s.starter != target.starter || s.stopped() })
	partitions := slices.DeleteFunc(n.running(), func(p *partitionRun) bool { return !slices.Contains(shares, p.share) || !p.ready() })
	outcomes = make([]control.Outcome, len(partitions))
	var leaving, replacing sync.WaitGroup
	renewed := make(chan struct{})
	for i, p := range partitions {
		leaving.Add(1)
		left := sync.OnceFunc(leaving.Done)
		p.interlude.Store(new(func() { left(); <-renewed }))
		replacing.Go(func() {
			defer left()
			o := &outcomes[i]
			if err := p.replace(ctx, p.share != target, o); err != nil {
				o.Error = err.Error()
			}
			o.Stage, o.Partition, o.State = p.lease.Stage, p.lease.Index, p.share.modeOf(p.lease.Index)
		})
	}
	leaving.Wait()
	renew()
	close(renewed)
	replacing.Wait()
	return outcomes
}

// restart starts a partition's next executor, once the last has been closed.
func (p *partitionRun) restart(ctx context.Context) (*executor.Instance, error) {
	if interlude := p.interlude.Swap(nil); interlude != nil {
		(*interlude)()
	}
	return p.share.startKernels(ctx)
}
