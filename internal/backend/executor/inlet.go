package executor

import (
	"slices"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Inlet takes records and ticks into an instance. One goroutine uses it.
//
// Each push is numbered with an origin. Origins count up from [shm.Start] and wrap.
// At most Window of them are in flight, which is what keeps a slot from being overwritten.
// Pushed stamps and times never go back.
type Inlet struct {
	// OnGapCut, if set, is called by PushTick when a kernel skips some periods because it has ticked [MaxGapPeriods] in a row.
	OnGapCut func(kernel string, skipped int64)

	engine   Engine
	progress *progress
	longKeys *longKeys
	instance *Instance
	window   uint32
	origin   uint32  // the next
	doorbell *uint64 // nil unless a kernel lingers

	writers []writer // by ring; only those in ingress are set
	ingress []*writer
	tickers []*ticker
	due     *ticker // the one whose boundary is earliest; nil until the time is known

	flushed []int64 // KernelPlan.Flushed; nil if no kernel takes timestamps
	clock   func() int64
}

type writer struct {
	shm.Ring
	recordBytes int
	tail        uint32
}

func newInlet(l *Layout, shared shm.Memory, engine Engine, p *progress) *Inlet {
	in := &Inlet{engine: engine, progress: p, longKeys: newLongKeys(), window: uint32(l.Window), origin: shm.Start}
	in.writers = make([]writer, len(l.Rings))
	for i, r := range l.Rings {
		if r.Ingress {
			in.writers[i] = writer{Ring: shared.Ring(r.RingPlan), recordBytes: r.RecordBytes, tail: shm.Start}
			in.ingress = append(in.ingress, &in.writers[i])
		}
	}
	if slices.ContainsFunc(l.Plans, func(p shm.KernelPlan) bool { return p.Linger != 0 }) {
		in.doorbell = &shared.Control().Doorbell
	}
	in.tickers = newTickers(l, shared, in.writers)
	return in
}

// Window returns the most origins in flight. It is a power of two, so origin & (Window-1) indexes a table of them.
func (in *Inlet) Window() int { return int(in.window) }

// Origin returns the origin of the next push.
func (in *Inlet) Origin() uint32 { return in.origin }

// Ready returns how many origins may be pushed now. At zero, Flush, wait on Freed and ask again.
func (in *Inlet) Ready() int { return int(in.window - (in.origin - in.progress.released.Load())) }

// Freed is signalled after the outlet releases origins.
func (in *Inlet) Freed() <-chan struct{} { return in.progress.freed }

// Record returns the slot's bytes, not cleared, for the next push to an ingress ring. Ready must be above zero.
func (in *Inlet) Record(ring int) []byte {
	w := &in.writers[ring]
	return w.Slot(w.tail).Record(w.recordBytes)
}

// Push adds the records written for the given rings as one origin, and returns it.
// With no rings the origin has no results, but it keeps its place in the outlet's order.
// The key has at most [ring.MaxKey] bytes, and is copied.
func (in *Inlet) Push(key []byte, stamp uint64, now ring.Time, rings ...int) uint32 {
	for _, r := range rings {
		w := &in.writers[r]
		slot := w.Slot(w.tail)
		slot.Origin, slot.Stamp, slot.Now = in.origin, stamp, now
		if field := shm.FieldOf(&slot.Key); len(key) <= ring.MaxText {
			*field = shm.KeyField{}
			field[0] = byte(copy(field[1:], key))
		} else {
			*field = *in.longKeys.add(key)
		}
		w.tail++
	}
	in.origin++
	return in.origin - 1
}

// Flush lets the kernels see what was pushed. All that the caller wrote before it is visible to the outlet's goroutine.
func (in *Inlet) Flush() {
	if in.progress.flushed.Load() == in.origin {
		return
	}
	if in.flushed != nil {
		in.timeFlush()
	}
	in.progress.flushed.Store(in.origin) // first, so that an outlet which the kernels wake sees it
	for _, w := range in.ingress {
		w.Publish(w.tail, in.origin)
	}
	in.engine.NotifyInput()
}

// SuspendLinger has kernels take what waits, without waiting for a fuller round, until ResumeLinger.
// It is for a caller that will push nothing more until all is released.
func (in *Inlet) SuspendLinger() {
	if in.doorbell != nil {
		atomic.OrUint64(in.doorbell, shm.DoorbellNoLinger) // pairs with KernelBase::accept_command
		in.engine.NotifyInput()
	}
}

// ResumeLinger undoes SuspendLinger.
func (in *Inlet) ResumeLinger() {
	if in.doorbell != nil {
		atomic.AndUint64(in.doorbell, ^shm.DoorbellNoLinger)
	}
}

// timeFlush records when the new origins were flushed. It skips the one that End adds, whose cell may belong to an origin in
// flight.
func (in *Inlet) timeFlush() {
	now := in.clock()
	for origin := in.progress.flushed.Load(); origin != in.pushed(); origin++ {
		in.flushed[origin&(in.window-1)] = now
	}
}

// pushed returns the origin after the last that the outlet will give.
func (in *Inlet) pushed() uint32 {
	if end := in.progress.end.Load(); end != 0 {
		return uint32(end)
	}
	return in.origin
}

// End flushes and says that nothing more will be pushed. Once all is released, [Outlet.Take] returns io.EOF.
func (in *Inlet) End() {
	in.progress.end.Store(1<<32 | uint64(in.origin))
	in.origin++ // an empty origin, which is never taken, wakes a waiting outlet by the usual way
	in.Flush()
}

func (in *Inlet) inFlight() uint32 { return in.pushed() - in.progress.released.Load() }
