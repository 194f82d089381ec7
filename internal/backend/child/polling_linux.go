package child

import (
	"context"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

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

func (p *pollingEngine) Fed() {
	p.wakeFor(shm.WantsInput)
	select {
	case p.inputReady <- struct{}{}:
	default:
	}
}

func (p *pollingEngine) Drained() {}

func (p *pollingEngine) Await(outlet executor.Watch) error {
	for began := time.Now(); !outlet.Ready(); {
		if err := p.err(); err != nil {
			return err
		}
		switch {
		case !outlet.InFlight():
			select {
			case <-p.inputReady:
			case <-p.stopped:
			case <-p.Exited:
			}
			began = time.Now()
		default:
			pause(began)
		}
	}
	return nil
}
