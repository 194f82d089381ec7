// Package worker runs a plan in this process. It starts each stage's backend, runs the partitions
// that it holds leases on, answers health checks and control commands, and drains when told to stop.
//
// One goroutine, the supervisor, starts partitions and clears away those that have ended, so no
// partition runs twice in a worker. A partition's totals outlast its runs and never go back.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/halt"
	"github.com/ringbus/ringbus/internal/transport/durable"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/internal/worker/lease"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/internal/worker/status"
)

// defaultDrainLimit ends a drain before Kubernetes, after 30 s, would kill the worker with no error logged.
const defaultDrainLimit = 25 * time.Second

// Options says what a worker runs, and where.
type Options struct {
	// The first of these that is set gives the server.
	Conn   *nats.Conn // stays the caller's, and open
	Server string     // NATS URLs, separated by commas
	Listen string     // the address of a server to embed

	Bus      bus.Options       // the worker fills in Log, and Name if that is empty
	Embedded bus.ServerOptions // the worker fills in Log and Mappings

	Stages        []string // the default is all
	MaxPartitions int      // of each stage; 0 is no limit
	Backend       Backend  // one other than Auto, the default, overrides the stages' own

	Replace bool // take the partitions over from workers of another version
	// Edition returns a text that a supervisor's restart of this process would give again, and a deliberate start would not. It may be nil.
	Edition func() string

	Watchdog     time.Duration // how long a handler may take before its executor counts as hung; the default is 10 s
	AcceptReplay halt.Accepted // the replays that may compute other results than the stored ones
	AcceptLoss   halt.Accepted // the losses after which the pipeline goes on from what remains

	HTTP       string        // the address of /healthz, /ready, /metrics and the status page; empty for none
	DrainLimit time.Duration // the default is 25 s
	Log        *slog.Logger  // nil discards

	ShowPayloads bool // the log and the status page may have payloads, and values from them

	// Load reads the pipeline again, for a reload. If it is nil, the worker refuses those.
	Load func() (*plan.Plan, error)
	// OwnsPlans says that no plan, the first or Load's, is run again or read by another goroutine.
	// The worker then calls [plan.Plan.DropData], so that a reload frees the tables and weights that it replaces.
	OwnsPlans bool

	// Now is the kernels' physical clock, in Unix nanoseconds; nil is the system's.
	// After moving it, call [Worker.Quiesce]. Leases and durable pipelines do not follow it.
	Now func() int64
}

// Worker is one process's part of a running pipeline.
type Worker struct {
	// plan is the version that the worker started with. It is good for all that [plan.Plan.Reload] refuses to change,
	// such as subjects, stages, links and storage. Kernels, and what follows from them, are in current.
	plan    *plan.Plan
	current atomic.Pointer[version]

	opts   Options
	log    *slog.Logger
	stages []*localStage // in the plan's order
	store  lazyStore
	intake *durable.Intake // nil unless the pipeline is durable

	waits    stream.Waits
	mappings mappingReport
	core     coreState
	outgoing outgoingState
	reloads  reloadState
	taps     tapState

	embeddedURL string
	httpURL     string
	closers     []func() error

	// HTTP is served while the rest starts. Its handlers read conn, leases and the
	// stages' backends only once devices is set, or life is past starting.
	began   time.Time
	life    *lifecycle.Lifecycle
	devices atomic.Pointer[deviceMonitors]
	conn    *bus.Conn
	leases  *lease.Manager

	wake chan struct{} // tells the supervisor that a partition has become ready, or has ended
}

