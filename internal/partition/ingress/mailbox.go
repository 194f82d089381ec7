package ingress

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// ErrEnded is why a command did not run.
var ErrEnded = errors.New("the partition has stopped")

var errMail = errors.New("the mailbox has changed")

// Mailbox is where other goroutines leave work for the ingress, which looks at it between two deliveries.
// It outlasts each executor, so work that one leaves undone goes to the next.
type Mailbox struct {
	life      *lifecycle.Lifecycle // the partition's
	commands  chan command
	barriers  chan chan error // each is closed once all that waited before it has gone to the sink
	paused    atomic.Bool
	reloading atomic.Bool

	changed atomic.Bool   // one of those may have; cheaper to poll than a channel
	wake    chan struct{} // signalled after changed is set

	// Only the ingress uses these.
	barrier   chan error // the one in hand
	barrierAt ring.Time  // no message that came after this holds it up; zero until known
}

// command runs on the ingress's goroutine, while no origin is in flight.
type command struct {
	do   func(context.Context) error
	done chan error
}

// NewMailbox returns the mailbox of a partition.
func NewMailbox(life *lifecycle.Lifecycle) *Mailbox {
	return &Mailbox{life: life, commands: make(chan command, 1), barriers: make(chan chan error, 1), wake: make(chan struct{}, 1)}
}

func (m *Mailbox) notify() {
	m.changed.Store(true)
	lifecycle.Signal(m.wake)
}

// SetPaused starts or ends a pause, in which the ingress takes no input.
func (m *Mailbox) SetPaused(paused bool) {
	m.paused.Store(paused)
	m.notify()
}

// SetReloading starts or ends a pause of a reload's own, which neither a drain nor SetPaused ends.
func (m *Mailbox) SetReloading(reloading bool) {
	m.reloading.Store(reloading)
	m.notify()
}

// Paused is false from the start of a drain.
func (m *Mailbox) Paused() bool { return m.paused.Load() && !lifecycle.Reached(m.life.Draining()) }

// Do has the ingress call do once no origin is in flight, and returns its error. The context of do ends with that ingress.
func (m *Mailbox) Do(ctx context.Context, do func(context.Context) error) error {
	c := command{do, make(chan error, 1)}
	return exchange(ctx, m, m.commands, c, c.done, ErrEnded)
}

// Barrier returns once all that the source can give now has gone to the sink, or the partition has stopped.
func (m *Mailbox) Barrier(ctx context.Context) error {
	barrier := make(chan error)
	return exchange(ctx, m, m.barriers, barrier, barrier, nil)
}

// exchange leaves a request in the mailbox and waits for its answer.
func exchange[T command | chan error](ctx context.Context, m *Mailbox, to chan<- T, request T, answer <-chan error, ifEnded error) error {
	for {
		select {
		case to <- request:
			to = nil
			m.notify()
		case err := <-answer:
			return err
		case <-m.life.Done():
			return ifEnded
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// serveMailbox runs the commands that wait, takes up a barrier, and returns once there is no pause.
func (g *Ingress) serveMailbox(ctx context.Context) error {
	m := g.Mailbox
	for ctx.Err() == nil {
		m.changed.Store(false)
		if len(m.commands) > 0 {
			if err := g.pushMarker(ctx); err != nil {
				return err
			}
			if err := g.awaitEmpty(ctx); err != nil {
				return err
			}
			c := <-m.commands // only now, so that it stays for the next executor if this one fails
			c.done <- c.do(ctx)
			continue
		}
		if m.barrier == nil && len(m.barriers) > 0 {
			m.barrier, m.barrierAt = <-m.barriers, 0
		}
		if !m.Paused() && !m.reloading.Load() {
			return nil
		}
		if err := g.pushMarker(ctx); err != nil {
			return err
		}
		g.flush()
		g.Source.Buffer(ctx, m.wake)
	}
	return ctx.Err()
}

// pastBarrier reports that input which never pauses has gone on past the barrier in hand.
// next is the arrival of the delivery that is about to be pushed, or zero if no message waits.
func (g *Ingress) pastBarrier(next ring.Time) bool {
	m, now := g.Mailbox, ring.Time(g.Start.Inputs.Physical())
	if m.barrierAt == 0 { // the source has just taken in all that it had
		m.barrierAt = now
	}
	if next != 0 {
		return next > m.barrierAt
	}
	return now > m.barrierAt+ring.Time(time.Millisecond)
}

// passBarrier closes the barrier in hand, once the egress has released every origin.
func (g *Ingress) passBarrier(ctx context.Context) error {
	m := g.Mailbox
	if err := g.awaitEmpty(ctx); err != nil {
		return err
	}
	close(m.barrier)
	if m.barrier = nil; len(m.barriers) > 0 {
		m.notify()
	}
	return nil
}
