package causal

import (
	"testing"
	"time"

	"github.com/ringbus/ringbus/hlc"
)

func TestReclaimWaitsOutItsTimeout(t *testing.T) {
	e := New(Config{
		Self: Address{Stage: "a"}, Incarnation: 1, MaxPayload: 1 << 10, WindowBytes: 1, Clock: hlc.New(nil, time.Second),
		To:   []Edge{{Stage: "b", Partitions: 1, Links: map[uint16]Link{0: {RecordBytes: 1}}}},
		Send: func(Address, []byte) {}, Report: func(Event) {},
	})
	if err := e.Add(0, 0, 0, &Record{Data: []byte{1}}); err != nil {
		t.Fatal(err)
	}
	e.Flush()
	const timeout = 3 // periods
	holdsFor := func(ticks int) {
		t.Helper()
		for range ticks {
			if e.Tick(); len(e.Reclaim(timeout*e.Period())) > 0 || e.Room() {
				t.Fatal("the record was given up too soon")
			}
		}
	}
	holdsFor(ticksPerWait + timeout)
	e.ResetAbsence()
	holdsFor(timeout)
	e.Tick()
	if unsent := e.Reclaim(timeout * e.Period()); len(unsent) != 1 || unsent[0].Records != 1 || !e.Room() || !e.Delivered() {
		t.Errorf("got %+v back, want the record, and nothing more to wait for", unsent)
	}
}
