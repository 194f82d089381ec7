package ingress

import (
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

func TestTheFlightLimitFollowsTheKernelsSpeed(t *testing.T) {
	const window = 1 << 14
	for name, c := range map[string]struct {
		takes       func(origins int) time.Duration
		least, most int
	}{
		"quick":                 {func(n int) time.Duration { return time.Duration(n) * time.Microsecond }, window, window},
		"slow":                  {func(n int) time.Duration { return time.Duration(n) * 10 * time.Millisecond }, 100, 150},
		"very slow":             {func(n int) time.Duration { return time.Duration(n) * time.Second }, fewestOrigins, fewestOrigins + 1},
		"slow, a thousand wide": {func(n int) time.Duration { return time.Duration((n+999)/1000) * 3 * time.Second }, 600, 1400},
	} {
		l, now, next := newFlightLimit(&executor.Graph{}, window), time.Unix(1, 0), uint32(1<<32-100)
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
