package partition

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition/egress"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/partition/ingress"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// executorRun is one executor, from its start until it stops or is replaced. Once it has stopped, it is a [transport.Unfinished].
type executorRun struct {
	executor *executor.Instance
	close    func() error // frees the executor, once
	began    time.Time

	stopped context.Context // ends to stop the ingress and the kernels; its cause is why
	stop    context.CancelCauseFunc

	// Set by resume. Only Run's goroutine and the mailbox's commands use them.
	table   *inflight.Table
	ingress *ingress.Ingress
	egress  *egress.Egress
	saved   *snapshot.Checkpoint // for the next executor, if a planned replacement needed it

	// Set by a reload.
	successor *executor.Instance // has the kernels' state already; nil once it runs
	newTicks  bool

	lost     transport.Loss // set before replaced is closed
	replaced chan struct{}  // closed once the next executor has its state
}

func newExecutorRun(e *executor.Instance) *executorRun {
	run := &executorRun{executor: e, close: sync.OnceValue(e.Close), began: time.Now(), replaced: make(chan struct{})}
	run.stopped, run.stop = context.WithCancelCause(context.Background())
	return run
}

// resume gives an executor its state, its ingress and its egress.
func (r *Runner) resume(ctx context.Context, run *executorRun, uncounted transport.RecordID) error {
	start, err := r.recovery.Resume(ctx)
	if err != nil {
		return err
	}
	if start.Kernels != nil {
		if err := run.executor.Restore(ctx, start.Kernels); err != nil {
			run.stop(fmt.Errorf("restoring its state: %w", err))
		}
		start.Kernels = nil // or the ingress would keep the copy alive
	}
	o, code := &r.opts, r.code.Load()
	run.table = inflight.New(code.Stage, run.executor.Inlet.Window())
	run.ingress = ingress.New(ingress.Options{
		Stage: code.Stage, Index: o.Index, Links: code.Plan.Links, Source: r.source, Start: start, Inlet: run.executor.Inlet, Table: run.table,
		Mailbox: r.mailbox, Stats: &r.stats, Log: o.Log, MaxDrift: o.Plan.MaxDrift,
		Uncounted: uncounted, MaxFlightBytes: int64(o.flightBytes), Parallelism: o.parallelism,
	})
	run.egress = egress.New(egress.Options{
		Plan: code.Plan, Stage: code.Stage, Index: o.Index, Sink: r.sink, Clock: start.Outputs, Outlet: run.executor.Outlet, Table: run.table,
		Stats: &r.stats, Log: o.Log, Parallelism: o.parallelism, ShowPayloads: o.ShowPayloads,
	})
	run.egress.RestoreRequests(start.Requests)
	r.openTaps(ctx, run)
	return nil
}

// Checkpoint copies the state. No origin may be in flight.
func (run *executorRun) Checkpoint(ctx context.Context) (c snapshot.Checkpoint, err error) {
	c, _ = run.ingress.Checkpoint()
	c.Requests = run.egress.SaveRequests()
	c.Kernels, err = run.executor.Save(ctx)
	return c, err
}

func (run *executorRun) IDs() (ids []transport.RecordID) {
	for origin, o := range run.table.Between(run.egress.Next(), run.table.Flushed.Load()) {
		if !o.IsMarker() {
			ids = append(ids, *run.table.ID(origin))
		}
	}
	return ids
}

func (run *executorRun) DeadLetter(ctx context.Context, cause error) uint64 {
	before := run.egress.Stats.Dead.Load()
	_, _ = run.egress.Abandon(ctx, nil, run.executor.Inlet.Origin(), run.ingress.Unpushed(false), cause) // the next egress meets a failed sink again
	return run.egress.Stats.Dead.Load() - before
}

func (run *executorRun) Abandon(ctx context.Context, unsent []causal.Frame, cause error) (uint64, error) {
	return run.egress.Abandon(ctx, unsent, run.executor.Inlet.Origin(), run.ingress.Unpushed(true), cause)
}
