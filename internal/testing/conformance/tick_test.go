package conformance

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/testing/conformance/flow"
)

// timers is a chain of Timer kernels with the given periods, each fed by the ticks of the one before.
// Kernel i's ticks write ring 2i+1, and its records ring 2i+2.
func timers(tb testing.TB, periods ...time.Duration) *executor.Graph {
	tb.Helper()
	timer, g := loadFlow(tb).timer, &executor.Graph{}
	from := Source(g, timer.Inputs[0].Record)
	for i, period := range periods {
		k := Add(tb, g, timer, nil, Link{Port: "alarm", Ring: from})
		k.Name, k.Tick, k.MaxKeys, from = fmt.Sprint("timer", i), period, 4096, k.Outputs[0]
	}
	return g
}

func TestATicksResultsBelongToThePeriodThatItCloses(t *testing.T) {
	var got []string
	for _, o := range agreeWithGo(t, timers(t, 10, 20), []Input{
		{Key: "a", Now: 15, Record: Bytes(flow.Alarm{Ticks: 1})},
		{Key: "b", Now: 20, Record: Bytes(flow.Alarm{Fail: true})},
		{Now: 30},
	}) {
		if o.Fault != "" {
			got = append(got, fmt.Sprintf("%s fails at %d", o.Key, o.Now))
		} else {
			call := []string{1: "first ticks", "first receives", "second ticks", "second receives"}[o.Ring]
			got = append(got, fmt.Sprintf("%s %s at %d, emits at %d", call, o.Key, As[flow.Alarm](o.Record).Seen, o.Now))
		}
	}
	want := []string{
		"first receives a at 15, emits at 15",
		"first ticks a at 20, emits at 19",
		"second receives a at 19, emits at 19",
		"second ticks a at 20, emits at 19",
		"first receives b at 20, emits at 20",
		"b fails at 29",
	}
	if !slices.Equal(got, want) {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}