// Start returns once each partition that the worker has room for is subscribed here, or run by another
// worker. ctx bounds only the start. After a success the caller must call [Worker.Wait] or [Worker.Close].
func Start(ctx context.Context, p *plan.Plan, opts Options) (*Worker, error) {
	opts.DrainLimit, opts.Backend = cmp.Or(opts.DrainLimit, defaultDrainLimit), cmp.Or(opts.Backend, Auto)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	w := &Worker{plan: p, opts: opts, log: opts.Log, began: time.Now(), life: lifecycle.New(), wake: make(chan struct{}, 1)}
	var err error
	if w.stages, err = localStagesOf(p, opts, &w.current); err != nil {
		return nil, err
	}
	w.current.Store(w.newVersion(p))
	// HTTP comes first, so that health checks pass while kernels compile. NATS comes after the kernels, so
	// that an embedded server takes no messages that nobody would read, and no lease waits for a compiler.
	for _, step := range []func(context.Context) error{w.serveHTTP, w.prepareKernels, w.connect, w.startLeases, w.startReloader, w.trimUnleased, w.serveControl, w.watchMappings, w.watchConflicts, w.takeRequests, w.replaceOthers} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, w.release())
		}
	}
	w.life.Go(context.WithoutCancel(ctx), func(ctx context.Context) error { return cmp.Or(w.supervise(ctx), w.release(), w.refusedError()) })
	defer reportProgress(w.log, "waiting for partitions to start, or for another worker to hand them over or lose its lease")()
	select {
	case <-w.life.Ready():
		return w, nil
	case <-w.life.Done():
	case <-ctx.Done():
		if len(w.running()) > 0 && w.subscribed() { // it may have answered a request already, so its start is over
			return w, nil
		}
	}
	waits := w.waits.Causes()
	if err := w.Close(); err != nil || len(waits) == 0 {
		return nil, cmp.Or(err, ctx.Err())
	}
	return nil, fmt.Errorf("%w, before it was ready: %s", ctx.Err(), strings.Join(waits, "; "))
}

// Wait returns once the pipeline has failed or, after ctx has ended, as [Worker.Close] does.
func (w *Worker) Wait(ctx context.Context) error {
	defer context.AfterFunc(ctx, w.life.BeginDrain)()
	return w.life.Wait()
}

// Close drains the worker and releases everything. A nil result means that all which had
// been received was handled, and that the server has the results. Later calls return the same.
func (w *Worker) Close() error { return w.life.Drain(context.Background()) }

// Done is closed once the worker has stopped and released everything.
func (w *Worker) Done() <-chan struct{} { return w.life.Done() }

func (w *Worker) stopping() bool { return lifecycle.Reached(w.life.Draining()) }

// refusedError reports the messages that the server refused. They did not stop the worker, but never reached a subscriber.
func (w *Worker) refusedError() error {
	count, latest := w.conn.Refused()
	if count == 0 || !lifecycle.Reached(w.life.Ready()) || w.plan.Storage != nil { // a durable commit fails as a whole
		return nil
	}
	return fmt.Errorf("the server refused %d of the messages, which are lost: %w", count, latest)
}

// Quiesce returns once the partitions that run here have handled all that the server had
// for them, and the ticks that are due, and the server has the results.
func (w *Worker) Quiesce(ctx context.Context) error {
	var runners []*partition.Runner
	for _, p := range w.running() {
		if p.ready() {
			runners = append(runners, p.runner.Load())
		}
	}
	if w.stopping() {
		return errors.New("the pipeline has stopped")
	}
	return partition.Quiesce(ctx, runners...)
}

// onClose adds to what release does. It goes through the closers in reverse order.
func (w *Worker) onClose(closer func() error) { w.closers = append(w.closers, closer) }

