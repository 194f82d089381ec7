package gpu

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
)

// maxQueued is how many jobs may wait before a caller has to.
const maxQueued = 1024

// queue runs jobs one at a time, in order, on one goroutine. That goroutine alone talks to the executor.
type queue struct {
	jobs     chan *job
	epoch    atomic.Pointer[epoch]
	lifetime context.Context
	end      context.CancelCauseFunc
	ended    chan struct{} // closed when no job runs or ever will

	unreported error // the first failure of a job that nobody waited for; only jobs use it
}

// epoch groups the jobs between two resets that have Cancel set, so that such a reset can drop them all.
type epoch struct {
	ctx  context.Context // its end stops the job that is running, and with it the executor
	stop context.CancelCauseFunc
	over atomic.Bool // its jobs that have not started never will

	canceled    atomic.Int64 // how many those were
	interrupted atomic.Bool
}

type job struct {
	ctx   context.Context // the caller's; its end spares the executor
	epoch *epoch
	work  func(*job) error
	done  chan error // nil if nobody waits

	// callerMemory is held while the job may touch its caller's memory. A caller whose ctx has ended takes it before
	// leaving.
	callerMemory sync.Mutex
}

func newQueue() *queue {
	q := &queue{jobs: make(chan *job, maxQueued), ended: make(chan struct{})}
	q.lifetime, q.end = context.WithCancelCause(context.Background())
	q.nextEpoch()
	go q.serve()
	return q
}

// nextEpoch starts an epoch and returns the previous one, whose waiting jobs are thereby dropped. The caller must stop it in
// the end.
func (q *queue) nextEpoch() *epoch {
	next := &epoch{}
	next.ctx, next.stop = context.WithCancelCause(q.lifetime)
	last := q.epoch.Swap(next)
	if last != nil {
		last.over.Store(true)
		// The earlier reset may have a longer timeout than the next one, which waits behind it.
		release := context.AfterFunc(next.ctx, func() { last.stop(context.Cause(next.ctx)) })
		context.AfterFunc(last.ctx, func() { release() })
	}
	return last
}

func (q *queue) serve() {
	defer close(q.ended)
	for q.lifetime.Err() == nil {
		select {
		case j := <-q.jobs:
			q.run(j)
		case <-q.lifetime.Done():
		}
	}
}

func (q *queue) run(j *job) {
	j.callerMemory.Lock()
	defer j.callerMemory.Unlock()
	err := j.ctx.Err()
	if err == nil && j.epoch.over.Load() {
		err = ErrCanceled
		j.epoch.canceled.Add(1)
	} else if err == nil {
		if err = j.work(j); errors.Is(err, ErrCanceled) && errors.Is(err, ErrLost) {
			j.epoch.interrupted.Store(true)
		}
	}
	if j.done != nil {
		j.done <- err
	} else {
		q.unreported = cmp.Or(q.unreported, err)
	}
}

// withoutCallerMemory runs a wait during which the caller may leave. After it, the job must not touch the caller's memory if
// j.ctx has ended.
func (j *job) withoutCallerMemory(wait func()) {
	j.callerMemory.Unlock()
	defer j.callerMemory.Lock()
	wait()
}

func (q *queue) add(ctx context.Context, j *job) error {
	if err := cmp.Or(context.Cause(q.lifetime), ctx.Err()); err != nil {
		return err
	}
	select {
	case q.jobs <- j:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-q.ended:
		return context.Cause(q.lifetime)
	}
}

// enqueue returns once work is queued.
func (q *queue) enqueue(ctx context.Context, work func(*job) error) error {
	return q.add(ctx, &job{ctx: context.Background(), epoch: q.epoch.Load(), work: work})
}

// do returns once work is done, or will no longer touch what the caller gave it.
func (q *queue) do(ctx context.Context, work func(*job) error) error {
	return q.await(&job{ctx: ctx, epoch: q.epoch.Load(), work: work})
}

// doDespiteResets is do for work that no reset drops or stops.
func (q *queue) doDespiteResets(ctx context.Context, work func(*job) error) error {
	return q.await(&job{ctx: ctx, epoch: &epoch{ctx: q.lifetime}, work: work})
}

func (q *queue) await(j *job) error {
	j.done = make(chan error, 1)
	err := q.add(j.ctx, j)
	if err != nil {
		return err
	}
	select {
	case err := <-j.done:
		return err
	case <-j.ctx.Done():
		err = j.ctx.Err()
	case <-q.ended:
		err = context.Cause(q.lifetime)
	}
	j.callerMemory.Lock()
	defer j.callerMemory.Unlock()
	select {
	case err = <-j.done:
	default:
	}
	return err
}

// takeUnreported returns and clears the first failure that nobody waited for. Only a job may call it.
func (q *queue) takeUnreported() (err error) {
	err, q.unreported = q.unreported, nil
	return err
}
