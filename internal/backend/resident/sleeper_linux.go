package resident

import (
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// sleeper is the engine of an executor that sleeps when idle and can wake the outlet.
// While both sides are busy, neither makes a system call. See [shm.Control] for the handshake.
type sleeper struct {
	*link
	bell *os.File // an eventfd, with which the child wakes the outlet
	rung [8]byte
}

func newSleeper(k *link, bell *os.File) *sleeper {
	go func() {
		select {
		case <-k.stopped:
		case <-k.exited:
		}
		_ = bell.SetReadDeadline(time.Now()) // it fails only once the link is closed
	}()
	return &sleeper{link: k, bell: bell}
}

func (s *sleeper) Fed()     { s.wake(shm.WantsInput) }
func (s *sleeper) Drained() { s.wake(shm.WantsRoom) }

func wakeFutex(word *uint32) {
	const futexWake = 1
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, 1) // it neither blocks nor fails
}

func (s *sleeper) Await(outlet executor.Watch) error {
	defer atomic.StoreUint32(&s.control.OutletAsleep, 0)
	for {
		atomic.StoreUint32(&s.control.OutletAsleep, 1)
		if outlet.Ready() {
			return nil
		}
		_, err := s.bell.Read(s.rung[:])
		switch {
		case outlet.Ready():
			return nil
		case err == nil:
		case s.ended() != nil:
			return s.ended()
		default:
			return err
		}
	}
}
