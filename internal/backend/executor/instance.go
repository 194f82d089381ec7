package executor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Backend runs graphs.
type Backend interface {
	// Name returns go, native or cuda.
	Name() string
	// Start returns once the graph's kernels are running. The context bounds only the start.
	Start(ctx context.Context, g *Graph) (*Instance, error)
}

// Stage is one of the graphs for which a [Session] is opened.
type Stage struct {
	Name         string // for errors; it may be empty if there is no other stage
	Graph        *Graph
	MaxInstances int // the most instances that run at once; at least 1
}

// Session is a backend that was opened for some stages, whose instances then share their tables and, on cuda, a process.
// It starts only those stages' graphs and their revisions, from any goroutine and at any time.
type Session interface {
	Backend
	// Revise lets the session run each revision's To as well as its From, and instances of the one swap to the other.
	// The new graphs share one copy of their tables. An error that matches [ErrNoSwap] says that they need a new session.
	Revise(ctx context.Context, revisions []Revision) error
	// Retire says that g is no longer started or swapped to. Its tables are freed once no instance runs it.
	Retire(g *Graph)
	// Close frees the session. Each of its instances must have been closed.
	Close() error
}

// ErrUnknownGraph is returned by a [Session] that is asked to start a graph of none of its stages.
var ErrUnknownGraph = errors.New("the backend was not opened for these kernels")

// InStage prefixes an error with its stage's name, unless the name is empty.
func InStage(name string, err error) error {
	if name == "" || err == nil {
		return err
	}
	return fmt.Errorf("stage %s: %w", name, err)
}

// ErrStopped is what an outlet gives once its instance was stopped.
var ErrStopped = errors.New("the executor was stopped")

// Engine is a backend's side of a running instance.
type Engine interface {
	// NotifyInput says that the inlet has published records.
	NotifyInput()
	// NotifyRoom says that the outlet has freed slots.
	NotifyRoom()
	// Await returns once the outlet is ready, or with the reason why the kernels no longer run.
	Await(outlet OutletStatus) error
	// Stop ends the kernels and makes Await return. Any goroutine may call it, at any time before Close.
	Stop()
	// Close frees the memory of an engine that was stopped.
	Close() error
}

// Inspector is implemented by every engine but a test's fake. Saving, restoring, timestamps and taps need it.
type Inspector interface {
	// Save returns the state of a kernel that has nothing to do.
	Save(ctx context.Context, kernel int) (KernelState, error)
	// Restore gives a checked state to a kernel that has had no input.
	Restore(ctx context.Context, kernel int, s KernelState) error
	// FindKey returns a copy of a key's entry, or nil. The kernel keeps state, and has nothing to do.
	FindKey(ctx context.Context, kernel int, key *ring.Text) ([]byte, error)
	// TapRing makes the writer of a private ring keep each slot until the ring's OutletCursor has passed it.
	// No origin is in flight, and the caller sets that cursor before the next is.
	TapRing(ctx context.Context, ring int) (TappedRing, error)
	// Clock returns the time in nanoseconds, as the kernels' timer would give it.
	Clock() int64
	// RequestProgress asks the kernels to report their progress soon. Any goroutine may call it.
	RequestProgress()
}

// OutletStatus lets an engine ask what its outlet is waiting for.
type OutletStatus struct {
	Ready    func() bool // some origin is complete
	InFlight func() bool // some origin was flushed and is not yet taken
}

// Instance is one running copy of a graph.
type Instance struct {
	Inlet  *Inlet
	Outlet *Outlet
	engine Engine
	layout *Layout

	inspector Inspector // the engine, or nil
	restored  bool

	sharedMu  sync.Mutex // held while shared is read for Stats or Progress
	shared    shm.Memory // nil once the instance is closed
	heartbeat uint64     // as Progress last saw it
	advances  uint64
}

// progress is what an inlet and its outlet tell each other. It orders their goroutines
// directly: the race detector follows neither another process nor atomics in mapped memory.
type progress struct {
	flushed  atomic.Uint32 // the first origin that the kernels may not see yet
	released atomic.Uint32 // the first origin still in flight
	freed    chan struct{} // signalled after released moves
	end      atomic.Uint64 // 0, or 1<<32 and the first origin that will never be pushed
}

// NewInstance joins an engine to the shared region that its kernels use, which [Layout.Fill] has prepared.
func NewInstance(l *Layout, shared shm.Memory, engine Engine) *Instance {
	p := &progress{freed: make(chan struct{}, 1)}
	p.flushed.Store(shm.Start)
	p.released.Store(shm.Start)
	inspector, _ := engine.(Inspector)
	in := newInlet(l, shared, engine, p)
	if in.flushed = l.FlushTimes(shared); in.flushed != nil {
		in.clock = inspector.Clock
	}
	in.instance = &Instance{Inlet: in, Outlet: newOutlet(l, shared, engine, p, in.longKeys), engine: engine, inspector: inspector, layout: l, shared: shared}
	return in.instance
}

// Stop abandons what is in flight: a waiting [Outlet.Take] returns [ErrStopped].
// Any goroutine may call it, at any time before Close.
func (inst *Instance) Stop() { inst.engine.Stop() }

// Close stops the instance and frees its memory. The inlet, the outlet and their records must be out of use.
// A native or cuda executor that hangs is killed within about a second.
func (inst *Instance) Close() error {
	inst.engine.Stop()
	inst.sharedMu.Lock()
	inst.shared = nil
	inst.sharedMu.Unlock()
	return inst.engine.Close()
}
