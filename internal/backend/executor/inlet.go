package executor

import (
	"math"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// maxLateTicks bounds the periods that a kernel catches up on after a stall or a step of the clock.
// When it is further behind, it ticks for the period that was open and then for the latest.
const maxLateTicks = 1024

// Inlet takes records and ticks into an instance. One goroutine uses it.
//
// Each push is numbered with an origin. Origins count up from [shm.Start] and wrap.
// At most Window of them are in flight, which is what keeps a slot from being overwritten.
// Pushed stamps and times never go back.
type Inlet struct {
	engine   Engine
	progress *progress
	window   uint32
	origin   uint32 // the next

	writers []writer // by ring; only those in ingress are set
	ingress []*writer
	tickers []ticker
	due     *ticker // the one whose boundary is earliest; nil until the time is known

	flushed []int64 // KernelPlan.Flushed; nil if no kernel takes timestamps
	clock   func() int64
}

type writer struct {
	shm.Ring
	recordBytes int
	tail        uint32
}

// ticker makes one kernel's ticks.
type ticker struct {
	writer      *writer
	period      ring.Time
	boundary    ring.Time // the end of the open period
	slice       uint32
	first, keys uint32 // the entry at which the next slice starts, and how many the tick in hand covers

	// A tick covers the reserved entries, and any more that the table has used by then.
	reserved uint64
	report   *shm.Report
	newKeys  uint64 // the most that one origin can add; 0 if the table does not grow
}

func newInlet(l *Layout, shared shm.Memory, engine Engine, p *progress) *Inlet {
	in := &Inlet{engine: engine, progress: p, window: uint32(l.Window), origin: shm.Start}
	in.writers = make([]writer, len(l.Rings))
	for i, r := range l.Rings {
		if r.Ingress {
			in.writers[i] = writer{Ring: shared.Ring(r.RingPlan), recordBytes: r.RecordBytes, tail: shm.Start}
			in.ingress = append(in.ingress, &in.writers[i])
		}
	}
	for i := range l.Graph.Kernels {
		if k := &l.Graph.Kernels[i]; k.Tick > 0 {
			t := ticker{
				writer: &in.writers[l.Ticks[i]], period: ring.Time(k.Tick), slice: uint32(k.tickSlice()),
				reserved: uint64(k.ReservedKeys()), report: shared.Report(l.Plans[i].Report),
			}
			if k.Grows() {
				for _, input := range k.Inputs {
					t.newKeys += uint64(l.Rings[input.Ring].Burst)
				}
			}
			in.tickers = append(in.tickers, t)
		}
	}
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
func (in *Inlet) Push(key *ring.Text, stamp uint64, now ring.Time, rings ...int) uint32 {
	for _, r := range rings {
		w := &in.writers[r]
		slot := w.Slot(w.tail)
		slot.Origin, slot.Stamp, slot.Now, slot.Key = in.origin, stamp, now, *key
		w.tail++
	}
	in.origin++
	return in.origin - 1
}

// NextTick returns when a tick is next due, or the greatest time if no kernel ticks.
// Periods are counted from the time given to the first call. Before pushing a
// record of some time, call PushTick until NextTick is later than that.
//
// Once that is done, every kernel's open period is the one that holds the time, and no tick is half pushed.
// So to carry on from [Instance.Save], save only when NextTick(now) > now, and give the same now to
// the new inlet's first NextTick. If the old inlet's was never called, there is nothing to carry over.
func (in *Inlet) NextTick(now ring.Time) ring.Time {
	if len(in.tickers) == 0 {
		return math.MaxInt64
	}
	if in.due == nil {
		for i := range in.tickers {
			t := &in.tickers[i]
			t.boundary = now - now%t.period + t.period
		}
		in.findDue()
	}
	return in.due.boundary
}

// TickReady reports whether the tick that is due can be pushed now. If not, it can once every origin is released.
//
// A replay must cut a tick into the same slices. So where the origins in flight could take a table beyond its reserved
// entries, the tick waits to learn the table's size.
func (in *Inlet) TickReady() bool {
	t := in.due
	if t.first > 0 || t.newKeys == 0 {
		return true
	}
	inFlight := uint64(in.origin - in.progress.released.Load()) // first, so that the report covers all that is released
	return inFlight == 0 || atomic.LoadUint64(&t.report.Entries)+inFlight*t.newKeys <= t.reserved
}

// PushTick adds one slice of the tick that is due as an origin, and returns it. Ready must be above zero, and TickReady true.
func (in *Inlet) PushTick(stamp uint64, now ring.Time) uint32 {
	return in.tick(stamp, now, in.due.slice)
}

// SkipTick is PushTick, except that the slice visits no key.
func (in *Inlet) SkipTick(stamp uint64, now ring.Time) uint32 { return in.tick(stamp, now, 0) }

func (in *Inlet) tick(stamp uint64, now ring.Time, entries uint32) uint32 {
	t := in.due
	if t.first == 0 {
		t.keys = uint32(max(t.reserved, atomic.LoadUint64(&t.report.Entries)))
	}
	slot := t.writer.Slot(t.writer.tail)
	slot.Origin, slot.Stamp, slot.Now = in.origin, stamp, t.boundary
	*shm.RecordOf[shm.Tick](slot) = shm.Tick{First: t.first, Count: entries}
	t.writer.tail++
	if t.first += t.slice; t.first >= t.keys {
		t.first = 0
		t.boundary += t.period
		if (now-t.boundary)/t.period >= maxLateTicks {
			t.boundary = now - now%t.period
		}
		in.findDue()
	}
	in.origin++
	return in.origin - 1
}

// findDue prefers the earlier of two kernels, so that a tick's results reach a subscriber before its own tick of that time.
func (in *Inlet) findDue() {
	in.due = &in.tickers[0]
	for i := range in.tickers {
		if t := &in.tickers[i]; t.boundary < in.due.boundary {
			in.due = t
		}
	}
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
