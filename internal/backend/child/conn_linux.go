package child

import (
	"context"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// HangTimeout is how long kernels that were told to stop may show no progress before their process is killed.
const HangTimeout = time.Second

// Kernels are one instance's kernels, which have been started in a child.
type Kernels struct {
	Layout *executor.Layout
	Shared shm.Memory
	Image  shm.Memory // nil unless the kernels use the worker's own copy

	Exited  <-chan struct{} // closed once the child has ended
	Ended   func() error    // returns how the child ended, or nil if it has not
	Wake    func()          // wakes an executor that sleeps
	OnStop  func()          // called when the instance is first stopped
	Release func() error    // called when the instance is first closed

	// Allocate returns memory that a state table or a lookup grows into, which lasts until Release. A refusal matches
	// [executor.ErrNoMemory]. If it is nil, the kernel maps the memory itself.
	Allocate func(ctx context.Context, bytes int) (shm.Address, error)

	Data Data                                                 // what the kernels run first
	Load func(context.Context, *executor.Graph) (Data, error) // for a swap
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
	tables   []tableMemory    // by kernel
	lookups  [][]lookupMemory // by kernel
	inUse    []Data           // what the kernels may read; the commands' lock guards it
	answered []uint64         // each kernel's requests for memory; only the outlet's goroutine uses it

	stopped    chan struct{}
	stop       func()
	goroutines sync.WaitGroup // they end once stopped is closed
}

func newConn(k Kernels) *conn {
	k.Release = sync.OnceValue(k.Release)
	c := &conn{
		Kernels: k, control: k.Shared.Control(),
		transfer: k.Shared[k.Layout.Transfer.Offset():][:k.Layout.TransferBytes], stopped: make(chan struct{}),
		answered: make([]uint64, len(k.Layout.Plans)), inUse: []Data{k.Data},
	}
	for i := range k.Layout.Plans {
		c.tables = append(c.tables, newTableMemory(&k.Layout.Plans[i]))
		c.lookups = append(c.lookups, newLookupMemory(k.Layout.PlacedLookups[i]))
	}
	c.stop = sync.OnceFunc(func() {
		c.dumpIfBehind()
		close(c.stopped)
		atomic.OrUint64(&c.control.Doorbell, shm.DoorbellStop)
		k.OnStop()
	})
	c.setOpen(true)
	return c
}

// instance gives an engine that embeds c an inlet and an outlet. It closes the engine if it fails.
func (c *conn) instance(ctx context.Context, engine executor.Engine) (*executor.Instance, error) {
	instance := executor.NewInstance(c.Layout, c.Shared, engine)
	err := c.applyFirstData(ctx)
	if err == nil {
		err = c.followClock(ctx)
	}
	if err != nil {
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
	c.setOpen(false)
	defer c.releaseData()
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

// blockingEngine is the engine of an executor that sleeps when idle and can wake the outlet.
// While both sides are busy, neither makes a system call. See [shm.Control] for the handshake.
type blockingEngine struct {
	*conn
	eventFD *os.File // with which the child wakes the outlet
	count   [8]byte
}

// BlockingInstance returns an instance whose outlet sleeps until the child writes to an eventfd.
func (kernels Kernels) BlockingInstance(ctx context.Context, eventFD *os.File) (*executor.Instance, error) {
	c := newConn(kernels)
	go func() {
		select {
		case <-c.stopped:
		case <-c.Exited:
		}
		_ = eventFD.SetReadDeadline(time.Now()) // it fails only once the instance is closed
	}()
	return c.instance(ctx, &blockingEngine{conn: c, eventFD: eventFD})
}

func (b *blockingEngine) NotifyInput() { b.wakeFor(shm.WantsInput) }
func (b *blockingEngine) NotifyRoom()  { b.wakeFor(shm.WantsRoom) }

func (b *blockingEngine) Await(outlet executor.OutletStatus) error {
	defer atomic.StoreUint32(&b.control.OutletAsleep, 0)
	for {
		atomic.StoreUint32(&b.control.OutletAsleep, 1)
		if outlet.Ready() {
			return nil
		}
		if err := b.grantMemory(); err != nil {
			return err
		}
		_, err := b.eventFD.Read(b.count[:])
		switch {
		case outlet.Ready():
			return nil
		case err == nil:
		case b.err() != nil:
			return b.err()
		default:
			return err
		}
	}
}

const (
	// spinFor covers a light round trip many times over. After it, a sleep adds little to the wait.
	spinFor      = time.Millisecond
	pollInterval = 50 * time.Microsecond
	// yieldInterval spaces the yields of an outlet that spins. Each may wake another thread, which takes half as long as a round trip.
	yieldInterval = 20 * time.Microsecond
)

// pollingEngine is the engine of kernels that cannot wake the outlet, as on a GPU.
// The outlet polls while an origin is in flight, and sleeps otherwise.
type pollingEngine struct {
	*conn
	inputReady chan struct{}
}

// PollingInstance returns an instance whose outlet polls for results.
func (kernels Kernels) PollingInstance(ctx context.Context) (*executor.Instance, error) {
	c := newConn(kernels)
	return c.instance(ctx, &pollingEngine{conn: c, inputReady: make(chan struct{}, 1)})
}

func (p *pollingEngine) NotifyInput() {
	p.wakeFor(shm.WantsInput)
	select {
	case p.inputReady <- struct{}{}:
	default:
	}
}

func (p *pollingEngine) NotifyRoom() {}

func (p *pollingEngine) Await(outlet executor.OutletStatus) error {
	for began := time.Now(); !outlet.Ready(); {
		if err := p.err(); err != nil {
			return err
		}
		if outlet.InFlight() {
			if err := p.grantMemory(); err != nil {
				return err
			}
			pause(began)
			for turn := time.Now(); turn.Sub(began) < spinFor && time.Since(turn) < yieldInterval; {
				if outlet.Ready() {
					return nil
				}
			}
			continue
		}
		select {
		case <-p.inputReady:
		case <-p.stopped:
		case <-p.Exited:
		}
		began = time.Now()
	}
	return nil
}

// pause is one step of a polling wait that started at began: it yields at first, and later sleeps.
func pause(began time.Time) {
	if time.Since(began) < spinFor {
		runtime.Gosched() // the connection's flusher may be queued behind this goroutine
	} else {
		// time.Sleep would take a millisecond. Being interrupted only shortens the sleep.
		_ = unix.Nanosleep(&unix.Timespec{Nsec: int64(pollInterval)}, nil)
	}
}
