package eventtime

import (
	"slices"
	"testing"

	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

func TestTicksTakeTheirPlacesAmongRecords(t *testing.T) {
	const period = 10
	for name, c := range map[string]struct {
		now, ticksFrom ring.Time
		records        []ring.Time
		idleUntil      ring.Time
		want           []ring.Time // the time of each record, and of each tick negated
	}{
		"periods start at the first record": {records: []ring.Time{25, 31}, want: []ring.Time{25, -30, 31}},
		"periods start where told":          {ticksFrom: 5, records: []ring.Time{25}, want: []ring.Time{-10, -20, 25}},
		"a tick goes before its own time":   {ticksFrom: 5, records: []ring.Time{10}, want: []ring.Time{-10, 10}},
		"time never goes back":              {now: 7, ticksFrom: 7, records: []ring.Time{3, 9, 8}, want: []ring.Time{7, 9, 9}},
		"idle time stops at the last tick":  {ticksFrom: 5, idleUntil: 28, records: []ring.Time{22}, want: []ring.Time{-10, -20, 22}},
	} {
		var due ring.Time
		var got []ring.Time
		line := New(c.now, c.ticksFrom, func(from ring.Time) ring.Time {
			if due == 0 {
				due = from - from%period + period
			}
			return due
		})
		tickUntil := func(until ring.Time) {
			for line.Due(until) {
				line.Tick(until, func(ring.Time) { got, due = append(got, -due), due+period })
			}
		}
		if c.idleUntil > 0 {
			tickUntil(c.idleUntil)
		}
		for _, at := range c.records {
			line.Observe(at)
			tickUntil(line.Now())
			got = append(got, line.Now())
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestWithoutTickingKernelsNothingIsDue(t *testing.T) {
	if line := New(0, 5, nil); line.Due(Latest) || line.TickDue() != transport.Never {
		t.Errorf("a tick is due at %d", line.TickDue())
	}
}
