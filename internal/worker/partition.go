package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/saved"
	"github.com/ringbus/ringbus/internal/transport/core"
	"github.com/ringbus/ringbus/internal/transport/durable"
	"github.com/ringbus/ringbus/internal/worker/lease"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// errAborted ends a partition with no drain: one that an operator stops, or one that was still starting when a drain began.
var errAborted = errors.New("the partition was stopped")

// startTries lets a partition outlast an executor that is killed as it starts.
const startTries = 3

// partitionRun is one run of a partition, from the gain of its lease to its end.
type partitionRun struct {
	stage *localStage
	lease *lease.Lease
	log   *slog.Logger
	life  *lifecycle.Lifecycle // its result is an error that ends the worker; the loss of the lease is none

	version  atomic.Pointer[version] // that it runs
	changing atomic.Bool             // a reload is replacing its executor, so that may be of either version

	runner  atomic.Pointer[partition.Runner] // nil while the executor starts
	saved   *saved.Partition                 // set before runner, if a core pipeline's state can be saved
	core    core.Suspendable                 // likewise, in a core pipeline
	journal *durable.Journal                 // likewise, in a durable one

	subscribing     chan struct{} // closed once it has subscribed, or waits only for its siblings to be ready to
	markSubscribing func()        // may be called again

	wasSaved      atomic.Bool            // its drain has saved the state
	suspends      atomic.Bool            // its drain is for a replacement
	discards      atomic.Bool            // an operator wants it ended at once
	stopRequested atomic.Bool            // by an operator or for a replacement, so the worker goes on and keeps the lease
	stopErr       error                  // why the runner did not drain after that request
	beforeRestart atomic.Pointer[func()] // runs once, between the present executor and the next
}

// startPartition starts a partition, which ends by itself if its lease is lost.
func (w *Worker) startPartition(s *localStage, l *lease.Lease) {
	p := &partitionRun{stage: s, lease: l, log: w.log, life: lifecycle.New(), subscribing: make(chan struct{})}
	p.markSubscribing = sync.OnceFunc(func() { close(p.subscribing) })
	p.version.Store(w.current.Load())
	if MultiPartition(w.plan) || w.leases.Shared() {
		p.log = w.log.With("stage", l.Stage, "partition", l.Index)
	}
	switch moved := l.Previous != "" && l.Previous != w.leases.Worker(); {
	case moved:
		p.log.Info("taking over a partition", "from", l.Previous)
	case w.leases.Shared():
		p.log.Info("starting a partition")
	}
	instance := s.prestarted
	s.prestarted = nil
	s.add(p)
	go func() {
		defer lifecycle.Signal(w.wake)
		_ = p.life.Run(l.Context(), func(ctx context.Context) error { // the supervisor collects the result
			err := w.runPartition(ctx, p, instance)
			if _, general := errors.AsType[pipelineError](err); err != nil && !general && MultiPartition(w.plan) {
				return fmt.Errorf("stage %s, partition %d: %w", l.Stage, l.Index, err)
			}
			return err
		})
	}()
}

// MultiPartition reports whether a pipeline has several partitions in all, so that messages must say which they mean.
func MultiPartition(p *plan.Plan) bool { return len(p.Stages) > 1 || p.Stages[0].Partitions > 1 }

// runPartition builds a partition's runner from an executor and a transport, and runs it. If instance is nil, it starts an executor.
func (w *Worker) runPartition(ctx context.Context, p *partitionRun, instance *executor.Instance) (err error) {
	for try := 1; instance == nil; try++ {
		if instance, err = p.code().startExecutor(ctx); err != nil && (try == startTries || ctx.Err() != nil) {
			return w.endPartition(ctx, p, err)
		}
	}
	restart := func(ctx context.Context) (*executor.Instance, error) { return p.codeOf(p.code()).Restart(ctx) } // it keeps no version in memory
	opts := partition.Options{
		Plan: p.code().pipeline, Stage: p.code().plan, Index: p.lease.Index, Executor: instance, Log: p.log,
		Restart: restart, Watchdog: w.opts.Watchdog, ShowPayloads: w.opts.ShowPayloads, Taps: &w.taps.set,
	}
	var journal *durable.Journal
	if w.plan.Storage == nil {
		opts.Transport, err = w.coreTransport(ctx, p)
	} else if journal, err = w.claimJournal(ctx, p); err == nil {
		opts.Transport = journal.Transport()
	}
	if err != nil {
		defer closeExecutor(instance, p.log)
		return w.endPartition(ctx, p, err)
	}
	runner := partition.New(opts)
	p.journal = journal
	p.stage.attachRunner(p, runner)
	go func() {
		for _, state := range []<-chan struct{}{runner.Opened(), runner.Ready()} {
			select {
			case <-state:
				p.markSubscribing()
				lifecycle.Signal(w.wake)
			case <-p.life.Done():
			}
		}
	}()
	defer closeExecutor(runner, p.log)
	if journal != nil {
		return w.endPartition(ctx, p, journal.Run(ctx, runner))
	}
	return w.endPartition(ctx, p, runner.Run(ctx))
}

