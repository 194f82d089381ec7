package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/partition/egress"
	"github.com/ringbus/ringbus/internal/partition/ingress"
	"github.com/ringbus/ringbus/internal/transport"
)

// An executor that does not start, or fails within earlyFailure and before it was given anything, is tried maxStarts times in a row.
const (
	earlyFailure = time.Second
	maxStarts    = 5
)

var errReplaced = errors.New("the executor was replaced on request")

// Replace puts a new executor in the place of the present one, and returns once it runs.
// Without keepState it does not wait for what is in flight, and the state is lost unless the transport has a copy.
func (r *Runner) Replace(ctx context.Context, keepState bool) (transport.Loss, error) {
	if r.opts.Restart == nil {
		return transport.Loss{}, errors.New("this stage cannot start another executor")
	}
	run := r.current.Load()
	if keepState {
		if err := r.recovery.Preserve(ctx, func(ctx context.Context) (err error) {
			run, err = r.saveAndStop(ctx)
			return err
		}); err != nil {
			return transport.Loss{}, err
		}
	}
	run.stop(errReplaced)
	select {
	case <-run.replaced:
		return run.lost, nil
	case <-r.life.Done():
		return transport.Loss{}, cmp.Or(r.life.Wait(), ingress.ErrEnded)
	case <-ctx.Done():
		return transport.Loss{}, context.Cause(ctx)
	}
}

// saveAndStop stops an executor at a checkpoint, and returns which. One that fails first leaves this to the next.
func (r *Runner) saveAndStop(ctx context.Context) (*executorRun, error) {
	stopped := make(chan *executorRun, 1)
	if err := r.mailbox.Do(ctx, func(ctx context.Context) error {
		run := r.current.Load()
		c, err := run.Checkpoint(ctx)
		if err == nil {
			run.saved = &c
			run.stop(errReplaced)
			stopped <- run
			<-ctx.Done() // so that nothing more is pushed
		}
		return err
	}); err != nil {
		return nil, err
	}
	return <-stopped, nil
}

// runExecutors runs one executor after another, until a drain is complete or something fails that no executor can mend.
func (r *Runner) runExecutors(ctx context.Context) error {
	for earlyFailures := 0; ; {
		run := r.current.Load()
		err := r.runExecutor(ctx, run)
		failed, ok := errors.AsType[egress.ExecutorError](err)
		if !ok || ctx.Err() != nil || r.opts.Restart == nil || errors.Is(failed.Cause, executor.ErrLookupTooLarge) {
			return err
		}
		unused := run.table.Flushed.Load() == shm.Start
		if earlyFailures++; !unused || time.Since(run.began) > earlyFailure || errors.Is(err, errReplaced) {
			earlyFailures = 0
		}
		if earlyFailures > maxStarts {
			return fmt.Errorf("the executor keeps failing as soon as it starts: %w", failed.Cause)
		}
		if err := r.replace(ctx, run, failed.Cause); err != nil {
			return err
		}
	}
}

// runExecutor returns once an executor's ingress and egress have both ended.
func (r *Runner) runExecutor(ctx context.Context, run *executorRun) error {
	feeding, stopFeeding := context.WithCancel(ctx)
	defer context.AfterFunc(run.stopped, stopFeeding)()
	keepRunning := context.AfterFunc(feeding, run.executor.Stop)
	var feeder sync.WaitGroup
	feeder.Go(func() { run.ingress.Run(feeding) })
	err := r.watchEgress(ctx, run, feeding.Done())
	if err == nil {
		keepRunning() // a drain is complete, and the recovery may want the state
	}
	stopFeeding()
	feeder.Wait()
	if _, ended := errors.AsType[egress.ExecutorError](err); ended && run.stopped.Err() != nil {
		return egress.ExecutorError{Cause: context.Cause(run.stopped)}
	}
	return err
}

// replace has the recovery account for a stopped executor, and starts the next.
func (r *Runner) replace(ctx context.Context, run *executorRun, cause error) (err error) {
	stopped := transport.Interruption{Unfinished: run, Cause: cause, Planned: errors.Is(cause, errReplaced), Saved: run.saved != nil}
	if stopped.State, stopped.TickDue = run.ingress.Checkpoint(); stopped.Saved {
		stopped.State = *run.saved
	}
	if run.newTicks { // the one that was awaited may lie beyond the first of the new periods
		stopped.TickDue = min(stopped.TickDue, stopped.State.Now+1)
	}
	if run.lost, err = r.recovery.Recover(ctx, stopped); err != nil {
		return err
	}
	defer r.keepBuffering(ctx)()
	_ = run.close() // it fails for the cause that has been logged
	started, err := r.nextExecutor(ctx, run, cause)
	if err != nil {
		return fmt.Errorf("%w; and no other executor starts: %w", cause, err)
	}
	next := newExecutorRun(started)
	r.current.Store(next)
	defer close(run.replaced)
	return r.resume(ctx, next, run.ingress.Uncounted)
}

// keepBuffering stands in for the ingress at the source, so that only the queue's own bounds drop a message.
func (r *Runner) keepBuffering(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var buffering sync.WaitGroup
	buffering.Go(func() {
		for ctx.Err() == nil {
			r.source.Buffer(ctx, nil)
		}
	})
	return func() { cancel(); buffering.Wait() }
}
