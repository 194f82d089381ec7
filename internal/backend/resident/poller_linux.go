package resident

import (
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

const (
	// eagerFor covers a light round trip many times over. After it, a nap adds little to the wait.
	eagerFor = time.Millisecond
	nap      = 50 * time.Microsecond
)

// poller is the engine of kernels that cannot wake the outlet, as on a GPU.
// The outlet polls while an origin is in flight, and sleeps otherwise.
type poller struct {
	*link
	fed chan struct{}
}

func newPoller(k *link) *poller { return &poller{link: k, fed: make(chan struct{}, 1)} }

func (p *poller) Fed() {
	p.wake(shm.WantsInput)
	select {
	case p.fed <- struct{}{}:
	default:
	}
}

func (p *poller) Drained() {}

func (p *poller) Await(outlet executor.Watch) error {
	for began := time.Now(); !outlet.Ready(); {
		if err := p.ended(); err != nil {
			return err
		}
		switch {
		case !outlet.InFlight():
			select {
			case <-p.fed:
			case <-p.stopped:
			case <-p.exited:
			}
			began = time.Now()
		default:
			pause(began)
		}
	}
	return nil
}
