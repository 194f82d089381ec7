package partition

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// ErrPaused is why a stage refuses what it could do only by reading on.
var ErrPaused = errors.New("the stage is paused; resume it first")

var (
	errCalled = errors.New("the ingress is wanted at its desk")
	errEnded  = errors.New("the partition has stopped")
)

// desk is where other goroutines leave work for the ingress, which looks at it between two messages.
// It outlasts each executor.
type desk struct {
	errands  chan errand
	barriers chan chan struct{} // each is closed once all that waited before it has been published
	paused   atomic.Bool

	called atomic.Bool   // one of those may have changed
	poked  chan struct{} // signalled after called is set

	// The ingress's own.
	barrier   chan struct{} // the one in hand
	uncounted RecordID      // with a journal, the first origin that no executor of this run has been given
	barrierAt ring.Time     // no message that came after this holds it up; zero until known
}

// errand runs on the ingress's goroutine, while no origin is in flight.
type errand struct {
	do   func(context.Context, *ingress) error
	done chan error
}

func newDesk() *desk {
	return &desk{errands: make(chan errand, 1), barriers: make(chan chan struct{}, 1), poked: make(chan struct{}, 1)}
}

func (d *desk) call() {
	d.called.Store(true)
	select {
	case d.poked <- struct{}{}:
	default:
	}
}

// Pause makes the stage take no more input, until Resume or Drain. What is in flight goes on.
// On core NATS messages then queue up, and are dropped beyond the queue's bounds. It may come before Run.
func (s *Runner) Pause() {
	s.desk.paused.Store(!isClosed(s.draining))
	s.desk.call()
}

// Resume ends a pause.
func (s *Runner) Resume() {
	s.desk.paused.Store(false)
	s.desk.call()
}

// Paused reports whether the stage is paused.
func (s *Runner) Paused() bool { return s.desk.paused.Load() && !isClosed(s.draining) }

// send has the ingress run an errand, and returns its error.
func (s *Runner) send(ctx context.Context, do func(context.Context, *ingress) error) error {
	e := errand{do, make(chan error, 1)}
	for errands := s.desk.errands; ; {
		select {
		case errands <- e:
			errands = nil
			s.desk.call()
		case err := <-e.done:
			return err
		case <-s.done:
			return errEnded
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// attend does what waits at the desk, and sits out a pause.
func (g *ingress) attend(ctx context.Context) error {
	d := g.desk
	for ctx.Err() == nil {
		d.called.Store(false)
		if len(d.errands) > 0 {
			if err := g.mark(ctx); err != nil {
				return err
			}
			if err := g.awaitQuiet(ctx); err != nil {
				return err
			}
			e := <-d.errands // only now, so that it stays for the next executor if this one fails
			e.done <- e.do(ctx, g)
			continue
		}
		if d.barrier == nil && len(d.barriers) > 0 {
			d.barrier, d.barrierAt = <-d.barriers, 0
		}
		if !d.paused.Load() || isClosed(g.draining) {
			return nil
		}
		if err := g.mark(ctx); err != nil {
			return err
		}
		g.flush()
		g.source.hold(ctx, d.poked)
	}
	return ctx.Err()
}

// outran reports that input which never pauses has gone on past the barrier in hand.
// next is the message that is about to be pushed, if any.
func (g *ingress) outran(next *delivery) bool {
	d, now := g.desk, ring.Time(g.clock.Physical())
	if d.barrierAt == 0 { // the source has just taken in all that it had
		d.barrierAt = now
	}
	if next.msg != nil {
		return next.at > d.barrierAt
	}
	return now > d.barrierAt+ring.Time(time.Millisecond)
}

// pass closes the barrier in hand, once the egress has released every origin.
func (g *ingress) pass(ctx context.Context) error {
	d := g.desk
	if err := g.awaitQuiet(ctx); err != nil {
		return err
	}
	close(d.barrier)
	if d.barrier = nil; len(d.barriers) > 0 {
		d.call()
	}
	return nil
}

// checkpoint copies the state. No origin may be in flight.
func (g *ingress) checkpoint(ctx context.Context) (c Checkpoint, err error) {
	c = g.clocks()
	c.Kernels, err = g.partition.Save(ctx)
	return c, err
}

func (g *ingress) clocks() Checkpoint {
	return Checkpoint{Now: g.now, Clock: uint64(g.clock.Last()), TickStamp: g.tickStamp}
}
