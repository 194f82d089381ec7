package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/durable"
	"github.com/ringbus/ringbus/internal/worker/lease"
)

// errUnwanted ends a partition with no drain: one that an operator stops, or one that was still starting when a drain began.
var errUnwanted = errors.New("the partition was stopped")

// startTries lets a partition outlast an executor that is killed as it starts.
const startTries = 3

// partitionRun is one run of a partition, from the gain of its lease to its end.
type partitionRun struct {
	share *share
	lease *lease.Lease
	log   *slog.Logger
	abort context.CancelCauseFunc

	stage   atomic.Pointer[partition.Runner] // nil while its kernels start
	backlog *backlog                         // set before stage, if the pipeline is durable
	done    chan struct{}
	err     error // set before done is closed; the loss of the lease is no error

	ordered   atomic.Bool            // an operator ends it, so the worker goes on and keeps the lease
	cutShort  error                  // why its stage did not drain then
	interlude atomic.Pointer[func()] // runs once, between the present executor and the next
}

// launch starts a partition, which ends by itself if its lease is lost.
func (n *Worker) launch(s *share, l *lease.Lease) {
	ctx, abort := context.WithCancelCause(l.Context())
	p := &partitionRun{share: s, lease: l, log: n.log, abort: abort, done: make(chan struct{})}
	if Divided(n.plan) || n.leases.Shared() {
		p.log = n.log.With("stage", l.Stage, "partition", l.Index)
	}
	switch moved := l.Previous != "" && l.Previous != n.leases.Worker(); {
	case moved && n.plan.Storage != nil:
		p.log.Info("taking over a partition", "from", l.Previous)
	case moved:
		p.log.Warn("taking over a partition; its kernels start with empty state", "from", l.Previous)
	case n.leases.Shared():
		p.log.Info("starting a partition")
	}
	kernels := s.spare
	s.spare = nil
	s.enter(p)
	go func() {
		defer n.stir()
		defer close(p.done)
		defer abort(nil)
		p.err = n.run(ctx, p, kernels)
		if _, general := errors.AsType[pipelineError](p.err); p.err != nil && !general && Divided(n.plan) {
			p.err = fmt.Errorf("stage %s, partition %d: %w", l.Stage, l.Index, p.err)
		}
	}()
}

// Divided reports whether a pipeline has several partitions in all, so that messages must say which they mean.
func Divided(p *plan.Plan) bool { return len(p.Stages) > 1 || p.Stages[0].Partitions > 1 }

func (n *Worker) run(ctx context.Context, p *partitionRun, kernels *executor.Instance) (err error) {
	for try := 1; kernels == nil; try++ {
		if kernels, err = p.share.startKernels(ctx); err != nil && (try == startTries || ctx.Err() != nil) {
			return n.finish(ctx, p, err)
		}
	}
	opts := partition.Options{
		Plan: n.plan, Stage: p.share.stage, Index: p.lease.Index, Executor: kernels, Bus: n.conn, Log: p.log,
		Restart: p.restart, Watchdog: n.opts.Watchdog,
	}
	run, err := n.connectStage(ctx, p, &opts)
	if err != nil {
		defer dismiss(kernels, p.log)
		return n.finish(ctx, p, err)
	}
	if journal, stored := opts.Journal.(*durable.Journal); stored {
		p.backlog = &backlog{life: ctx, journal: journal}
	}
	s := partition.New(opts)
	p.share.adopt(p, s)
	go func() {
		select {
		case <-s.Ready():
			n.stir()
		case <-p.done:
		}
	}()
	defer dismiss(s, p.log)
	return n.finish(ctx, p, run(ctx, s))
}

// dismiss frees an executor whose work is over, so that it no longer matters to the worker how it ends.
func dismiss(executor io.Closer, log *slog.Logger) {
	if err := executor.Close(); err != nil {
		log.Debug("an executor ended badly", "cause", err)
	}
}

// finish hands a stopped partition over, and returns its error if that should end the worker.
func (n *Worker) finish(ctx context.Context, p *partitionRun, err error) error {
	if p.ordered.Load() {
		p.cutShort = err
		return nil
	}
	defer p.lease.Release()
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, lease.ErrLost) || errors.Is(err, lease.ErrLost) || errors.Is(err, durable.ErrSuperseded):
		p.log.Warn("lost a partition to another worker; its state here is discarded", "dropped", p.read().Dropped)
		return nil
	case errors.Is(cause, errUnwanted):
		return nil
	}
	n.leases.Leave() // or the worker would take it again
	return err
}

func (p *partitionRun) ready() bool {
	s := p.stage.Load()
	return s != nil && closed(s.Ready())
}

// drain returns once the partition has ended.
func (p *partitionRun) drain(ctx context.Context) {
	if p.ready() {
		_ = p.stage.Load().Drain(ctx) // it is Run's error, which becomes p.err
	} else {
		p.abort(errUnwanted)
	}
	<-p.done
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
