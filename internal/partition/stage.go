// Package partition carries one partition's records from NATS to its executor, and its results back.
//
//	source ─┬► ingress ─► inlet ─► kernels ─► outlet ─► egress ─┬► sink
//	links ──┘     └──────────────► origins ───────────────┘     └► links
//
// The ingress and the egress are one goroutine each. The ingress numbers every
// record with an origin, even one that it refuses, and notes in a table what the
// kernels do not see. The egress goes through the origins in order and does all
// the publishing, so outputs, replies and dead letters leave in one order.
// A stage with links has a third goroutine, which keeps its channels alive.
//
// In a durable pipeline a [Journal] is the source, the sink and the links.
//
// Pressure runs backwards: a slow sink or a later stage stops the egress, origins stay in flight, the
// ingress waits, and earlier stages get no credit. Only the source drops, and it counts what it drops.
package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Options is what a stage is made of. The caller closes the stage and Bus, after Run has returned.
type Options struct {
	Plan     *plan.Plan
	Stage    *plan.Stage        // one of Plan.Stages
	Index    int                // which of the stage's partitions this is
	Executor *executor.Instance // started from the stage's graph, and not yet used
	Bus      *bus.Conn          // any number of stages may share it
	Journal  Journal            // set exactly when the pipeline is durable
	Log      *slog.Logger       // nil discards

	// Restart starts an executor in place of one that has failed. If it is nil, such a failure ends Run.
	Restart func(context.Context) (*executor.Instance, error)
	// Watchdog is how long a handler may take before its executor counts as hung. Zero means 10 s.
	Watchdog time.Duration

	// Incarnation is greater than that of any earlier run of this partition. Zero means the system's time.
	Incarnation uint64
	// Hold is asked before anything is published. It waits while the right to run this partition
	// is in doubt, and fails once it is lost, which ends Run. Nil always agrees.
	Hold func(context.Context) error
	// Now is the physical clock, in Unix nanoseconds. After moving it, call [Settle]. Nil means the system's.
	// A journal has a time of its own.
	Now func() int64

	limits   limits    // zero means defaultLimits
	spread   spreading // zero means what suits this machine
	clock    *hlc.Clock
	desk     *desk
	draining chan struct{}
	resumed  Resumption
	tickDue  ring.Time
}

func (opts Options) withDefaults() Options {
	opts.clock, opts.desk, opts.draining = hlc.New(opts.Now, opts.Plan.MaxDrift), newDesk(), make(chan struct{})
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	opts.Incarnation = cmp.Or(opts.Incarnation, uint64(time.Now().UnixNano()))
	opts.limits, opts.spread = cmp.Or(opts.limits, defaultLimits), cmp.Or(opts.spread, defaultSpreading())
	opts.Watchdog = cmp.Or(opts.Watchdog, defaultWatchdog)
	if opts.Hold == nil {
		opts.Hold = func(context.Context) error { return nil }
	}
	return opts
}

// limits bounds the payloads that a stage holds.
type limits struct {
	queuedMessages, queuedBytes int // waiting for the ingress; beyond either, a message is dropped
	flightBytes                 int // between ingress and egress; beyond it, the ingress waits
	windowBytes                 int // queued on each channel; zero leaves it to package channel
}

var defaultLimits = limits{queuedMessages: 1 << 19, queuedBytes: 128 << 20, flightBytes: 32 << 20}

// Runner runs one partition, once.
type Runner struct {
	opts     Options
	stage    *plan.Stage
	bus      *bus.Conn
	source   source
	links    *links // nil if the stage has none, or a journal
	desk     *desk
	counters counters

	shift   atomic.Pointer[shift]
	ingress *ingress // these two are the present shift's, and Run's alone
	egress  *egress

	ready    chan struct{}
	draining chan struct{}
	drain    func()
	overdue  chan error // a drain that ran out of time
	done     chan struct{}
	err      error // Run's; set before done is closed
}

