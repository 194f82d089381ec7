package executor

import (
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/backend/shm"
)

// Stats is what a partition has done since it started. It may lag the outlet by a round, and its figures are not of one instant.
type Stats struct {
	Kernels []KernelStats // as in Graph.Kernels
	Rings   []RingStats   // as in Graph.Rings
}

// KernelStats is one kernel's share of [Stats]. All but Keys only grow.
type KernelStats struct {
	Keys     int           // entries taken, of Kernel.KeyBound; a forgotten or expired key keeps its own until a sweep
	Messages uint64        // handled, with each key's tick as one
	Rounds   uint64        // that handled a message; on go, the runs of origins between two turns of the outlet
	Busy     time.Duration // in those rounds; on go, an estimate from samples
	Launches uint64        // 1 unless the kernel is in event mode
	Fences   uint64        // full fences, for sequential consistency

	// With timestamps, the sums over all rounds of two spans. Divide by Rounds for their means.
	Queue   time.Duration // from the flush of the round's oldest origin to its start, so earlier kernels count
	Handler time.Duration // from the start of its first handler to the end of its last
}

// RingStats is one ring's share of [Stats].
type RingStats struct {
	Depth    int // messages that its slowest reader has yet to take
	Capacity int
	Written  uint32 // messages so far; it wraps
	Shared   bool   // it lies in the host's memory
}

// Stats may be called from any goroutine, at any time. After Close it is empty.
func (p *Instance) Stats() Stats {
	p.looking.Lock()
	defer p.looking.Unlock()
	if p.shared == nil {
		return Stats{}
	}
	l, load := p.layout, atomic.LoadUint64
	s := Stats{Kernels: make([]KernelStats, len(l.Plans)), Rings: make([]RingStats, len(l.Graph.Rings))}
	for i := range s.Kernels {
		r := p.shared.Report(l.Plans[i].Report)
		s.Kernels[i] = KernelStats{
			Keys: int(load(&r.Keys)), Messages: load(&r.Messages), Rounds: load(&r.Rounds), Busy: time.Duration(load(&r.Busy)),
			Launches: load(&r.Launches), Fences: load(&r.Fences), Queue: time.Duration(load(&r.Queue)), Handler: time.Duration(load(&r.Handler)),
		}
	}
	for i := range s.Rings {
		r := &l.Rings[i]
		s.Rings[i] = RingStats{Depth: r.depth(p.shared), Capacity: int(r.Mask) + 1, Shared: r.Slots.Region() == shm.Shared}
		s.Rings[i].Written = uint32(p.shared.Word(r.TailGauge).Load()) - shm.Start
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

// Progress returns a number that is greater than at the last call if a kernel has got on since: it has finished
// a round, or a message of a long round. So while origins are in flight it stands still only as long as one
// message takes, or a kernel lingers. Any goroutine may call it, at any time.
func (p *Instance) Progress() uint64 {
	p.looking.Lock()
	defer p.looking.Unlock()
	if p.shared != nil {
		if heartbeat := p.layout.Heartbeat(p.shared); heartbeat != p.heartbeat {
			p.heartbeat = heartbeat
			p.advances++
		}
		if p.inspector != nil {
			p.inspector.RequestProgress()
		}
	}
	return p.advances
}

// Heartbeat returns a number that changes when a kernel gets on.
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
