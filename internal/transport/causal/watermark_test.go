package causal

import (
	"slices"
	"testing"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// sortingPair returns senders a and b, which are the sources 0 and 1 of z. a's input is retained.
func sortingPair() (r *rig, a, b, z *Endpoint) {
	r = &rig{}
	from := []Edge{edge("a"), edge("b")}
	from[0].Sources, from[0].Retained, from[1].Sources = []int{0}, true, []int{1}
	sender := Config{To: []Edge{edge("z")}, WindowBytes: 1}
	return r, r.open("a", sender), r.open("b", sender), r.open("z", Config{From: from, WindowBytes: 1})
}

func wantProgress(t *testing.T, e *Endpoint, want ...Progress) {
	t.Helper()
	var got []Progress
	for p, ok := e.NextProgress(); ok; p, ok = e.NextProgress() {
		got = append(got, p)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got the progress %+v, want %+v", got, want)
	}
}

func advance(e *Endpoint, watermark ring.Time) {
	e.Advance(watermark)
	e.Flush()
}

func TestAWatermarkIsSentOnlyOnDemandAndAskedForOnce(t *testing.T) {
	r, a, _, z := sortingPair()
	sent := func(want int) {
		t.Helper()
		if len(r.wire) != want {
			t.Fatalf("%d messages were sent, want %d", len(r.wire), want)
		}
		r.deliver()
	}
	demand := func(watermark ring.Time) { z.Demand([]ring.Time{watermark, noWant}, []bool{false, false}) }
	advance(a, 10)
	sent(0)
	demand(50)
	demand(60)
	sent(1)
	demand(20)
	sent(1)
	if a.Wanted(10) != 20 || a.Wanted(20) != noWant || !signalled(a.WantedChanged()) {
		t.Fatalf("the sender takes %d for the lowest want", a.Wanted(10))
	}
	advance(a, 15)
	sent(0)
	advance(a, 25)
	sent(1)
	wantProgress(t, z, Progress{Watermark: 25})
	advance(a, 30)
	sent(0)
	z.RepeatProgress()
	wantProgress(t, z, Progress{Watermark: 25}, Progress{Source: 1})
}

func TestAPauseStopsASenderAndMakesNothingLate(t *testing.T) {
	for name, end := range map[string]func(a, z *Endpoint){
		"it is resumed":     func(_, z *Endpoint) { z.Demand([]ring.Time{noWant, noWant}, []bool{false, false}) },
		"the sender drains": func(a, _ *Endpoint) { a.Drain() },
		"the receiver ends": func(_, z *Endpoint) { z.Stop() },
	} {
		t.Run(name, func(t *testing.T) {
			r, a, b, z := sortingPair()
			released := func() (from string) {
				for range 5 {
					r.deliver()
					if f, ok := z.Next(); ok && !f.Late {
						from += f.Peer.Stage
					}
				}
				return from
			}
			z.Demand([]ring.Time{noWant, noWant}, []bool{true, false})
			a.Advance(7)
			flush(t, a, small())
			flush(t, a, small())
			r.deliver()
			b.config.Clock.Follow(a.config.Clock.Now())
			flush(t, b, small())
			if got := released(); got != "b" || a.Room() || !a.Paused() || !z.Barrier()() {
				t.Fatalf("released %q; want only b's frame, and a stopped", got)
			}
			wantProgress(t, z)
			end(a, z)
			if got := released(); got != "aa" || a.Paused() {
				t.Fatalf("released %q, want both of a's frames", got)
			}
			wantProgress(t, z, Progress{Watermark: 7})
			r.wantEvents(t)
		})
	}
}

func TestOnlyASenderThatIsNotRetainedIsPassedOver(t *testing.T) {
	r, a, b, z := sortingPair()
	advance(b, 9)
	a.Close()
	b.Close()
	r.deliver()
	for range ticksPerWait {
		z.Tick()
	}
	wantProgress(t, z, Progress{Source: 1, Watermark: 9})
	z.Tick()
	wantProgress(t, z, Progress{Source: 1, Watermark: 9, Absent: true})
	r.open("b", Config{To: []Edge{edge("z")}, Incarnation: 2})
	wantProgress(t, z, Progress{Source: 1, Watermark: 9})
}
