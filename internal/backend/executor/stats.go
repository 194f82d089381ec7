package executor

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/backend/shm"
)

// Stats is what an instance has done since it started. It may lag the outlet by a round, and its figures are not of one instant.
type Stats struct {
	Kernels []KernelStats // as in Graph.Kernels
	Rings   []RingStats   // as in Graph.Rings
}

// KernelStats is one kernel's part of [Stats]. All but Keys and Rows only grow.
type KernelStats struct {
	Keys     int           // entries taken, of Kernel.KeyBound; an expired key counts until a sweep
	Entries  int           // used, which is the most that Keys has been
	Rows     []int         // in each of Kernel.Lookups; 0 for one that has a file
	Messages uint64        // handled, with each key's tick and each update of a lookup as one
	Rounds   uint64        // that handled a message; on go, the runs of origins between two turns of the outlet
	Busy     time.Duration // in those rounds; on go, an estimate from samples
	Launches uint64        // 1 unless the kernel is in event mode
	Fences   uint64        // full fences, for sequential consistency

	// With timestamps, the sums over all rounds of two spans. Divide by Rounds for their means.
	Queue   time.Duration // from the flush of the round's oldest origin to its start, so earlier kernels count
	Handler time.Duration // from the start of its first handler to the end of its last
}

// RingStats is one ring's part of [Stats].
type RingStats struct {
	Depth    int // messages that its slowest reader has yet to take
	Capacity int
	Written  uint32 // messages so far; it wraps
	Shared   bool   // it lies in the host's memory
}

// Stats may be called from any goroutine, at any time. After Close it is empty.
func (inst *Instance) Stats() Stats {
	inst.sharedMu.Lock()
	defer inst.sharedMu.Unlock()
	if inst.shared == nil {
		return Stats{}
	}
	l, load := inst.layout, atomic.LoadUint64
	s := Stats{Kernels: make([]KernelStats, len(l.Plans)), Rings: make([]RingStats, len(l.Graph.Rings))}
	for i := range s.Kernels {
		r := inst.shared.Report(l.Plans[i].Report)
		s.Kernels[i] = KernelStats{
			Keys: int(load(&r.Keys)), Entries: int(load(&r.Entries)), Rows: l.lookupRows(i, inst.shared),
			Messages: load(&r.Messages), Rounds: load(&r.Rounds), Busy: time.Duration(load(&r.Busy)),
			Launches: load(&r.Launches), Fences: load(&r.Fences), Queue: time.Duration(load(&r.Queue)), Handler: time.Duration(load(&r.Handler)),
		}
	}
	for i := range s.Rings {
		r := &l.Rings[i]
		s.Rings[i] = RingStats{Depth: r.depth(inst.shared), Capacity: int(r.Mask) + 1, Shared: r.Slots.Region() == shm.Shared}
		s.Rings[i].Written = uint32(inst.shared.Word(r.TailGauge).Load()) - shm.Start
	}
	return s
}

func (r *PlacedRing) depth(shared shm.Memory) (most int) {
	tail := uint32(shared.Word(r.TailGauge).Load())
	for _, cursor := range r.CursorGauges {
		most = max(most, int(int32(tail-uint32(shared.Word(cursor).Load()))))
	}
	return min(most, int(r.Mask)+1)
}

// Progress returns a number that is greater than at the last call if a kernel has since finished a round, or a message of a
// long round. So while origins are in flight it stands still only as long as one message takes, or a kernel waits for a full
// batch. Any goroutine may call it, at any time.
func (inst *Instance) Progress() uint64 {
	inst.sharedMu.Lock()
	defer inst.sharedMu.Unlock()
	if inst.shared != nil {
		if heartbeat := inst.layout.Heartbeat(inst.shared); heartbeat != inst.heartbeat {
			inst.heartbeat = heartbeat
			inst.advances++
		}
		if inst.inspector != nil {
			inst.inspector.RequestProgress()
		}
	}
	return inst.advances
}

// Heartbeat returns a number that changes whenever a kernel makes progress.
func (l *Layout) Heartbeat(shared shm.Memory) (heartbeat uint64) {
	for i := range l.Plans {
		r := shared.Report(l.Plans[i].Report)
		heartbeat += shared.Word(l.Rings[l.Faults[i]].Head).Load() + atomic.LoadUint64(&r.Rounds) + atomic.LoadUint64(&r.Heartbeat)
	}
	return heartbeat
}

var epoch = time.Now()

// Nanoseconds reads the host's monotonic clock.
func Nanoseconds() int64 { return int64(time.Since(epoch)) }

// DumpCursors describes how far each kernel and ring has got, for a person who looks into a hang. Positions count from 0.
// The frontier of a kernel's fault ring is the first origin that the kernel has not finished.
func (l *Layout) DumpCursors(shared shm.Memory) string {
	var text strings.Builder
	writers := map[int]string{}
	for i := range l.Plans {
		k := &l.Graph.Kernels[i]
		fmt.Fprintf(&text, "  kernel %s: %+v\n", k.Name, *shared.Report(l.Plans[i].Report))
		writers[l.Ticks[i]], writers[l.Faults[i]] = "ticks for "+k.Name, "faults of "+k.Name
		for _, r := range k.Outputs {
			writers[r] = "output of " + k.Name
		}
	}
	position := func(at shm.Address, shift int) uint32 { return uint32(shared.Word(at).Load()>>shift) - shm.Start }
	for i := range l.Rings {
		r, frontier := &l.Rings[i], "not visible to the host"
		if r.Head.Region() == shm.Shared {
			frontier = fmt.Sprint(position(r.Head, 32))
		}
		var cursors []uint32
		for _, at := range r.CursorGauges {
			cursors = append(cursors, position(at, 0))
		}
		fmt.Fprintf(&text, "  ring %d (%s, %d slots): tail %d, frontier %s, cursors %d\n",
			i, cmp.Or(writers[i], "input"), r.Mask+1, position(r.TailGauge, 0), frontier, cursors)
	}
	return text.String()
}
