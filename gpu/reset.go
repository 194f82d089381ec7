package gpu

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// ResetLevel says how much a reset gives up. Each level does all that the one before does. None resets the card itself.
type ResetLevel int

// The levels of reset.
const (
	SoftReset    ResetLevel = iota // drains the queue
	ContextReset                   // also drops loaded code, and so its __device__ variables
	HardReset                      // also frees all memory, after which old buffers give ErrFreed
	FullReset                      // also replaces the executor's process
)

func (l ResetLevel) String() string {
	if l < SoftReset || l > FullReset {
		return fmt.Sprint("level ", int(l))
	}
	return [...]string{"soft", "context", "hard", "full"}[l]
}

// ResetOptions say how to reset.
type ResetOptions struct {
	Level ResetLevel
	// Cancel drops the work that waits, which fails with ErrCanceled. A running function is given until the timeout,
	// or at FullReset no time, and is then stopped by ending the executor.
	Cancel bool
	// Timeout bounds the wait for earlier work; default 10 s. Without Cancel, the reset then fails with ErrTimeout and changes nothing.
	Timeout time.Duration
}

// ResetResult says what a reset did, and what was lost.
type ResetResult struct {
	// Level is what was asked for, or FullReset if the executor was lost or had to be ended.
	Level       ResetLevel
	Canceled    int   // calls that never started
	Interrupted bool  // a running call was stopped
	Failure     error // the first of a Launch that no Synchronize had reported
	Functions   int   // whose code was dropped; each is loaded again by its next run
	Buffers     int   // that were freed
	Bytes       int64 // in those
	Elapsed     time.Duration
}

// Reset brings the accelerator to a known state. It is the way back from [ErrLost], at any level.
// If no new executor can be started, the result still says what was lost, and Reset can be tried again.
func (a *Accelerator) Reset(ctx context.Context, options ResetOptions) (ResetResult, error) {
	if options.Level < SoftReset || options.Level > FullReset || options.Timeout < 0 {
		return ResetResult{}, fmt.Errorf("a reset cannot be %v with a timeout of %v", options.Level, options.Timeout)
	}
	if err := ctx.Err(); err != nil {
		return ResetResult{}, err
	}
	began, timeout := time.Now(), cmp.Or(options.Timeout, 10*time.Second)
	waiting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	expire, canceled := giveUp, &epoch{}
	if options.Cancel {
		canceled = a.queue.nextEpoch()
		if expire = func() { canceled.stop(ErrCanceled) }; options.Level == FullReset {
			timeout = 0
		}
	}
	timer := time.AfterFunc(timeout, expire)
	result, started := ResetResult{Level: options.Level}, false
	err := a.queue.doDespiteResets(waiting, func(j *job) error {
		if timer.Stop() && options.Cancel {
			expire() // its jobs are over, so this only frees the epoch's context
		}
		started = true
		result.Canceled, result.Interrupted = int(canceled.canceled.Load()), canceled.interrupted.Load()
		return a.reset(ctx, j, &result)
	})
	if !started {
		if ctx.Err() == nil && waiting.Err() != nil {
			err = fmt.Errorf("the reset %w after %v behind earlier work, and changed nothing: set Cancel to stop that work", ErrTimeout, timeout)
		}
		return ResetResult{}, a.wrap(err)
	}
	result.Elapsed = time.Since(began)
	return result, a.wrap(err)
}

func (a *Accelerator) reset(ctx context.Context, j *job, result *ResetResult) error {
	result.Failure = a.wrap(a.queue.takeUnreported())
	a.resets.Add(1)
	functions, usage := len(a.loaded), a.memory.Usage()
	if result.Level == FullReset || a.clear(j, result.Level) != nil {
		result.Level = FullReset
	}
	if result.Level >= ContextReset {
		result.Functions = functions
		clear(a.loaded)
	}
	if result.Level >= HardReset {
		result.Buffers, result.Bytes = usage.Buffers, usage.Bytes
		a.memory.markFreed(fmt.Errorf("%w by a %v reset", ErrFreed, result.Level))
	}
	if result.Level < FullReset {
		return nil
	}
	if err := context.Cause(a.queue.lifetime); err != nil {
		return err
	}
	old := a.session.Load()
	old.Close()
	if err := a.start(ctx); err != nil {
		err = lost(fmt.Errorf("starting a new executor: %w", err))
		old.lost.Store(&err)
		return err
	}
	return nil
}

// clear does what a level asks of an executor that is to stay. If it fails, the executor must go.
func (a *Accelerator) clear(j *job, level ResetLevel) error {
	err := a.unusable()
	if level >= ContextReset {
		for f := range a.loaded {
			err = cmp.Or(err, f.unload(j))
		}
	}
	if level >= HardReset {
		err = cmp.Or(err, a.memory.freeAll(j))
	}
	return cmp.Or(err, a.unusable())
}
