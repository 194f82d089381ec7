package egress

import (
	"context"
	"errors"
	"iter"
	"math"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

var errDetached = errors.New("the egress was detached")

// waitState is the origin that Run waits for in Outlet.Take, plus waiting, or else one of the other two values.
// The go backend runs its handlers in Take. Run touches nothing else while it is there, so if a
// handler never returns, another goroutine can take the egress over.
type waitState struct{ atomic.Uint64 }

const (
	publishing = 0
	waiting    = 1 << 32
	detached   = math.MaxUint64
)

// take waits for the kernels. If it fails with errDetached, the egress is no longer the caller's.
func (e *Egress) take() (from, to uint32, err error) {
	state := waiting + uint64(e.next)
	e.wait.Store(state)
	from, to, err = e.Outlet.Take()
	if !e.wait.CompareAndSwap(state, publishing) {
		return 0, 0, errDetached
	}
	return from, to, err
}

// Waiting returns the origin whose results Run is waiting for, if it is. Any goroutine may call it.
func (e *Egress) Waiting() (origin uint32, ok bool) {
	state := e.wait.Load()
	return uint32(state), state != publishing
}

// Detach takes the egress from a Run that is still waiting for origin, and reports whether it was.
func (e *Egress) Detach(origin uint32) bool {
	return e.wait.CompareAndSwap(waiting+uint64(origin), detached)
}

// The methods below are for after Run has returned, or was detached.

// Next returns the first origin that is not finished.
func (e *Egress) Next() uint32 { return e.next }

// Abandon makes dead letters of some frames that never left and, unless cause is nil, of the origins
// in flight up to end and of the rest. It returns how many records it had to drop, and why the sink failed.
func (e *Egress) Abandon(ctx context.Context, unsent []causal.Frame, end uint32, rest iter.Seq[*inflight.Origin], cause error) (dropped uint64, _ error) {
	if ctx.Err() != nil {
		e.sender.err = context.Cause(ctx)
	}
	e.abandon(ctx, inflight.OriginsOf(unsent...), undelivered())
	if cause != nil {
		e.abandon(ctx, func(yield func(*inflight.Origin) bool) {
			for _, o := range e.Table.Between(e.next, end) {
				if !o.IsTick() && !yield(o) {
					return
				}
			}
			rest(yield)
		}, deadletter.Internal(deadletter.ExecutorFailed, cause.Error()))
	}
	dropped = e.dropped + e.overflow.records + e.requests.heldBefore(e.next, cause == nil)
	e.Stats.Dropped.Add(dropped)
	e.next, e.dropped, e.overflow, e.requests = end, 0, overflow{}, requests{}
	return dropped, e.sender.err
}

func undelivered() *deadletter.Failure {
	return deadletter.Internal(deadletter.Undelivered, "the partition stopped before this record's receiver could take it")
}

// abandon makes dead letters of origins or, once the sink has failed, counts them as dropped.
func (e *Egress) abandon(ctx context.Context, origins iter.Seq[*inflight.Origin], why *deadletter.Failure) {
	for o := range origins {
		if o.Failure == nil {
			o.Blank = o.Blank || e.isKeptUpdate(o)
			o.Failure = why
		}
		if e.beginOrigin(o); e.sender.err == nil {
			e.finishOrigin(ctx, o)
		}
		if e.sender.err != nil && !o.Blank {
			e.dropped++
		}
	}
}

// isKeptUpdate reports that an origin updates lookups, and that it will be read again or is another partition's to report.
func (e *Egress) isKeptUpdate(o *inflight.Origin) bool {
	if o.Msg == nil || o.Linked != nil || int(o.Input) >= len(e.Stage.Inputs) {
		return false
	}
	in := &e.Stage.Inputs[o.Input]
	return in.LoadsLookups() || in.Lookup != nil && e.Index != 0
}