func (w *Worker) release() (err error) {
	for _, closer := range slices.Backward(w.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

// Backend returns where the kernels run, or "" if that differs between stages. It is never Auto.
func (w *Worker) Backend() Backend {
	first := w.stages[0].code().backend
	if slices.ContainsFunc(w.stages, func(s *localStage) bool { return s.code().backend != first }) {
		return ""
	}
	return first
}

// Stages returns the stages that the worker may run, publishers first.
func (w *Worker) Stages() (stages []status.Stage) {
	for _, s := range w.stages {
		stages = append(stages, s.summary(s.stats()))
	}
	return stages
}

// EmbeddedURL returns where clients reach the embedded server, or "" if there is none.
func (w *Worker) EmbeddedURL() string { return w.embeddedURL }

// HTTPURL returns where the routes are served, or "" if they are not.
func (w *Worker) HTTPURL() string { return w.httpURL }

func (w *Worker) connect(context.Context) (err error) {
	opts := w.opts.Bus
	opts.Name, opts.Log = cmp.Or(opts.Name, "ringbus "+w.plan.Name), w.log
	switch {
	case w.opts.Conn != nil:
		w.conn, err = bus.Borrow(w.opts.Conn, opts)
	case w.opts.Server != "":
		w.conn, err = bus.Connect(w.opts.Server, opts)
	default:
		w.conn, err = w.embed(opts)
	}
	if err == nil {
		w.onClose(func() error { w.conn.Close(); return nil })
	}
	return err
}

func (w *Worker) embed(client bus.Options) (*bus.Conn, error) {
	opts := w.opts.Embedded
	opts.Log, opts.Mappings = w.log, ServerMappings(w.plan)
	server, err := bus.Serve(w.opts.Listen, &opts)
	if err != nil && w.opts.Replace {
		return nil, fmt.Errorf("%w. --replace needs a NATS server that outlasts the workers, and not an embedded one; name it with --server", err)
	} else if err != nil {
		return nil, err
	}
	w.onClose(func() error { server.Close(); return nil })
	w.embeddedURL = server.URL()
	return server.Connect(client)
}

// ServerMappings returns the subject mappings that a plan needs of an embedded server.
func ServerMappings(p *plan.Plan) map[string]string {
	mappings := map[string]string{}
	for _, m := range p.Mappings() {
		mappings[m.From] = m.To
	}
	return mappings
}

func (w *Worker) startLeases(ctx context.Context) (err error) {
	opts := lease.Options{Bus: w.conn, Pipeline: w.plan.Name, Duration: w.plan.Lease, Version: w.plan.Version, Optional: w.plan.Storage == nil, Log: w.log, Origin: w.origin()}
	whole := len(w.stages) == len(w.plan.Stages)
	for _, s := range w.stages {
		opts.Stages = append(opts.Stages, lease.Capacity{Stage: s.plan.Name, Partitions: s.plan.Partitions, MaxOwned: s.maxPartitions})
		whole = whole && s.maxPartitions == s.plan.Partitions
	}
	if w.leases, err = lease.Start(ctx, opts); err != nil {
		return err
	}
	w.onClose(func() error { w.leases.Close(); return nil })
	w.onClose(w.store.close)
	cause, denied := "the server has no JetStream", w.leases.Denied()
	if denied != nil {
		cause = denied.Error()
	}
	switch {
	case denied != nil && strings.HasSuffix(denied.Subject, ".*") && slices.ContainsFunc(w.stages, readsStreams): // the inbox of all JetStream's answers
		return fmt.Errorf("cannot read a stream: %w", denied)
	case w.leases.Shared():
		w.log.Info("leasing partitions", "worker", w.leases.Worker(), "lease", w.plan.Lease.String())
	case w.plan.Storage != nil && w.embeddedURL != "":
		return errors.New("a durable pipeline needs JetStream, and the embedded server has no folder for it; add --data DIR, or in the library set Options.Data")
	case w.plan.Storage != nil:
		return errors.New("a durable pipeline needs JetStream, and the server has none for this account; start NATS 2.12.1 or later with -js, or set durable: false")
	case !whole:
		w.log.Warn(cause + ", so there are no leases: this worker runs the lowest partitions " +
			"that --stage and --max-partitions allow, and no other worker of its stages can run the rest")
	case w.embeddedURL == "":
		w.log.Warn(cause + ", so there are no leases: this worker runs the whole pipeline, " +
			"and a second one cannot stand by")
	}
	return nil
}
