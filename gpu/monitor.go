package gpu

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/ringbus/ringbus/internal/backend/accel"
)

const (
	// A driver that has been idle takes seconds to start. One that is wedged never answers.
	sensorTimeout = time.Minute
	// sensorRetry keeps a frequent caller from starting a failing process each time.
	sensorRetry = 10 * time.Second
)

// Monitor reads a device's sensors. It opens no context there, so it can watch a GPU that a pipeline
// is using, and it answers while a function hangs. It is safe for concurrent use.
type Monitor struct {
	address  address
	lifetime context.Context
	end      context.CancelCauseFunc
	flight   singleflight.Group

	mu       sync.Mutex // held during a reading
	host     hostSensors
	child    *accel.Executor // an idle worker-cuda, from the first reading on
	failure  error           // of the last start
	failedAt time.Time
}

// NewMonitor returns a monitor for a device, such as cpu or cuda:0. It fails only if the name is malformed.
func NewMonitor(device string) (*Monitor, error) {
	at, err := parseAddress(device)
	if err != nil {
		return nil, err
	}
	return newMonitor(at), nil
}

func newMonitor(at address) *Monitor {
	m := &Monitor{address: at}
	m.lifetime, m.end = context.WithCancelCause(context.Background())
	return m
}

// Health reads the sensors and judges them. If they cannot be read before ctx ends, the status is Unknown.
func (m *Monitor) Health(ctx context.Context) Health {
	r, err := m.readings(ctx)
	return assess(m.address.String(), r, err)
}

// readings lets a reading outlast its caller. Otherwise a caller with a short deadline would never see the child start.
func (m *Monitor) readings(ctx context.Context) (Readings, error) {
	select {
	case result := <-m.flight.DoChan("", func() (any, error) { return m.read() }):
		r, _ := result.Val.(Readings)
		return r, result.Err
	case <-ctx.Done():
		return Readings{}, ctx.Err()
	}
}

func (m *Monitor) read() (Readings, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ctx, cancel := context.WithTimeoutCause(m.lifetime, sensorTimeout, accel.ErrNoAnswer)
	defer cancel()
	switch {
	case ctx.Err() != nil:
		return Readings{}, context.Cause(ctx)
	case m.address.kind == CPU:
		return m.host.read(), nil
	case m.child != nil && m.child.Ended() != nil:
		m.closeChild()
	}
	if m.child == nil && time.Since(m.failedAt) > sensorRetry {
		if m.child, m.failure = accel.StartCUDA(ctx, m.address.ordinal); m.failure != nil {
			m.failedAt = time.Now()
		}
	}
	if m.child == nil {
		return Readings{}, m.failure
	}
	return accel.Ask[Readings](ctx, m.child, accel.ReadSensors, nil)
}

func (m *Monitor) closeChild() {
	if m.child != nil {
		m.child.Close()
		m.child = nil
	}
}

// Close ends the monitor's process, if it has one. The error is always nil.
func (m *Monitor) Close() error {
	m.end(errors.New("the monitor is closed"))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closeChild()
	return nil
}
