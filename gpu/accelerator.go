package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/backend/accel"
)

// Errors that [errors.Is] finds.
var (
	// ErrUnavailable is for a device that is absent, or lacks a driver or a compiler.
	ErrUnavailable = errors.New("not available")
	// ErrLost is for every call from the executor's end until a reset.
	ErrLost = errors.New("the executor is lost until the accelerator is reset")
	// ErrTimeout is for a function that ran too long, or a reset that waited too long.
	ErrTimeout = errors.New("timed out")
	// ErrCanceled is for work that a reset dropped or stopped.
	ErrCanceled = errors.New("cancelled by a reset")
	// ErrFreed is for a buffer that was freed, by its owner or by a reset.
	ErrFreed = errors.New("the buffer was freed")
	// ErrOutOfMemory is for an allocation that the device or the accelerator's limit refuses.
	ErrOutOfMemory = accel.ErrOutOfMemory
	// ErrClosed is for an accelerator, function or kernel that was closed.
	ErrClosed = errors.New("closed")
)

// requestTimeout bounds every request but running a function. It is for a wedged driver.
const requestTimeout = 2 * time.Minute

// Options are an accelerator's settings.
type Options struct {
	Name        string // for errors and executions; default the device's
	Cache       *Cache // default DefaultCache
	MemoryLimit int64  // the most bytes in buffers; default the device's memory
}

// Accelerator runs functions on one device, in a child process of its own.
//
// A call whose context ends returns that context's error and leaves the accelerator usable.
// A function that has started then runs on, to its end or its timeout.
type Accelerator struct {
	name    string
	device  Device
	backend accel.Device
	cache   *Cache
	memory  *Memory
	monitor *Monitor
	history history
	resets  atomic.Int64
	queue   *queue
	close   func()

	session atomic.Pointer[session] // only jobs replace it
	loaded  map[*Function]uint64    // the executor's name for each; only jobs use it
}

// session is one executor process. A full reset replaces it.
type session struct {
	*accel.Executor
	handle Handle
	lost   atomic.Pointer[error]
}

// Handle identifies an accelerator's context, as a debugger or nvidia-smi shows it. A full reset makes a new one.
type Handle struct {
	Process int    // the id of the executor's process
	Context uint64 // the address of the CUcontext in that process; zero on the CPU
}

// Open starts an accelerator on a device: cpu, cuda:0 for the first GPU, or auto for the first GPU that is
// available and else the CPU. Any number may be open on one device. The context bounds only the opening.
func Open(ctx context.Context, device string, options Options) (*Accelerator, error) {
	if options.MemoryLimit < 0 {
		return nil, fmt.Errorf("the memory limit is %d bytes, and cannot be negative", options.MemoryLimit)
	}
	at, backend, err := choose(ctx, device)
	if err == nil && options.Cache == nil {
		options.Cache, err = DefaultCache()
	}
	if err != nil {
		return nil, err
	}
	a := &Accelerator{
		name: cmp.Or(options.Name, at.String()), device: describe(at, backend), backend: backend,
		cache: options.Cache, loaded: map[*Function]uint64{},
	}
	if err := a.start(ctx); err != nil {
		return nil, a.wrap(err)
	}
	a.memory = &Memory{owner: a, live: map[*allocation]bool{}, usage: MemoryUsage{LimitBytes: cmp.Or(options.MemoryLimit, backend.MemoryBytes)}}
	a.monitor, a.queue = newMonitor(at), newQueue()
	a.close = sync.OnceFunc(func() {
		a.queue.end(fmt.Errorf("the accelerator is %w", ErrClosed))
		<-a.queue.ended
		a.session.Load().Close()
		a.memory.markFreed(ErrClosed)
		_ = a.monitor.Close() // it cannot fail
	})
	return a, nil
}

func (a *Accelerator) start(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, requestTimeout, accel.ErrNoAnswer)
	defer cancel()
	e, err := a.backend.Start(ctx, a.cache.store)
	if err != nil {
		return err
	}
	reply, err := e.Call(ctx, accel.Open, accel.Message{})
	if err != nil {
		e.Close()
		return err
	}
	a.session.Store(&session{Executor: e, handle: Handle{e.ID(), reply.A}})
	return nil
}

// Name returns the name that the options gave, or else the device's.
func (a *Accelerator) Name() string { return a.name }

// Type returns the kind of device.
func (a *Accelerator) Type() Type { return a.device.Type }

// Device describes the device. It is available unless the accelerator is closed or its executor is lost.
func (a *Accelerator) Device() Device {
	d := a.device
	if err := a.unusable(); err != nil {
		d.Available, d.Reason = false, err.Error()
	}
	return d
}

// Available reports whether the accelerator can take work. [Accelerator.Device] gives the reason if not.
func (a *Accelerator) Available() bool { return a.unusable() == nil }

// Context returns the handle of the accelerator's context.
func (a *Accelerator) Context() Handle { return a.session.Load().handle }

// Memory returns the manager of the accelerator's buffers.
func (a *Accelerator) Memory() *Memory { return a.memory }

// Synchronize waits for all the work that was asked for before it.
// It returns the first failure of a [Function.Launch] since the last Synchronize or Reset.
func (a *Accelerator) Synchronize(ctx context.Context) error {
	return a.wrap(a.queue.do(ctx, func(*job) error { return cmp.Or(a.queue.takeUnreported(), a.unusable()) }))
}

// Close ends the executor, which frees all its memory. Work that waits or runs fails with [ErrClosed],
// so Synchronize first if it matters. The error is always nil.
func (a *Accelerator) Close() error {
	a.close()
	return nil
}

func (a *Accelerator) unusable() error {
	if err := context.Cause(a.queue.lifetime); err != nil {
		return err
	}
	s := a.session.Load()
	if err := s.lost.Load(); err != nil {
		return *err
	}
	if exitErr := s.Ended(); exitErr != nil {
		return lost(exitErr)
	}
	return nil
}

func lost(cause error) error { return fmt.Errorf("%w; %w", cause, ErrLost) }

// request is call with the usual timeout.
func (a *Accelerator) request(j *job, op accel.Op, m accel.Message) (accel.Message, error) {
	ctx, cancel := context.WithTimeoutCause(j.epoch.ctx, requestTimeout, accel.ErrNoAnswer)
	defer cancel()
	return a.call(ctx, op, m)
}

// call sends a request to the executor, which the end of ctx kills. Only a job may call it.
func (a *Accelerator) call(ctx context.Context, op accel.Op, m accel.Message) (accel.Message, error) {
	if err := a.unusable(); err != nil {
		return accel.Message{}, err
	}
	s := a.session.Load()
	reply, err := s.Call(ctx, op, m)
	if err == nil || s.Ended() == nil || errors.Is(err, ErrClosed) {
		return reply, err
	}
	// Later calls are told why, but did not themselves time out.
	s.lost.Store(new(lost(errors.New("earlier, " + err.Error()))))
	return reply, lost(err)
}

// wrap prefixes an error with the accelerator's name.
func (a *Accelerator) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("accelerator %s: %w", a.name, err)
}
