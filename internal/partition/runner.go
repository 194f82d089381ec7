// Package partition runs one partition of a stage: it carries records from a transport to an executor, and results back.
//
//	source ─► ingress ─► inlet ─► kernels ─► outlet ─► egress ─► sink
//	             └────────► in-flight table ─────────────┘
//
// The ingress and the egress are one goroutine each, and are made anew for each executor. A [Runner] starts them,
// replaces an executor that fails or hangs, and leaves it to the transport's Recovery what that costs.
//
// Pressure runs backwards: a slow sink stops the egress, origins stay in flight, and the ingress
// waits. Only a source may drop input, and it counts what it drops.
package partition

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/partition/ingress"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/partition/tap"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// Options is what a runner is made of.
type Options struct {
	Plan      *plan.Plan
	Stage     *plan.Stage        // one of Plan.Stages
	Index     int                // which of the stage's partitions this is
	Executor  *executor.Instance // started from the stage's graph, and not yet used; Runner.Close frees it
	Transport transport.Transport
	Log       *slog.Logger // nil discards

	// Restart starts an executor in place of one that has failed. If it is nil, such a failure ends Run.
	Restart func(context.Context) (*executor.Instance, error)
	// Watchdog is how long a handler may take before its executor counts as hung. Zero means 10 s.
	Watchdog time.Duration
	// ShowPayloads lets the log and [Runner.Observe] have dead letters in full, with the values in them.
	ShowPayloads bool
	// Taps is read as each executor starts, and by [Runner.Retap]. It may be nil.
	Taps *tap.Set

	flightBytes int                  // of payloads between ingress and egress; zero means 32 MiB
	parallelism inflight.Parallelism // zero means what suits this machine
}

// Runner runs one partition, once.
type Runner struct {
	opts     Options
	source   transport.Source
	sink     transport.Sink
	recovery transport.Recovery
	life     *lifecycle.Lifecycle
	opened   chan struct{} // closed once the source is open
	mailbox  *ingress.Mailbox
	stats    stats.Live
	current  atomic.Pointer[executorRun]
	code     atomic.Pointer[Code] // the options', until a reload
}

// New returns a runner that does nothing until Run.
func New(opts Options) *Runner {
	opts.Log, opts.Watchdog = cmp.Or(opts.Log, slog.New(slog.DiscardHandler)), cmp.Or(opts.Watchdog, 10*time.Second)
	opts.flightBytes, opts.parallelism = cmp.Or(opts.flightBytes, 32<<20), cmp.Or(opts.parallelism, inflight.SpareCores())
	r := &Runner{opts: opts, source: opts.Transport.Source, sink: opts.Transport.Sink, recovery: opts.Transport.Recovery, life: lifecycle.New()}
	r.mailbox, r.opened = ingress.NewMailbox(r.life), make(chan struct{})
	r.current.Store(newExecutorRun(opts.Executor))
	r.code.Store(&Code{Plan: opts.Plan, Stage: opts.Stage, Restart: opts.Restart})
	return r
}

// Ready is closed once every input is being read.
func (r *Runner) Ready() <-chan struct{} { return r.life.Ready() }

// Opened is closed once input is being received, which is before reference data has loaded.
func (r *Runner) Opened() <-chan struct{} { return r.opened }

// Run moves records until a drain is complete, and then returns nil. It returns sooner if ctx ends, the
// transport fails, or the executor dies and none takes over, and does so even if a Go handler never returns.
// The transport's Recovery decides what becomes of the records that are left.
func (r *Runner) Run(ctx context.Context) error { return r.life.Run(ctx, r.run) }

func (r *Runner) run(ctx context.Context) error {
	defer func() { r.current.Load().executor.Stop() }()
	if err := r.resume(ctx, r.current.Load(), transport.RecordID{}); err != nil {
		return err
	}
	if err := r.source.Open(ctx, transport.Controls{
		Ready: r.life.MarkReady, Abort: r.life.Abort, Drain: r.Drain, Barrier: r.mailbox.Barrier,
		Restart: func(ctx context.Context) error {
			_, err := r.Replace(ctx, true)
			return err
		},
		Quiesce: func(ctx context.Context) error { return Quiesce(ctx, r) },
	}); err != nil {
		return err
	}
	close(r.opened)

	working, stopWorking := context.WithCancel(ctx)
	var stopper sync.WaitGroup
	stopper.Go(func() {
		select {
		case <-r.life.Draining():
		case <-working.Done():
		}
		r.source.Stop(working)
	})
	err := r.runExecutors(ctx)
	stopWorking()
	stopper.Wait()
	if err != nil && !errors.Is(err, errHung) {
		err = cmp.Or(context.Cause(ctx), err)
	}
	return r.recovery.Close(ctx, r.current.Load(), err)
}

// Drain stops the input, handles all that the server had taken for this partition, and returns what Run returns
// once the server and later stages have the results. If ctx ends first, it cuts Run short. Earlier stages keep
// what they have not yet sent, so where both are to stop, drain those first. Run must have been called, or be about to be.
func (r *Runner) Drain(ctx context.Context) error {
	r.sink.BeginDrain(ctx)
	r.life.BeginDrain()
	r.Resume()
	return r.life.Drain(ctx)
}

// Close frees the executor, after Run has returned.
func (r *Runner) Close() error {
	run := r.current.Load()
	if run.successor != nil { // the run has ended in a reload
		_ = run.successor.Close() // it has handled nothing
	}
	return run.close()
}

// Pause makes the partition take no more input, until Resume or Drain. What is in flight goes on.
// On core NATS messages then queue up, and are dropped beyond the queue's bounds. It may come before Run.
func (r *Runner) Pause() { r.mailbox.SetPaused(true) }

// Resume ends a pause.
func (r *Runner) Resume() { r.mailbox.SetPaused(false) }

// Paused reports whether the partition is paused.
func (r *Runner) Paused() bool { return r.mailbox.Paused() }

// Checkpoint returns the partition's state between two deliveries. The kernels wait while it is copied.
// The results up to there have gone to the sink, which may not have stored them yet.
func (r *Runner) Checkpoint(ctx context.Context) (snapshot.Checkpoint, error) {
	taken := make(chan snapshot.Checkpoint, 1) // the command may still run after ctx has ended
	if err := r.mailbox.Do(ctx, func(ctx context.Context) error {
		c, err := r.current.Load().Checkpoint(ctx)
		taken <- c
		return err
	}); err != nil {
		return snapshot.Checkpoint{}, err
	}
	return <-taken, nil
}

// Counters may be called at any time, from any goroutine.
func (r *Runner) Counters() stats.Counters {
	dropped, c := r.source.Stats().Dropped, r.stats.Counters()
	c.Dropped += dropped
	return c
}

// ChannelEvents returns how often each has happened, if at all. Gaps, late frames
// and others that concern records count those. Any goroutine may call it.
func (r *Runner) ChannelEvents() map[transport.ChannelEvent]uint64 { return r.source.Stats().Events }

// Observe may be called at any time, from any goroutine.
func (r *Runner) Observe() stats.Observation {
	o, s := r.stats.Observe(), r.source.Stats()
	o.Queued, o.Lag, o.MergeWait, o.Executor = s.Queued, s.Lag, s.MergeWait, r.current.Load().executor.Stats()
	o.LagUnknown = s.LagUnknown
	return o
}