// siblingTimeout bounds awaitSiblings, so that one slow partition keeps no other from running.
const siblingTimeout = 2 * time.Second

// awaitSiblings has the partitions of a core stage that start here together subscribe together. Once one has subscribed,
// the server no longer says "no responders", and a request for any other would go unanswered.
func (p *partitionRun) awaitSiblings(ctx context.Context) {
	p.markSubscribing()
	siblings := p.stage.running()
	sharesRequests := func(in plan.Input) bool { return in.Replies && in.Stream == "" && in.Mapping == nil }
	if !slices.ContainsFunc(p.stage.plan.Inputs, sharesRequests) || slices.ContainsFunc(siblings, (*partitionRun).opened) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, siblingTimeout)
	defer cancel()
	for _, other := range siblings {
		select {
		case <-other.subscribing:
		case <-other.life.Done():
		case <-ctx.Done():
		}
	}
}

// closeExecutor frees an executor whose work is over. A failure to close loses nothing, so it is only logged.
func closeExecutor(executor io.Closer, log *slog.Logger) {
	if err := executor.Close(); err != nil {
		log.Debug("an executor ended badly", "cause", err)
	}
}

// endPartition releases the lease of a partition that has stopped, unless an operator stopped it. It
// returns its error if that should end the worker.
func (w *Worker) endPartition(ctx context.Context, p *partitionRun, err error) error {
	if p.stopRequested.Load() {
		p.stopErr = err
		return nil
	}
	defer p.lease.Release()
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, lease.ErrLost) || errors.Is(err, lease.ErrLost) || errors.Is(err, durable.ErrSuperseded) || errors.Is(err, saved.ErrSuperseded):
		p.log.Warn("lost a partition to another worker; its state here is discarded", "dropped", p.stats().Dropped)
		return nil
	case errors.Is(cause, errAborted):
		return nil
	}
	w.leases.Leave() // or this worker would take the lease again
	return err
}

// ready is true of a paused partition before it has its reference data, which it loads only once it is resumed.
func (p *partitionRun) ready() bool {
	runner := p.runner.Load()
	return runner != nil && (lifecycle.Reached(runner.Ready()) || p.opened() && runner.Paused())
}

func (p *partitionRun) opened() bool {
	runner := p.runner.Load()
	return runner != nil && lifecycle.Reached(runner.Opened())
}

func (p *partitionRun) ended() bool { return lifecycle.Reached(p.life.Done()) }

// saveTimeout is how long an order to stop waits for the records in flight, and for the state to be saved.
const saveTimeout = 3 * time.Second

// stop ends a partition at once. Where only a drain would keep the state, it makes one that handles no more input.
func (p *partitionRun) stop(ctx context.Context) {
	if !p.ready() || p.saved == nil {
		p.life.Abort(errAborted)
		return
	}
	p.discards.Store(true)
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	_ = p.runner.Load().Drain(ctx) // the outcome counts what was dropped
}

// drain returns once the partition has ended. One that is still starting is aborted, and then it returns false.
func (p *partitionRun) drain(ctx context.Context) (drained bool) {
	if drained = p.ready() || p.opened() && p.suspends.Load(); drained {
		if p.journal != nil && p.keepsPause() {
			p.journal.KeepInput()
		}
		_ = p.runner.Load().Drain(ctx) // Run returns the same error
	} else {
		p.life.Abort(errAborted)
	}
	<-p.life.Done()
	return drained
}
