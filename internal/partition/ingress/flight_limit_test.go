package ingress

import (
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

func TestTheFlightLimitFollowsTheKernelsSpeed(t *testing.T) {
	const window = 1 << 14
	for name, c := range map[string]struct {
		takes       func(origins int) time.Duration
		least, most int
		operations  int64 // of a model
	}{
		"quick":                  {func(n int) time.Duration { return time.Duration(n) * time.Microsecond }, window, window, 0},
		"a millisecond each":     {func(n int) time.Duration { return time.Duration(n) * time.Millisecond }, 200, 250, 0},
		"slow":                   {func(n int) time.Duration { return time.Duration(n) * 10 * time.Millisecond }, 60, 70, 0},
		"very slow":              {func(n int) time.Duration { return time.Duration(n) * time.Second }, fewestOrigins, fewestOrigins + 1, 0},
		"slow, a thousand wide":  {func(n int) time.Duration { return time.Duration((n+999)/1000) * 3 * time.Second }, 600, 1400, 0},
		"a heavy model":          {func(n int) time.Duration { return time.Duration(n) * 600 * time.Millisecond }, 1, 3, 1e10},
		"a heavy model on a GPU": {func(n int) time.Duration { return time.Duration((n+999)/1000) * 500 * time.Millisecond }, 1000, 2000, 1e10},
	} {
		g := &executor.Graph{Kernels: []executor.Kernel{{Def: &lang.Kernel{Program: &program.Program{Operations: c.operations}}}}}
		l, now, next := newFlightLimit(g, window), time.Unix(1, 0), uint32(1<<32-100)
		for range 30 {
			inFlight := 0
			for ; !l.reached(next, inFlight, func() time.Time { return now }); next++ {
				inFlight++
			}
			now = now.Add(c.takes(inFlight))
		}
		if l.origins < c.least || l.origins > c.most {
			t.Errorf("%s: the limit is %d, want %d to %d", name, l.origins, c.least, c.most)
		}
	}
}
