package child

import (
	"context"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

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
			pause(began)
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
