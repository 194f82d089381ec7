package durable

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// takerTimeout is how long a start waits for other workers, of which one may still have an earlier plan.
const takerTimeout = 3 * time.Second

// IntakeOptions is what an [Intake] needs of its worker.
type IntakeOptions struct {
	Bus     *bus.Conn
	Log     *slog.Logger   // nil discards
	Dropped func(n uint64) // is told of messages that were received and may not be stored
	Fail    func(error)    // is called if the intake cannot go on
}

// Intake takes the messages of the inputs that lead to a reply, and appends them to the log with their reply subjects.
// It answers those that it cannot store, and retries; the partition that commits a request's result answers the rest.
//
// A worker has one. It outlasts the worker's partitions, leases and [Store], so requests are taken while those change.
// It does nothing, and needs no permission, until a plan has requests. It is safe for concurrent use, and a nil one does nothing.
type Intake struct {
	opts IntakeOptions

	starting sync.Mutex
	taker    atomic.Pointer[taker] // nil until it has started
	life     context.Context
	end      context.CancelCauseFunc
	parts    sync.WaitGroup
}

// NewIntake returns an intake that has no plan yet.
func NewIntake(opts IntakeOptions) *Intake {
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	in := &Intake{opts: opts}
	in.life, in.end = context.WithCancelCause(context.Background())
	return in
}

// SetPlan says which subjects the intake may take. It returns once all that it took on other subjects is stored, so the log
// may then store those itself. The intake takes a subject only once some worker has opened the store with a plan that has it.
func (in *Intake) SetPlan(ctx context.Context, p *plan.Plan) error {
	if in == nil {
		return nil
	}
	if err := in.start(ctx, p); err != nil {
		return err
	}
	return in.afterAppends(ctx, func(t *taker) bool {
		unchanged := slices.Equal(t.planned, p.Requests())
		t.setPlan(p)
		return !unchanged
	})
}

func (in *Intake) start(ctx context.Context, p *plan.Plan) error {
	in.starting.Lock()
	defer in.starting.Unlock()
	if in.taker.Load() != nil || len(p.Requests()) == 0 {
		return nil
	}
	t, err := newTaker(ctx, in.opts, p)
	if err != nil {
		return err
	}
	in.parts.Go(func() { t.watch.run(in.life) })
	in.parts.Go(func() { t.retries.run(in.life) })
	in.parts.Go(func() {
		if err := t.run(in.life); in.life.Err() == nil {
			in.end(err)
			in.opts.Fail(err)
		}
	})
	in.taker.Store(t)
	// A worker that has started may be the only one left a moment later, so the others must know by then that it can succeed them.
	if err := in.awaitBriefly(ctx, (*taker).introduced); err != nil {
		return err
	}
	_ = in.opts.Bus.Flush(ctx) // after a break, the next beat tells them
	return nil
}

// opened says that this worker has made the log ready for requests on some subjects. It returns once a worker takes them.
func (in *Intake) opened(ctx context.Context, subjects []string) error {
	if len(subjects) == 0 {
		return nil
	}
	if err := in.await(ctx, func(t *taker) bool {
		t.election.self.Running = true
		lifecycle.Signal(t.watch.wake)
		return true
	}); err != nil {
		return err
	}
	digest := digestOf(subjects)
	return in.awaitBriefly(ctx, func(t *taker) bool { return t.leaving || t.announced.Candidate && t.election.someoneTakes(digest) })
}

// awaitBriefly is await for what depends on other workers. It gives up after takerTimeout, with no error.
func (in *Intake) awaitBriefly(ctx context.Context, done func(*taker) bool) error {
	waiting, cancel := context.WithTimeout(ctx, takerTimeout)
	defer cancel()
	if err := in.await(waiting, done); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return context.Cause(ctx)
}

// flush returns once all that the server has given any worker is in the log, or has been refused. It passes over one that falls silent.
func (in *Intake) flush(ctx context.Context) error {
	if in == nil || in.taker.Load() == nil {
		return nil
	}
	if err := in.opts.Bus.Flush(ctx); err != nil {
		return err
	}
	var asks uint64
	return in.await(ctx, func(t *taker) bool {
		if asks == 0 {
			t.election.self.Asks++
			asks = t.election.self.Asks
		}
		return t.election.allFlushed(asks)
	})
}

// Leave stops taking requests for good. If another worker runs, that takes them from then on, with no gap.
// It returns once all that was taken is in the log, or has been refused.
func (in *Intake) Leave(ctx context.Context) error {
	if in == nil || in.taker.Load() == nil {
		return nil
	}
	_ = in.opts.Bus.Flush(ctx) // to hear of a worker that has just started
	if err := in.await(ctx, func(t *taker) bool {
		t.leaving = true
		return t.election.self.Group == 0 && t.election.self.Passes == 0
	}); err != nil {
		return err
	}
	return in.afterAppends(ctx, func(*taker) bool { return true })
}

// Close answers the retries that still wait, and ends the intake. Call it after the worker's partitions have stopped.
// It returns why the intake has failed, if it has.
func (in *Intake) Close() error {
	if in == nil {
		return nil
	}
	in.end(errEnded)
	in.parts.Wait()
	if err := context.Cause(in.life); !errors.Is(err, errEnded) {
		return err
	}
	return nil
}

// afterAppends makes a change in the taker's goroutine. If that returns true, it waits for the appends of all that is taken by then.
func (in *Intake) afterAppends(ctx context.Context, change func(*taker) bool) error {
	var wait bool
	var end uint64
	if err := in.await(ctx, func(t *taker) bool { wait = change(t); return true }); err != nil || !wait {
		return err
	}
	if err := in.await(ctx, func(t *taker) bool { end = t.appends.end(); return !t.holds() }); err != nil {
		return err
	}
	return in.await(ctx, func(t *taker) bool { return t.appends.first >= end })
}

// await has the taker's goroutine call done after each of its steps, until that is true.
func (in *Intake) await(ctx context.Context, done func(*taker) bool) error {
	if in == nil || in.taker.Load() == nil {
		return nil
	}
	c := condition{ctx: ctx, done: done, met: make(chan struct{})}
	for conditions := in.taker.Load().conditions; ; {
		select {
		case conditions <- c:
			conditions = nil
		case <-c.met:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-in.life.Done():
			return context.Cause(in.life)
		}
	}
}

// condition is what a caller of an [Intake] waits for.
type condition struct {
	ctx  context.Context
	done func(*taker) bool
	met  chan struct{}
}
