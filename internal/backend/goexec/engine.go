// Package goexec is the go backend, and the specification that the others are tested against.
//
// It takes one input at a time through the whole graph, by calling compiled-in
// handlers. It does so on the outlet's goroutine, which saves a hand-over for each message.
package goexec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// Under a backlog the outlet has its turn after a batch of origins, or after several batches if they are quick. Results then
// leave soon, while still in the CPU's cache, and yet few outgoing messages are sent half full.
const (
	batchOrigins  = 256
	maxBatches    = 8
	batchesBudget = 500 * time.Microsecond // for all of them
)

// Backend runs compiled-in kernels in this process.
type Backend struct{}

func (Backend) Name() string { return "go" }

func (Backend) Start(_ context.Context, g *executor.Graph) (*executor.Instance, error) {
	for i := range g.Kernels {
		if k := &g.Kernels[i]; !k.Def.RunsInGo() {
			return nil, fmt.Errorf("kernel %s (%s) is not compiled into this program, so the go backend cannot run it; use the native backend", k.Name, k.Def.File.Path)
		}
	}
	l, err := executor.NewLayout(g)
	if err != nil {
		return nil, err
	}
	shared := shm.Allocate(l.Shared)
	l.Fill(shm.Shared, shared)
	e, err := newEngine(l, shared)
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	for i, r := range e.kernels {
		r.kernelData = r.newData(&g.Kernels[i])
	}
	return executor.NewInstance(l, shared, e), nil
}

var _ executor.Inspector = (*engine)(nil)

type engine struct {
	kernels         []*kernel
	ingress, egress []*queue
	origin          uint32 // the next to handle

	layout *executor.Layout
	shared shm.Memory
	queues []*queue // by ring

	untimed, gap    int  // origins until the next is timed, and between the last two
	timeEveryOrigin bool // a kernel takes timestamps

	progressWanted atomic.Bool // it ends a batch early, so that slow origins show as progress
	inputReady     chan struct{}
	stopped        chan struct{}
	stop           func()
	failure        error // why it stopped itself; set before stopped is closed

	users               atomic.Int32 // of the lookups: the engine until it is closed, and a call of Await
	closeOnce, freeOnce sync.Once
}

// queue is a ring with its tail. One between two kernels only ever holds one origin.
type queue struct {
	shm.Ring
	recordBytes int
	burst       uint32
	tail        uint32
	cursor      *atomic.Uint64 // the outlet's
}

// newEngine returns an engine that must be closed, even with an error.
func newEngine(l *executor.Layout, shared shm.Memory) (*engine, error) {
	e := &engine{origin: shm.Start, inputReady: make(chan struct{}, 1), stopped: make(chan struct{}), gap: 1, timeEveryOrigin: l.Flushed != 0}
	e.users.Store(1)
	e.stop = sync.OnceFunc(func() {
		close(e.stopped)
		e.RequestProgress()
	})
	queues := make([]*queue, len(l.Rings))
	e.layout, e.shared, e.queues = l, shared, queues
	for i, r := range l.Rings {
		q := &queue{recordBytes: r.RecordBytes, burst: uint32(r.Burst), tail: shm.Start}
		switch {
		case r.Ingress:
			q.Ring = shared.Ring(r.RingPlan)
			e.ingress = append(e.ingress, q)
		case r.Egress:
			q.Ring, q.cursor = shared.Ring(r.RingPlan), shared.Word(r.OutletCursor)
			e.egress = append(e.egress, q)
		default:
			slots := executor.CeilPowerOfTwo(r.Burst)
			q.Ring = shm.Allocate(slots*int(r.Stride) + 8).Ring(shm.RingPlan{Mask: uint32(slots - 1), Stride: r.Stride})
		}
		queues[i] = q
	}
	for i := range l.Graph.Kernels {
		r := newKernel(l, i, queues)
		e.kernels = append(e.kernels, r)
		if err := r.openLookups(l, i, queues, shared); err != nil {
			return e, err
		}
		r.openLogs(l, i, shared)
		r.meter = r.newMeter(l, i, shared)
		if r.keys != nil {
			r.keys.guardMemory(l.Graph, e.fail)
		}
	}
	return e, nil
}

