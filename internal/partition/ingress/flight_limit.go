package ingress

import (
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

const (
	// The origins in flight may take the time of the fewest, and as much again, kept within these bounds.
	// The lower bound is far below a drain's time, since a kernel may become many times slower after it was timed.
	minExtraTime, maxExtraTime = 200 * time.Millisecond, time.Second

	fewestOrigins = 32
	// fewestOperations lowers that floor for heavy models. The slowest backend does so many in about half a second.
	fewestOperations = 1 << 30
	maxGrowth        = 16 // of the limit, in one step
)

// flightLimit keeps a slow kernel's backlog in the source, and out of the rings. State can be saved only while nothing
// is in flight, so a ring full of slow records would outlast a drain. For a quick kernel it soon reaches the window.
//
// Whenever the ingress is at the limit, it times how long the origins then in flight take, and scales the limit by that.
type flightLimit struct {
	origins        int // fewest ≤ origins ≤ window
	fewest, window int
	quickest       time.Duration // of all timings; for kernels that run many records at once, the time of one round

	// The timing under way: so many origins were in flight at began, and ended before end.
	began time.Time // zero if there is none
	timed int
	end   uint32
}

func newFlightLimit(g *executor.Graph, window int) flightLimit {
	operations := int64(1)
	for i := range g.Kernels {
		if p := g.Kernels[i].Def.Program; p != nil {
			operations += p.Operations
		}
	}
	fewest := min(fewestOrigins, window, int(max(fewestOperations/operations, 1)))
	for i := range g.Kernels {
		if g.Kernels[i].Options.Linger > 0 { // it waits for a full round
			fewest = window
		}
	}
	return flightLimit{origins: fewest, fewest: fewest, window: window, quickest: time.Hour}
}

// reached reports whether the ingress must wait. next is the origin of the next push.
func (l *flightLimit) reached(next uint32, inFlight int, now func() time.Time) bool {
	if !l.began.IsZero() && inFlight <= int(next-l.end) {
		took := max(now().Sub(l.began), 1)
		l.began, l.quickest = time.Time{}, min(l.quickest, took)
		allowed := l.quickest + min(max(l.quickest, minExtraTime), maxExtraTime)
		l.origins = min(max(int(float64(l.timed)*min(float64(allowed)/float64(took), maxGrowth)), l.fewest), l.window)
	}
	if inFlight < l.origins {
		return false
	}
	if l.began.IsZero() {
		l.began, l.timed, l.end = now(), inFlight, next
	}
	return true
}

// cancelTiming comes before the ingress waits for input, during which it would not see the timing end.
func (l *flightLimit) cancelTiming() { l.began = time.Time{} }
