package executor

import (
	"io"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Result is a record that left an instance, or a kernel's failure to handle one.
type Result struct {
	Stamp uint64
	Now   ring.Time
	Key   []byte // in full; valid until Release

	Ring   int    // an index into Graph.Rings; -1 for a fault
	Record []byte // valid until Release; its padding is not cleared
	Fault  *Fault // nil for a record; valid until the next result
}

// Outlet gives an instance's results, origin by origin. One goroutine uses it:
//
//	for {
//		from, to, err := outlet.Take()
//		...
//		for origin := from; origin != to; origin++ {
//			for r := outlet.Next(origin); r != nil; r = outlet.Next(origin) { ... }
//		}
//		outlet.Release()
//	}
type Outlet struct {
	engine   Engine
	progress *progress
	longKeys *longKeys
	watch    OutletStatus
	step     uint32 // the most origins in one Take, so that the inlet is refilled while results are sent
	from, to uint32

	readers []reader
	active  []*reader // those with unread slots
	result  Result
	fault   Fault
	logs    logReader
}

type reader struct {
	shm.Ring
	index       int     // in Graph.Rings
	faultsOf    *Kernel // nil unless it is a fault ring
	recordBytes int
	next, tail  uint32
	cursor      *atomic.Uint64
}

func newOutlet(l *Layout, shared shm.Memory, engine Engine, p *progress, keys *longKeys) *Outlet {
	o := &Outlet{engine: engine, progress: p, longKeys: keys, step: uint32(max(l.Window/4, 1)), from: shm.Start, to: shm.Start}
	o.watch = OutletStatus{Ready: o.poll, InFlight: o.inFlight}
	o.logs = newLogReader(l, shared)
	read := func(index int, faultsOf *Kernel) {
		r := &l.Rings[index]
		o.readers = append(o.readers, reader{
			Ring: shared.Ring(r.RingPlan), index: index, faultsOf: faultsOf, recordBytes: r.RecordBytes,
			next: shm.Start, cursor: shared.Word(r.OutletCursor),
		})
	}
	for i, r := range l.Rings[:len(l.Graph.Rings)] {
		if r.Egress {
			read(i, nil)
		}
	}
	for i, faults := range l.Faults {
		read(faults, &l.Graph.Kernels[i])
	}
	return o
}

// Take waits until every kernel has finished with some origins, and returns them: from up to, but not including, to.
// It gives io.EOF after [Inlet.End], [ErrStopped] after [Instance.Stop], or the cause of the executor's death.
// On the go backend the kernels run inside this call.
func (o *Outlet) Take() (from, to uint32, err error) {
	if !o.poll() {
		if err := o.engine.Await(o.watch); err != nil {
			return o.from, o.from, err
		}
	}
	if end := o.progress.end.Load(); end != 0 && shm.Before(uint32(end), o.to) {
		if o.to = uint32(end); o.to == o.from {
			return o.from, o.to, io.EOF
		}
	}
	if o.logs.calls != nil {
		o.logs.read(o.from)
	}
	o.active = o.active[:0]
	for i := range o.readers {
		if r := &o.readers[i]; r.next != r.tail {
			o.active = append(o.active, r)
		}
	}
	return o.from, o.to, nil
}

// poll finds the lowest frontier. Each kernel has a fault ring, so that covers kernels that publish nothing.
func (o *Outlet) poll() bool {
	complete := o.step
	for i := range o.readers {
		r := &o.readers[i]
		var frontier uint32
		r.tail, frontier = r.Head()
		if complete = min(complete, frontier-o.from); complete == 0 {
			return false
		}
	}
	o.to = o.from + min(complete, o.progress.flushed.Load()-o.from)
	return o.to != o.from
}

func (o *Outlet) inFlight() bool { return o.progress.flushed.Load() != o.from }

// Next returns an origin's next result, or nil. It and its Fault are valid until the next call; its Record and Key until Release.
// Read every result of each origin taken, in order. They come by stamp, then by ring, with faults last.
func (o *Outlet) Next(origin uint32) *Result {
	var first *reader
	var slot *shm.Slot
	for _, r := range o.active {
		if r.next == r.tail {
			continue
		}
		if s := r.Slot(r.next); s.Origin == origin && (slot == nil || s.Stamp < slot.Stamp) {
			first, slot = r, s
		}
	}
	if first == nil {
		return nil
	}
	first.next++
	r := &o.result
	r.Stamp, r.Now = slot.Stamp, slot.Now
	if field := shm.FieldOf(&slot.Key); field.IsLong() {
		r.Key = o.longKeys.find(field)
	} else {
		r.Key = field.Short()
	}
	if first.faultsOf != nil {
		record := shm.RecordOf[shm.FaultRecord](slot)
		o.fault = Fault{Kernel: first.faultsOf, Fault: record.Fault, Bounds: record.Bounds}
		r.Ring, r.Record, r.Fault = -1, nil, &o.fault
	} else {
		r.Ring, r.Record, r.Fault = first.index, slot.Record(first.recordBytes), nil
	}
	return r
}

// Release frees the origins taken, and their slots. All that the caller did before it is visible to the inlet's goroutine.
func (o *Outlet) Release() {
	for _, r := range o.active {
		r.cursor.Store(uint64(r.next)) // pairs with Writer::room in the runtime
	}
	o.from = o.to
	o.progress.released.Store(o.to)
	select {
	case o.progress.freed <- struct{}{}:
	default:
	}
	o.engine.NotifyRoom()
}
