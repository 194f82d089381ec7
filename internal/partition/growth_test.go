package partition

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func TestATickCoversNewKeysThatAreStillInFlight(t *testing.T) {
	const keys = 50
	clock, p := newTestClock(), parse(windowing("1h"))
	k := &p.Stages[0].Graph.Kernels[0]
	k.MaxKeys, k.GrowTo = 4, 1000
	r := newHarness(t, &server.Options{})
	r.member = r.newMember(p, "main", memberOptions{Now: clock.Load})

	// The go backend runs kernels only once the egress asks for results, and this dead letter keeps it from that.
	resume := r.stalling.stall()
	run(t, r.Runner)
	r.send("in", "malformed")
	eventually.True(t, "the dead letter is in", func() bool { return r.Counters().In == 1 })
	var records []string
	for i := range keys {
		records = append(records, `{"id":"`+strconv.Itoa(i)+`","value":1}`)
	}
	r.send("in", "["+strings.Join(records, ",")+"]")
	eventually.True(t, "the records are in", func() bool { return r.Counters().In == 1+keys })
	clock.Add(int64(time.Hour))
	r.send("in", `{"id":"0","value":1}`)
	r.check(r.client.Flush())
	resume()
	if got := len(r.drained()); got != 1+keys {
		t.Errorf("got %d messages, want the dead letter and %d summaries", got, keys)
	}
}
