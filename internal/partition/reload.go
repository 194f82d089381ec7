package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
)

var errReloaded = fmt.Errorf("%w, for new code", errReplaced)

// Code is what a partition runs. A reload puts another in its place, whose stage has the same inputs, links and time sources.
type Code struct {
	Plan    *plan.Plan
	Stage   *plan.Stage
	Restart func(context.Context) (*executor.Instance, error) // see [Options.Restart]
}

// Reload is one partition's change to other code, between two records. One goroutine calls, in this order:
//
//	Pause and Save   unless the change is in place and the transport stores nothing
//	Commit           unless the change is given up
//	Close
//
// The old executor is left as it is until Commit, so going back costs nothing.
type Reload struct {
	runner    *Runner
	to        *Code
	transport transport.Reload

	// One of these is set. Each is good only while from is the runner's executor.
	swap *executor.Swap
	next *executor.Instance
	from *executorRun

	state snapshot.Checkpoint // that next has been given, less the kernels'
}

// PrepareReload does all that can be done while the partition runs on. If inPlace is not nil, the running executor is to take that graph's
// parameters, tables and weights. Otherwise a new one is started. The runner must be ready, and have no other Reload open.
func (r *Runner) PrepareReload(ctx context.Context, to Code, inPlace *executor.Graph, backend string) (_ *Reload, err error) {
	c := &Reload{runner: r, to: &to, from: r.current.Load()}
	if inPlace != nil {
		c.swap, err = c.from.executor.PrepareSwap(ctx, inPlace)
	} else {
		c.next, err = to.Restart(ctx)
	}
	if err == nil {
		c.transport, err = r.recovery.PrepareReload(ctx, to.Plan, backend)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// PassOn returns once the partition has handled all that the server had for it, and the server has what that sent to other stages.
func (r *Runner) PassOn(ctx context.Context) error { return r.barrierAndFlush(ctx) }

// Pause returns once the partition takes no more input, and nothing is in flight. That holds until Commit or Close, whatever
// becomes of the executor, and through a drain. Input waits as in any pause.
func (c *Reload) Pause(ctx context.Context) error {
	c.transport.Pausing()
	c.runner.mailbox.SetReloading(true)
	return c.AwaitEmpty(ctx)
}

// AwaitEmpty returns once nothing has been in flight for a moment, which Commit too must wait for.
func (c *Reload) AwaitEmpty(ctx context.Context) error {
	return c.runner.mailbox.Do(ctx, func(context.Context) error { return nil })
}

// Flush returns once the server has all that a paused partition has sent to other stages.
func (c *Reload) Flush(ctx context.Context) error { return c.transport.Flush(ctx) }

// Save has the transport store what a recovery under either version needs, and gives a new executor the state.
func (c *Reload) Save(ctx context.Context) error {
	if c.next == nil {
		return c.transport.Store(ctx, c.runner.Checkpoint, false)
	}
	c.from = c.runner.current.Load() // if it is replaced from here on, Commit notices
	state, err := c.runner.Checkpoint(ctx)
	if err == nil {
		c.state, err = c.migrate(state)
	}
	if err != nil {
		return err
	}
	loaded := make(chan error, 1)
	go func() { loaded <- c.next.Restore(ctx, c.state.Kernels) }()
	err = c.transport.Store(ctx, func(context.Context) (snapshot.Checkpoint, error) { return state, nil }, true)
	err = cmp.Or(<-loaded, err)
	c.state.Kernels = nil
	return err
}

func (c *Reload) migrate(state snapshot.Checkpoint) (snapshot.Checkpoint, error) {
	migrated, err := snapshot.Capture(c.runner.code.Load().Stage.Graph, state).Restore(c.to.Stage.Graph)
	migrated.Seq = state.Seq
	return migrated, err
}

// Commit makes the change, ends the pause, and returns once the old code is out of use. It returns false if the partition has ended first.
func (c *Reload) Commit() bool {
	r := c.runner
	var stopped *executorRun
	err := r.mailbox.Do(context.Background(), func(ctx context.Context) error { // it fails only once the partition has ended
		run := r.current.Load()
		cause := c.carryOver(ctx, run)
		c.transport.Commit()
		r.code.Store(c.to)
		if r.mailbox.SetReloading(false); cause != nil {
			stopped = run
			run.stop(cause)
			<-ctx.Done() // so that nothing more is pushed
		}
		return nil
	})
	if err != nil || stopped == nil {
		return err == nil
	}
	select {
	case <-stopped.replaced:
		return true
	case <-r.life.Done():
		return false
	}
}

// carryOver puts the new code in the running executor, or returns why that is to be replaced.
// After any cause but errReloaded, the recovery goes on under the new code as after a crash of the executor.
func (c *Reload) carryOver(ctx context.Context, run *executorRun) error {
	switch {
	case run != c.from: // another has taken the place of the one that was prepared
		state, err := run.Checkpoint(ctx)
		if err == nil {
			state, err = c.migrate(state)
		}
		if err != nil {
			return err
		}
		run.saved = &state
	case c.swap != nil:
		return c.swap.Commit(ctx)
	default:
		run.saved, run.successor, c.next = &c.state, c.next, nil
	}
	run.newTicks = !c.runner.code.Load().Stage.SameTicks(c.to.Stage)
	return errReloaded
}

// Close ends the pause, and frees whichever version is not in use.
func (c *Reload) Close() {
	c.runner.mailbox.SetReloading(false)
	if c.transport != nil {
		c.transport.Close()
	}
	if c.swap != nil {
		c.swap.Close()
	}
	if c.next != nil {
		_ = c.next.Close() // it has handled nothing
	}
}

// nextExecutor returns the executor that follows one which has been closed.
func (r *Runner) nextExecutor(ctx context.Context, run *executorRun, cause error) (started *executor.Instance, err error) {
	if !errors.Is(cause, errReloaded) {
		r.stats.Restarts.Add(1)
	}
	if started, run.successor = run.successor, nil; started != nil {
		return started, nil
	}
	for range maxStarts {
		if started, err = r.code.Load().Restart(ctx); err == nil || ctx.Err() != nil {
			break
		}
	}
	return started, err
}
