package child

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// HangTimeout is how long kernels that were told to stop may show no progress before their process is killed.
const HangTimeout = time.Second

// Kernels are one instance's kernels, which have been started in a child.
type Kernels struct {
	Layout *executor.Layout
	Shared shm.Memory

	Exited  <-chan struct{} // closed once the child has ended
	Ended   func() error    // returns how the child ended, or nil if it has not
	Wake    func()          // wakes an executor that sleeps
	OnStop  func()          // called when the instance is first stopped
	Release func() error    // called when the instance is first closed
}

var _ executor.Inspector = (*conn)(nil)

// conn is the worker's side of one instance's shared memory. It is the part of an [executor.Engine]
// that does not depend on how the outlet waits for results.
type conn struct {
	Kernels
	control  *shm.Control
	transfer []byte // at Layout.Transfer

	commands commands
	clock    clock

	stopped    chan struct{}
	stop       func()
	goroutines sync.WaitGroup // they end once stopped is closed
}

func newConn(k Kernels) *conn {
	k.Release = sync.OnceValue(k.Release)
	c := &conn{
		Kernels: k, control: k.Shared.Control(),
		transfer: k.Shared[k.Layout.Transfer.Offset():][:k.Layout.TransferBytes], stopped: make(chan struct{}),
	}
	c.stop = sync.OnceFunc(func() {
		c.dumpIfBehind()
		close(c.stopped)
		atomic.OrUint64(&c.control.Doorbell, shm.DoorbellStop)
		k.OnStop()
	})
	c.trackForDump()
	return c
}

// instance gives an engine that embeds c an inlet and an outlet. It closes the engine if it fails.
func (c *conn) instance(ctx context.Context, engine executor.Engine) (*executor.Instance, error) {
	instance := executor.NewInstance(c.Layout, c.Shared, engine)
	if err := c.followClock(ctx); err != nil {
		_ = instance.Close() // err is the cause
		return nil, err
	}
	return instance, nil
}

// wakeFor wakes the executor if it sleeps waiting for what is offered. See [shm.Control] for the handshake.
func (c *conn) wakeFor(offered uint32) {
	if word := &c.control.ExecutorAsleep; atomic.LoadUint32(word)&offered != 0 && atomic.SwapUint32(word, 0) != 0 {
		c.Wake()
	}
}

// RequestProgress does nothing, since a child's kernels report without being asked.
func (*conn) RequestProgress() {}

func (c *conn) Stop() { c.stop() }

// Close gives up the instance's memory, and reports a child that ended badly.
func (c *conn) Close() error {
	c.goroutines.Wait()
	c.untrackForDump()
	return c.Release()
}

// err returns why the kernels no longer run, or nil.
func (c *conn) err() error {
	select {
	case <-c.stopped:
		return executor.ErrStopped
	default:
		return c.Ended()
	}
}
