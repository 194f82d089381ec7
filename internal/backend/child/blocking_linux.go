package child

import (
	"context"
	"os"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// blockingEngine is the engine of an executor that sleeps when idle and can wake the outlet.
// While both sides are busy, neither makes a system call. See [shm.Control] for the handshake.
type blockingEngine struct {
	*conn
	eventFD *os.File // an eventfd, with which the child wakes the outlet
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

func (s *blockingEngine) Fed()     { s.wakeFor(shm.WantsInput) }
func (s *blockingEngine) Drained() { s.wakeFor(shm.WantsRoom) }

func (s *blockingEngine) Await(outlet executor.Watch) error {
	defer atomic.StoreUint32(&s.control.OutletAsleep, 0)
	for {
		atomic.StoreUint32(&s.control.OutletAsleep, 1)
		if outlet.Ready() {
			return nil
		}
		_, err := s.eventFD.Read(s.count[:])
		switch {
		case outlet.Ready():
			return nil
		case err == nil:
		case s.err() != nil:
			return s.err()
		default:
			return err
		}
	}
}
