package ingress

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/plan"
)

// timeStatus is a copy of a sorter's figures that any goroutine may read.
type timeStatus struct {
	early atomic.Uint64
	late  []uint64 // by source; only the ingress uses it

	mu     sync.Mutex
	latest stats.Time
}

// newTimeStatus takes the place of an earlier executor's, and goes on from its totals.
func newTimeStatus(live *stats.Live, timing *plan.Timing) *timeStatus {
	t := &timeStatus{late: make([]uint64, len(timing.Sources)), latest: stats.Time{Sources: make([]stats.Source, len(timing.Sources)), Slowest: -1}}
	if read := live.Time.Load(); read != nil {
		t.latest = *(*read)()
		t.early.Store(t.latest.Early)
		for i, source := range t.latest.Sources {
			t.late[i] = source.Late
		}
	}
	if timing.Sorts() {
		live.Time.Store(new(t.read))
	}
	return t
}

func (t *timeStatus) read() *stats.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	copied := t.latest
	copied.Early, copied.Sources = t.early.Load(), slices.Clone(copied.Sources)
	return &copied
}

func (t *timeStatus) countLate(source int, countedBefore bool) {
	if !countedBefore {
		t.late[source]++
	}
}

// report brings the status up to date.
func (s *sorting) report() {
	s.status.mu.Lock()
	defer s.status.mu.Unlock()
	t, paused := &s.status.latest, s.g.demand.Paused
	t.Now, t.Slowest = s.g.time.Now(), s.Slowest()
	t.HeldRecords, t.HeldBytes = s.Held()
	for i := range t.Sources {
		source := &t.Sources[i]
		source.Watermark, source.Absent = s.Source(i)
		source.Late, source.Paused = s.status.late[i], i < len(paused) && paused[i]
	}
}