// New returns a stage that does nothing until Run.
func New(opts Options) *Runner {
	opts = opts.withDefaults()
	s := &Runner{
		opts: opts, stage: opts.Stage, bus: opts.Bus, desk: opts.desk,
		ready: make(chan struct{}), draining: opts.draining, overdue: make(chan error, 1), done: make(chan struct{}),
	}
	s.drain = sync.OnceFunc(func() { close(s.draining); s.desk.call() })
	s.shift.Store(newShift(opts.Executor))
	if opts.Journal != nil {
		s.source = &journalSource{opts.Journal, make(chan struct{})}
		return s
	}
	s.source, s.links = withStreams(opts, newCoreSource(opts, &s.counters)), newLinks(opts, &s.counters)
	s.assemble(opts.Executor, Resumption{})
	return s
}

// Ready is closed once the server has confirmed every subscription.
func (s *Runner) Ready() <-chan struct{} { return s.ready }

// Run moves records until a drain is complete, and then returns nil.
//
// If the executor dies and none takes over, Run makes dead letters of all that it holds and returns the cause.
// If ctx ends or the connection is closed for good, it counts all that as dropped. With a journal it does
// neither, since the log has it all. It returns soon after that even if a Go handler never does.
func (s *Runner) Run(ctx context.Context) error {
	ctx, abort := context.WithCancelCause(ctx)
	var watch sync.WaitGroup
	watch.Go(func() {
		select {
		case err := <-s.overdue:
			abort(err)
		case <-s.bus.Done():
			abort(s.bus.Err())
		case <-ctx.Done():
		}
	})
	s.err = s.run(ctx, abort)
	abort(nil)
	watch.Wait()
	s.shift.Load().partition.Stop()
	close(s.done)
	return s.err
}

func (s *Runner) run(ctx context.Context, abort context.CancelCauseFunc) error {
	if s.opts.Journal != nil {
		if err := s.resume(ctx, Resumption{}); err != nil {
			return err
		}
	}
	if err := s.source.open(ctx); err != nil {
		return err
	}
	if s.links != nil {
		stop, err := s.links.open(ctx, abort, s.draining)
		if err != nil {
			s.source.stop(ctx)
			return err
		}
		defer stop()
	}
	s.announce(ctx, abort)

	working, stopWorking := context.WithCancel(ctx)
	var stopper sync.WaitGroup
	stopper.Go(func() {
		select {
		case <-s.draining:
			s.finishStreams(working)
		case <-working.Done():
		}
		if s.opts.Journal != nil { // it takes a snapshot, and so needs the ingress
			s.source.stop(working)
			return
		}
		s.source.stop(ctx)
		s.stopLinks(working)
	})
	err := s.work(ctx)
	stopWorking()
	stopper.Wait()
	if err != nil && !errors.Is(err, errHung) {
		err = cmp.Or(context.Cause(ctx), err)
	}
	if s.opts.Journal != nil {
		return err
	}
	return cmp.Or(s.salvage(ctx, err), s.streamErr())
}

// stopLinks asks the senders to keep the rest for this partition's successor.
// Feedback within the stage would be stranded by that, so it first gets some time to run out.
func (s *Runner) stopLinks(ctx context.Context) {
	if len(s.stage.LinksIn) == 0 {
		return
	}
	if slices.ContainsFunc(s.stage.LinksIn, func(link *plan.Link) bool { return link.From == s.stage }) {
		ctx, cancel := context.WithTimeout(ctx, s.opts.Plan.Lease)
		defer cancel()
		_ = Quiesce(ctx, s) // what is left becomes dead letters
	}
	s.links.Stop()
}

// Drain unsubscribes, handles all that the server had taken for this stage, and returns
// what Run returns once the server and later stages have the results. If ctx ends first, it cuts Run short.
// Earlier stages keep what they have not yet sent, so where both are to stop, drain those first.
// Records become dead letters once their receiver has been absent for a lease, or for half the time that ctx allows.
// Run must have been called, or be about to be.
func (s *Runner) Drain(ctx context.Context) error {
	if s.links != nil {
		patience := s.opts.Plan.Lease
		if deadline, ok := ctx.Deadline(); ok {
			patience = min(patience, time.Until(deadline)/2)
		}
		s.links.patience.Store(int64(patience))
	}
	s.drain()
	select {
	case <-s.done:
	case <-ctx.Done():
		select {
		case s.overdue <- fmt.Errorf("the drain did not finish: %w", context.Cause(ctx)):
		default:
		}
		<-s.done
	}
	return s.err
}
