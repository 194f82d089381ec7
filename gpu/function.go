package gpu

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ringbus/ringbus/internal/backend/accel"
)

// Function is a compiled definition on one accelerator. If a reset drops its code, its next run
// loads that again, and its __device__ variables start anew.
type Function struct {
	owner       *Accelerator
	name        string
	source      accel.Source
	module      accel.Module
	compilation Compilation
	parameters  []accel.Parameter
	maxThreads  int // in a block

	mu       sync.Mutex
	variants map[Optimization]*Function // for executions that ask for another level
	closing  bool

	closed bool // only jobs use it
}

var errFunctionClosed = fmt.Errorf("the function is %w", ErrClosed)

// Name returns the definition's name.
func (f *Function) Name() string { return f.name }

// Compilation says how the function was compiled.
func (f *Function) Compilation() Compilation { return f.compilation }

// Run runs the function once, after all earlier work, and waits for it.
func (f *Function) Run(ctx context.Context, e Execution) (Result, error) {
	r, err := f.plan(ctx, e)
	if err != nil {
		return Result{}, err
	}
	if err := f.owner.queue.do(ctx, r.perform); err != nil {
		return Result{}, f.owner.wrap(err)
	}
	return r.result, nil
}

// Launch checks an execution and queues it, waiting only if 1,024 calls wait already. [Accelerator.Synchronize]
// reports its failure. Until that returns, leave alone the slices that it was given.
func (f *Function) Launch(ctx context.Context, e Execution) error {
	r, err := f.plan(ctx, e)
	if err != nil {
		return err
	}
	return f.owner.wrap(f.owner.queue.enqueue(ctx, r.perform))
}

// Close unloads the function, once earlier work is done.
func (f *Function) Close() (err error) {
	f.mu.Lock()
	variants := f.variants
	f.variants, f.closing = nil, true
	f.mu.Unlock()
	for _, variant := range variants {
		err = errors.Join(err, variant.Close())
	}
	return errors.Join(err, f.owner.release(func(j *job) error {
		f.closed = true
		return f.unload(j)
	}))
}

// at returns the function as compiled at a level.
func (f *Function) at(ctx context.Context, level Optimization) (*Function, error) {
	f.mu.Lock()
	variant, closing := f.variants[level], f.closing
	f.mu.Unlock()
	switch {
	case closing:
		return nil, f.wrap(errFunctionClosed)
	case level == 0 || level == f.compilation.Optimization:
		return f, nil
	case variant != nil:
		return variant, nil
	}
	source := f.source
	source.Level = int(level - O0)
	variant, err := f.owner.compile(ctx, f.name, source)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	first := !f.closing && f.variants[level] == nil
	if first {
		f.variants[level] = variant
	}
	f.mu.Unlock()
	if !first {
		_ = variant.Close() // it never ran: another caller was first, or the function was closed meanwhile
	}
	return f.at(ctx, level)
}

func (f *Function) wrap(err error) error {
	return f.owner.wrap(fmt.Errorf("function %s: %w", f.name, err))
}

// Only jobs of the accelerator's queue may call the rest of this file.

// describe loads a new function, to learn what it takes.
func (f *Function) describe(j *job) error {
	reply, err := f.load(j)
	if err == nil {
		f.maxThreads, f.parameters = int(reply.B), accel.ParseSignature(reply.Payload, f.source)
	}
	return err
}

func (f *Function) load(j *job) (accel.Message, error) {
	reply, err := f.owner.request(j, accel.Load, accel.Message{Payload: slices.Concat([]byte(f.module.Symbol+"\x00"), f.module.Image)})
	if err == nil {
		f.owner.loaded[f] = reply.A
	}
	return reply, err
}

// handle returns the executor's name for the function.
func (f *Function) handle(j *job) (uint64, error) {
	if f.closed {
		return 0, errFunctionClosed
	}
	if handle, loaded := f.owner.loaded[f]; loaded {
		return handle, nil
	}
	reply, err := f.load(j)
	return reply.A, err
}

func (f *Function) unload(j *job) error {
	handle, loaded := f.owner.loaded[f]
	delete(f.owner.loaded, f)
	if !loaded || !f.owner.Available() {
		return nil
	}
	_, err := f.owner.request(j, accel.Unload, accel.Message{A: handle})
	return err
}
