// Package lifecycle tracks something that runs once, such as a worker or one of its partitions:
//
//	starting ─► ready ─► draining ─► done
//
// A run may skip ready and draining, but no state is ever left for an earlier one. A drain asks the
// work to finish what it holds; an abort cancels its context. Either may come before [Lifecycle.Run].
// Every method is safe for concurrent use.
package lifecycle

import (
	"context"
	"fmt"
	"sync"
)

// Lifecycle is the state of one run. Make it with [New].
type Lifecycle struct {
	ready, draining, done chan struct{}
	markReady, beginDrain func()
	err                   error // the work's result; set before done is closed

	mu     sync.Mutex
	cancel context.CancelCauseFunc // of the work's context; nil before Run
	cause  error                   // of an abort that came before Run
}

// New returns a Lifecycle that is starting.
func New() *Lifecycle {
	l := &Lifecycle{ready: make(chan struct{}), draining: make(chan struct{}), done: make(chan struct{})}
	l.markReady, l.beginDrain = sync.OnceFunc(func() { close(l.ready) }), sync.OnceFunc(func() { close(l.draining) })
	return l
}

// Run calls work, and then becomes done with its result. Call it once.
// The work's context ends with ctx, with [Lifecycle.Abort], or when the work returns.
func (l *Lifecycle) Run(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	l.mu.Lock()
	if l.cancel = cancel; l.cause != nil {
		cancel(l.cause)
	}
	l.mu.Unlock()
	l.err = work(ctx)
	cancel(nil)
	close(l.done)
	return l.err
}

// Go is Run on a new goroutine. Wait and Drain return the result.
func (l *Lifecycle) Go(ctx context.Context, work func(context.Context) error) {
	go func() { _ = l.Run(ctx, work) }()
}

// MarkReady is called by the work once it has started. Later calls do nothing.
func (l *Lifecycle) MarkReady() { l.markReady() }

// BeginDrain asks the work to finish, and does not wait for it. Later calls do nothing.
func (l *Lifecycle) BeginDrain() { l.beginDrain() }

// Abort cancels the work's context. Only the first cause is kept, and it must not be nil before Run.
func (l *Lifecycle) Abort(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cancel != nil {
		l.cancel(cause)
	} else if l.cause == nil {
		l.cause = cause
	}
}

// Drain begins a drain and returns the work's result. If ctx ends first, it aborts the work and waits on.
func (l *Lifecycle) Drain(ctx context.Context) error {
	l.BeginDrain()
	defer context.AfterFunc(ctx, func() { l.Abort(fmt.Errorf("the drain did not finish: %w", context.Cause(ctx))) })()
	return l.Wait()
}

// Wait returns the work's result, once there is one.
func (l *Lifecycle) Wait() error {
	<-l.done
	return l.err
}

// Ready is closed by MarkReady. It stays open if the work fails to start.
func (l *Lifecycle) Ready() <-chan struct{} { return l.ready }

// Draining is closed by BeginDrain and Drain.
func (l *Lifecycle) Draining() <-chan struct{} { return l.draining }

// Done is closed once the work has returned.
func (l *Lifecycle) Done() <-chan struct{} { return l.done }

// Reached reports, without waiting, whether a channel such as Ready, Draining or Done is closed.
func Reached(state <-chan struct{}) bool {
	select {
	case <-state:
		return true
	default:
		return false
	}
}

// Signal wakes the receiver of a channel of capacity 1, and never waits.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
