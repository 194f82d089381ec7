// Package worker runs a plan in this process. It prepares the stages' kernels on their backends,
// runs the partitions that its leases give it, answers health checks, and drains when told to stop.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker/lease"
)

// defaultDrainLimit ends a drain before Kubernetes, after 30 s, would kill the worker unheard.
const defaultDrainLimit = 25 * time.Second

// Options says what a node runs, and where.
type Options struct {
	// The first of these that is set gives the server.
	Conn   *nats.Conn // stays the caller's, and open
	Server string     // NATS URLs, separated by commas
	Listen string     // the address of a server to embed

	Bus      bus.Options       // the node fills in Log, and Name if that is empty
	Embedded bus.ServerOptions // the node fills in Log and Mappings

	Stages        []string // the default is all
	MaxPartitions int      // of each stage; 0 is no limit
	Backend       Backend  // one other than Auto, the default, overrides the stages' own

	Watchdog     time.Duration // how long a handler may take before its executor counts as hung; the default is 10 s
	AcceptReplay bool          // see [durable.Options]
	AcceptLoss   bool

	HTTP       string        // the address of /healthz, /ready, /metrics and the status page; empty for none
	DrainLimit time.Duration // the default is 25 s
	Log        *slog.Logger  // nil discards

	// Now is the kernels' physical clock, in Unix nanoseconds; nil is the system's.
	// After moving it, call [Node.Settle]. Leases and durable pipelines do not follow it.
	Now func() int64
}

// Worker is one worker of a running pipeline.
type Worker struct {
	plan   *plan.Plan
	opts   Options
	log    *slog.Logger
	shares []*share // in the plan's order

	storage storage

	embeddedURL string
	httpURL     string
	closers     []func() error

	// HTTP is served while the rest starts. Its handlers read conn, leases and the
	// shares' backends only once they have seen sensors, or a phase other than starting.
	began   time.Time
	phase   atomic.Int32
	sensors atomic.Pointer[sensors]
	conn    *bus.Conn
	leases  *lease.Keeper

	stirred chan struct{} // a partition has become ready, or has ended
	started chan struct{} // closed when the node is first ready
	stop    func()        // starts the drain
	stopped chan error    // receives the outcome, once no partition runs
}

// Start returns once each partition that the node has room for is subscribed here, or run by another
// worker. ctx bounds only the start. After a success the caller must call [Node.Wait].
func Start(ctx context.Context, p *plan.Plan, opts Options) (*Worker, error) {
	opts.DrainLimit, opts.Backend = cmp.Or(opts.DrainLimit, defaultDrainLimit), cmp.Or(opts.Backend, Auto)
	shares, err := sharesOf(p, opts)
	if err != nil {
		return nil, err
	}
	n := &Worker{
		plan: p, opts: opts, log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler)), shares: shares, began: time.Now(),
		stirred: make(chan struct{}, 1), started: make(chan struct{}), stopped: make(chan error, 1),
	}
	if err := n.start(ctx); err != nil {
		return nil, errors.Join(err, n.close())
	}
	return n, nil
}

// start opens HTTP first, so that health checks pass while kernels compile, and NATS after that: an
// embedded server then takes no messages that nobody would read, and no lease waits for a compiler.
func (n *Worker) start(ctx context.Context) error {
	for _, step := range []func(context.Context) error{n.serveHTTP, n.prepareKernels, n.connect, n.startLeases, n.openToOperators} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	n.stop = stop
	n.onClose(func() error { stop(); return nil })
	go func() { n.stopped <- n.supervise(running) }()
	defer reportProgress(n.log, "waiting for partitions to start, or for the lease of a silent worker to run out")()
	select {
	case <-n.started:
		return nil
	case err := <-n.stopped:
		return err
	case <-ctx.Done():
		n.stop()
		return cmp.Or(<-n.stopped, ctx.Err())
	}
}

// Wait runs the pipeline until it fails or ctx ends, then releases everything.
// The end of ctx starts a drain: a nil result means that all which had been
// received was handled, and that the server has the results.
func (n *Worker) Wait(ctx context.Context) error {
	defer context.AfterFunc(ctx, n.stop)()
	return cmp.Or(<-n.stopped, n.close(), n.refusal())
}

// refusal reports messages that did not stop the node, but never reached a subscriber.
func (n *Worker) refusal() error {
	count, latest := n.conn.Refused()
	if count == 0 || n.plan.Storage != nil { // a commit fails with any message of it
		return nil
	}
	return fmt.Errorf("the server refused %d of the messages, which are lost: %w", count, latest)
}

// Settle returns once the partitions that run here have handled all that the server had
// for them, and the ticks that are due, and the server has the results.
func (n *Worker) Settle(ctx context.Context) error {
	var stages []*partition.Runner
	for _, p := range n.running() {
		if p.ready() {
			stages = append(stages, p.stage.Load())
		}
	}
	if state(n.phase.Load()) == stopping {
		return errors.New("the pipeline has stopped")
	}
	return partition.Quiesce(ctx, stages...)
}

func (n *Worker) onClose(closer func() error) { n.closers = append(n.closers, closer) }

func (n *Worker) close() (err error) {
	for _, closer := range slices.Backward(n.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

// Backend returns where the kernels run, or "" if that differs between stages. It is never Auto.
func (n *Worker) Backend() Backend {
	first := n.shares[0].backend
	if slices.ContainsFunc(n.shares, func(s *share) bool { return s.backend != first }) {
		return ""
	}
	return first
}

// StageStatus is what a node runs of one stage.
type StageStatus struct {
	Name       string
	Backend    Backend
	Partitions int
	Owned      []int // empty on a standby
}

// Stages returns the stages that the node may run, publishers first.
func (n *Worker) Stages() (stages []StageStatus) {
	for _, s := range n.shares {
		status := StageStatus{Name: s.stage.Name, Backend: s.backend, Partitions: s.stage.Partitions}
		for _, p := range s.running() {
			status.Owned = append(status.Owned, p.lease.Index)
		}
		stages = append(stages, status)
	}
	return stages
}

// EmbeddedURL returns where clients reach the embedded server, or "" if there is none.
func (n *Worker) EmbeddedURL() string { return n.embeddedURL }

// HTTPURL returns where the routes are served, or "" if they are not.
func (n *Worker) HTTPURL() string { return n.httpURL }