func (e *engine) NotifyInput() {
	select {
	case e.inputReady <- struct{}{}:
	default:
	}
}

func (e *engine) NotifyRoom()      {}
func (e *engine) RequestProgress() { e.progressWanted.Store(true) }
func (e *engine) Clock() int64     { return executor.Nanoseconds() }
func (e *engine) Stop()            { e.stop() }

// Close frees the lookups, unless a handler that the worker has given up on may still read them. The last user then does.
func (e *engine) Close() error {
	e.stop()
	e.closeOnce.Do(e.release)
	return nil
}

func (e *engine) release() {
	if e.users.Add(-1) == 0 {
		e.freeOnce.Do(func() {
			for _, k := range e.kernels {
				k.freeLookups()
			}
		})
	}
}

func (e *engine) Await(outlet executor.OutletStatus) error {
	e.users.Add(1) // before it sees that the engine has not ended
	defer e.release()
	for {
		if err := e.ended(); err != nil {
			return err
		}
		if e.advance(); outlet.Ready() {
			return nil
		}
		select {
		case <-e.inputReady:
		case <-e.stopped:
		}
	}
}

// fail ends the engine while it handles an origin, whose results the outlet then never gets.
func (e *engine) fail(cause error) {
	e.failure = cause
	e.stop()
}

func (e *engine) ended() error {
	select {
	case <-e.stopped:
		return cmp.Or(e.failure, executor.ErrStopped)
	default:
		return nil
	}
}

// advance handles the origins that wait, as far as the outlet has left room for their worst case.
func (e *engine) advance() {
	count := uint32(batchOrigins * maxBatches)
	for _, q := range e.ingress {
		var frontier uint32
		q.tail, frontier = q.Head()
		count = min(count, frontier-e.origin)
	}
	if count == 0 {
		return
	}
	var began time.Time
	if count > batchOrigins {
		began = time.Now()
	}
	for done := uint32(0); done < count && e.hasRoom(); done++ {
		if done > 0 && done%batchOrigins == 0 && time.Since(began) > batchesBudget {
			break
		}
		if e.untimed--; e.untimed < 0 {
			e.runTimed()
		} else {
			for _, k := range e.kernels {
				k.run(e.origin)
			}
		}
		if e.origin++; e.progressWanted.Load() {
			if e.progressWanted.Store(false); e.failure != nil {
				e.origin--
			}
			break
		}
	}
	for _, k := range e.kernels {
		k.writeReport()
	}
	for _, q := range e.egress {
		q.Publish(q.tail, e.origin)
	}
}

func (e *engine) hasRoom() bool {
	for _, q := range e.egress {
		if q.tail-uint32(q.cursor.Load())+q.burst > q.Capacity() {
			return false
		}
	}
	return true
}

// Save needs no lock: the outlet's goroutine touches a kernel's state only for an origin in flight.
func (e *engine) Save(ctx context.Context, index int) (executor.KernelState, error) {
	if err := cmp.Or(e.ended(), ctx.Err()); err != nil {
		return executor.KernelState{}, err
	}
	r := e.kernels[index]
	s := executor.KernelState{Stamp: r.context.stamp, Lookups: r.saveLookups()}
	if t := r.keys; t != nil {
		s.Entries, s.Free = shm.Allocate(int(t.used)*int(t.stride)), append([]uint32(nil), t.free...)
		s.Limit, s.NextSweep, s.Forgot = t.limit, t.nextSweep, t.forgot
		rest := s.Entries
		for _, chunk := range t.chunks {
			rest = rest[copy(rest, chunk[:t.chunkEntries*t.stride]):]
		}
	}
	return s, nil
}

func (e *engine) Restore(ctx context.Context, index int, s executor.KernelState) error {
	if err := cmp.Or(e.ended(), ctx.Err()); err != nil {
		return err
	}
	r := e.kernels[index]
	if r.context.stamp = s.Stamp; r.keys != nil {
		r.keys.restore(&s)
		r.reportKeys()
	}
	return r.restoreLookups(s.Lookups)
}
