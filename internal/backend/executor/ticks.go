package executor

import (
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// A replay must cut the same origins. So how ticks are cut depends only on the times given and on the kernels' state after the
// origins before, never on how far the kernels have got. The ticks that are due by one time are a gap. What an inlet learns in a gap
// it drops at the gap's end, because an instance may be saved there.

// MaxGapPeriods is the most periods that a kernel ticks in one gap. It then goes on to the latest.
const MaxGapPeriods = 1_000_000

// NextTick returns when a tick is next due, or the greatest time if no kernel ticks.
// Periods are counted from the time given to the first call. Before pushing a
// record of some time, call PushTick with that time until NextTick is later than it.
//
// Once that is done, every kernel's open period is the one that holds the time, and no tick is half pushed.
// So to carry on from [Instance.Save], save only when NextTick(now) > now, and give the same now to
// the new inlet's first NextTick. If the old inlet's was never called, there is nothing to carry over.
func (in *Inlet) NextTick(now ring.Time) ring.Time {
	if len(in.tickers) == 0 {
		return math.MaxInt64
	}
	if in.due == nil {
		for _, t := range in.tickers {
			t.boundary = t.periodEnd(now)
		}
		in.findDue()
	}
	return in.due.boundary
}

// TickReady reports whether the tick that is due can be pushed now. If not, it can once every origin is released.
//
// A tick waits where the origins in flight could change its number of slices, and a few times in a long gap, to learn whether
// its kernel still has keys.
func (in *Inlet) TickReady() bool {
	t := in.due
	if t.first > 0 {
		return true
	}
	inFlight := uint64(in.origin - in.progress.released.Load()) // first, so that the reports cover all that is released
	return inFlight == 0 || !t.gap.checksKeys && t.slicesAreKnown(inFlight)
}

// PushTick adds one slice of the tick that is due as an origin, and returns it. Ready must be above zero, and TickReady true.
//
// No record may be pushed until every tick that is due by now has been, since a kernel with no keys skips its periods up to then.
func (in *Inlet) PushTick(stamp uint64, now ring.Time) uint32 {
	return in.tick(stamp, now, in.due.slice)
}

// SkipTick is PushTick, except that the slice visits no key.
func (in *Inlet) SkipTick(stamp uint64, now ring.Time) uint32 { return in.tick(stamp, now, 0) }

func (in *Inlet) tick(stamp uint64, now ring.Time, entries uint32) uint32 {
	t := in.due
	if t.first == 0 {
		t.begin(now)
	}
	slot := t.writer.Slot(t.writer.tail)
	slot.Origin, slot.Stamp, slot.Now = in.origin, stamp, t.boundary
	*shm.RecordOf[shm.Tick](slot) = shm.Tick{First: t.first, Count: entries}
	t.writer.tail++
	t.partial = t.partial || entries == 0
	if t.first += t.slice; t.first >= t.end {
		if skipped := t.finish(now); skipped > 0 && in.OnGapCut != nil {
			in.OnGapCut(t.kernel, skipped)
		}
		if in.findDue(); in.due.boundary > now {
			for _, t := range in.tickers {
				t.gap = gap{}
			}
		}
	}
	in.origin++
	return in.origin - 1
}

// findDue prefers the earlier of two kernels, so that a tick's results reach a subscriber before its own tick of that time.
func (in *Inlet) findDue() {
	in.due = in.tickers[0]
	for _, t := range in.tickers[1:] {
		if t.boundary < in.due.boundary {
			in.due = t
		}
	}
}

// keySources says where the keys in a ring can come from, apart from pushed records.
type keySources struct {
	tickers []*ticker
	rekeyed bool // a kernel on the way may emit under any key
}

// newTickers returns a ticker for each kernel that ticks, in the graph's order.
func newTickers(l *Layout, shared shm.Memory, writers []writer) (tickers []*ticker) {
	sources := make([]keySources, len(l.Graph.Rings))
	for i := range l.Graph.Kernels {
		k := &l.Graph.Kernels[i]
		var from keySources
		for _, in := range k.Inputs {
			from.rekeyed = from.rekeyed || sources[in.Ring].rekeyed
			for _, t := range sources[in.Ring].tickers {
				if !slices.Contains(from.tickers, t) {
					from.tickers = append(from.tickers, t)
				}
			}
		}
		if k.Tick > 0 {
			t := newTicker(l, k, &writers[l.Ticks[i]], shared.Report(l.Plans[i].Report), from)
			tickers, from.tickers = append(tickers, t), append(from.tickers, t)
		}
		for port, r := range k.Outputs {
			sources[r] = keySources{from.tickers, from.rekeyed || k.Def.Outputs[port].Rekeys || k.CUDASource != ""}
		}
	}
	return tickers
}
