package resident

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// hungAfter is how long an executor that was stopped may show no progress before it is killed.
const hungAfter = time.Second

var _ executor.Inspector = (*link)(nil)

// link ties a partition to the child that runs its kernels. The engines build on it.
type link struct {
	host
	layout  *executor.Layout
	shared  shm.Memory
	control *shm.Control
	hatch   []byte

	errands errands
	clock   clock

	stopped chan struct{}
	stop    func()
	users   sync.WaitGroup // the link's own goroutines, which end once it is stopped
}

// host is what a link needs of the place where its kernels run.
type host struct {
	exited  <-chan struct{}
	death   func() error // how the child ended, or nil if it has not
	rouse   func()       // wakes an executor that sleeps
	dismiss func()       // called when the partition is first stopped
	release func() error // called when it is first closed
}

func newLink(l *executor.Layout, shared shm.Memory, h host) *link {
	h.release = sync.OnceValue(h.release)
	k := &link{
		host: h, layout: l, shared: shared, control: shared.Control(),
		hatch: shared[l.Hatch.Offset():][:l.HatchBytes], stopped: make(chan struct{}),
	}
	k.stop = sync.OnceFunc(func() {
		k.dumpIfBehind()
		close(k.stopped)
		atomic.OrUint64(&k.control.Calls, shm.CallStop)
		h.dismiss()
	})
	k.trackForDump()
	return k
}

// partition joins the link's engine to an inlet and an outlet, or closes it.
func (k *link) partition(ctx context.Context, engine executor.Engine) (*executor.Instance, error) {
	p := executor.NewPartition(k.layout, k.shared, engine)
	if err := k.followClock(ctx); err != nil {
		_ = p.Close() // the cause is in hand
		return nil, err
	}
	return p, nil
}

// wake rouses an executor that sleeps for want of what is offered. See [shm.Control] for the handshake.
func (k *link) wake(offered uint32) {
	if word := &k.control.ExecutorAsleep; atomic.LoadUint32(word)&offered != 0 && atomic.SwapUint32(word, 0) != 0 {
		k.rouse()
	}
}

// Watched does nothing, since the kernels report unasked.
func (*link) Watched() {}

// Stop asks the kernels to return.
func (k *link) Stop() { k.stop() }

// Close gives up the partition's memory, and reports a child that ended badly.
func (k *link) Close() error {
	k.users.Wait()
	k.untrack()
	return k.release()
}

// ended returns why the kernels no longer run, or nil.
func (k *link) ended() error {
	select {
	case <-k.stopped:
		return executor.ErrStopped
	default:
		return k.death()
	}
}
