package executor

import (
	"math"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// The fewest periods left in a gap for which a ticker waits to learn whether its kernel has keys.
const (
	minSkipBackfill = 64   // about as many empty ticks as cost the same as the wait
	minSkipLive     = 1024 // stored logs have an origin for each slice of each period of a shorter gap
)

// ticker decides when one kernel ticks, and in how many slices.
type ticker struct {
	kernel  string
	writer  *writer
	report  *shm.Report
	period  ring.Time
	minSkip int64

	slice                  uint32
	minEntries, maxEntries uint64    // a tick covers the used entries, within these bounds
	upstream               []*ticker // those whose ticks can lead to a record for this kernel
	newKeys                uint64    // the most that one origin can add; 0 if no kernel before it changes a key

	boundary ring.Time // the end of the open period
	gap      gap

	// The tick in hand, or else the last.
	at         ring.Time
	first, end uint32    // the entry at which its next slice starts, and the first that it need not cover
	partial    bool      // a slice was skipped
	next       ring.Time // the boundary that follows it
}

// gap is what a ticker has done since the last time that no tick was due.
type gap struct {
	ticks      int  // all that it has pushed
	unbroken   int  // those since it last skipped minSkip periods
	checksKeys bool // its next tick waits to learn whether the kernel has keys
}

func newTicker(l *Layout, k *Kernel, w *writer, report *shm.Report, from keySources) *ticker {
	t := &ticker{
		kernel: k.Name, writer: w, report: report, period: ring.Time(k.Tick), minSkip: minSkipLive, upstream: from.tickers,
		slice: uint32(k.tickSlice()), minEntries: uint64(k.ReservedKeys()), maxEntries: uint64(k.KeyBound()),
	}
	if l.Graph.Backfills {
		t.minEntries, t.minSkip = 1, minSkipBackfill
	}
	if from.rekeyed {
		for _, in := range k.Inputs {
			t.newKeys += uint64(l.Rings[in.Ring].Burst)
		}
	}
	atomic.StoreInt64(&report.Ticked, math.MinInt64)
	return t
}

// periodEnd returns the first boundary after a time.
func (t *ticker) periodEnd(now ring.Time) ring.Time {
	if into := now % t.period; into < 0 {
		return now - into
	}
	return now - now%t.period + t.period
}

// periods returns how many whole periods lie between two times, whose difference may be too large for a ring.Time.
func (t *ticker) periods(from, to ring.Time) int64 {
	if to < from {
		return 0
	}
	return int64(min(uint64(to-from)/uint64(t.period), math.MaxInt64))
}

func (t *ticker) entries() uint64   { return atomic.LoadUint64(&t.report.Entries) }
func (t *ticker) ticked() ring.Time { return ring.Time(atomic.LoadInt64(&t.report.Ticked)) }

// slices returns the origins in a tick of a table that has used some entries.
func (t *ticker) slices(used uint64) uint32 {
	return uint32(min(max(used, t.minEntries), t.maxEntries)-1)/t.slice + 1
}

// slicesAreKnown reports whether the next tick has the same slices, whatever the origins in flight do to the table.
func (t *ticker) slicesAreKnown(inFlight uint64) bool {
	used, added := t.entries(), inFlight*t.newKeys
	if t.newKeys == 0 { // a new key is that of a pushed record, or one that an earlier kernel holds
		added = inFlight
		for _, u := range t.upstream {
			added += u.entries()
		}
	}
	return t.slices(used) == t.slices(used+added)
}

// begin plans the tick at the boundary.
func (t *ticker) begin(now ring.Time) {
	t.next = t.boundary + t.period
	if t.gap.checksKeys && !t.mayHaveKeys() {
		resume := t.periodEnd(now) - t.period // the latest still ticks, so the caller's time moves on as if all had
		for _, u := range t.upstream {
			resume = min(resume, t.periodEnd(u.boundary-1)) // the period of that tick's results
		}
		t.next = max(t.next, resume)
	}
	t.at, t.end, t.partial = t.boundary, t.slices(t.entries())*t.slice, false
}

// mayHaveKeys is false if the last tick found no live key, and no other kernel's tick can have brought one since.
// The last tick must be in this gap, and nothing in flight.
func (t *ticker) mayHaveKeys() bool {
	for _, u := range t.upstream {
		if u.ticked() > t.at {
			return true
		}
	}
	return t.partial || t.ticked() == t.at
}

// finish moves on from a tick whose last slice was pushed. If it cuts the gap short, it returns by how many periods.
func (t *ticker) finish(now ring.Time) (skipped int64) {
	g := &t.gap
	if g.unbroken++; t.periods(t.at, t.next) >= t.minSkip {
		g.unbroken = 0
	}
	if g.ticks++; g.ticks >= MaxGapPeriods {
		skipped = t.periods(t.next, now)
	}
	t.first, t.boundary = 0, t.next+ring.Time(skipped)*t.period
	// Checks come at powers of two, so a kernel that keeps its keys seldom waits, and one that loses them at most doubles its ticks.
	g.checksKeys = g.unbroken >= 2 && g.unbroken&(g.unbroken-1) == 0 && t.periods(t.boundary, now) >= t.minSkip
	return skipped
}
