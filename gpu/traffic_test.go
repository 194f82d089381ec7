//go:build cuda

package gpu_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/testing/conformance"
)

// These tests hold the runtime to the emulator's counts, which testdata/emulator/traffic.h defines.

type traffic struct{ trips, read, written, requests, stored, barriers int }

// meter is a pipeline of one kernel on the emulator.
type meter struct {
	*executor.Instance
	stage  *plan.Stage
	rounds func() []string
}

// startMeter runs the kernel that has the given settings, between two subjects.
func startMeter(t *testing.T, settings string) meter {
	t.Helper()
	emulate(t, map[string]int{"traffic": 1})
	m := meter{rounds: logCalls(t, `round .*`)}
	m.stage = must(plan.Parse("test.yaml", []byte(`
name: test
topics: {inputs: {subject: in}, outputs: {subject: out}}
kernels:
  tested: {subscribes: [inputs], publishes: [outputs], `+settings+`}
`), plan.Options{})).Stages[0]
	m.Instance, _ = conformance.Start(t, cuda.Backend{}, m.stage.Graph)
	return m
}

// send flushes some copies of a record at once, and returns what it took to handle them.
func (m meter) send(t *testing.T, copies int, payload string) (sum traffic) {
	t.Helper()
	input, key := m.stage.Inputs[0], []byte("key")
	for decoder := input.Codec.NewDecoder(); copies > 0; copies-- {
		decoder.Reset([]byte(payload))
		if err := decoder.Next([][]byte{m.Inlet.Record(input.Rings[0])}); err != nil {
			t.Fatal(err)
		}
		m.Inlet.Push(key, 1, 1, input.Rings[0])
	}
	m.Inlet.Flush()
	for to := m.Inlet.Origin() - 1; to != m.Inlet.Origin(); m.Outlet.Release() {
		var origin uint32
		var err error
		if origin, to, err = m.Outlet.Take(); err != nil {
			t.Fatal(err)
		}
		for ; origin != to; origin++ {
			for r := m.Outlet.Next(origin); r != nil; r = m.Outlet.Next(origin) {
				if r.Fault != nil {
					t.Fatal(r.Fault.Describe())
				}
			}
		}
	}
	for _, line := range m.rounds() {
		var r traffic
		must(fmt.Sscanf(line, "round trips=%d read=%d written=%d requests=%d stored=%d barriers=%d",
			&r.trips, &r.read, &r.written, &r.requests, &r.stored, &r.barriers))
		sum = traffic{sum.trips + r.trips, sum.read + r.read, sum.written + r.written, sum.requests + r.requests, sum.stored + r.stored, sum.barriers + r.barriers}
	}
	return sum
}

// steady is send once the kernel is warm. A poll may fall between the host's stores to two rings, so it takes the best of a few.
func (m meter) steady(t *testing.T, copies int, payload string) traffic {
	t.Helper()
	m.send(t, copies, payload)
	tries := make([]traffic, 5)
	for i := range tries {
		tries[i] = m.send(t, copies, payload)
	}
	best := slices.MinFunc(tries, func(a, b traffic) int { return a.trips - b.trips })
	t.Logf("%d at once: %+v", copies, best)
	return best
}

func numbers(n int) string { return "[1" + strings.Repeat(",2", n-1) + "]" }

func between(t *testing.T, what string, got, least, most int) {
	t.Helper()
	if got < least || got > most {
		t.Errorf("%s: %d, want %d to %d", what, got, least, most)
	}
}

// The probe's kernel also takes three trips: a poll, the slot and a fence.
func TestALoneMessageTakesThreeTrips(t *testing.T) {
	t.Run("one ring", func(t *testing.T) {
		got := startMeter(t, "use: ../internal/testing/conformance/flow/flow.go:Relay").steady(t, 1, `{"words":`+numbers(8)+"}")
		between(t, "trips", got.trips, 3, 3)
		between(t, "bytes read", got.read, 152, 152)
		between(t, "requests, of which two or three are the slot, and the rest heads and the report", got.requests, 6, 8)
		between(t, "bytes stored in device memory, where only the cursor is", got.stored, 8, 8)
	})
	t.Run("with ticks", func(t *testing.T) {
		got := startMeter(t, "use: window, tick: 1h").steady(t, 1, `{"value":1}`)
		between(t, "trips, with no result to fence", got.trips, 2, 2)
	})
}

func TestOptionTakesOneBarrierAStep(t *testing.T) {
	const steps = 512
	const option = `{"call":false,"american":true,"spot":36,"strike":40,"rate":0.06,"yield":0,"vol":0.2,"years":1}`
	got := startMeter(t, fmt.Sprintf("use: option, params: {steps: %d}", steps)).steady(t, 1, option)
	between(t, "barriers", got.barriers, steps, steps+steps/6)
}

func TestATeamReadsALargeRecordOnceAndOnlyWhatIsUsed(t *testing.T) {
	m := startMeter(t, "use: spectrum")
	for _, c := range []struct{ copies, samples int }{{1, 4096}, {1, 100}, {3, 100}} {
		got := m.send(t, c.copies, `{"rate":1000,"samples":`+numbers(c.samples)+"}")
		t.Logf("%+v: %+v", c, got)
		between(t, "bytes read", got.read/c.copies, 8*c.samples, 8*c.samples+128)
		between(t, "bytes stored in device memory", got.stored/c.copies, 0, 512)
	}
}

func TestOnlyTheUsedPartOfAnArrayCrossesTheBus(t *testing.T) {
	parcel := `{"Sum":0,"Tag":0,"Bytes":` + numbers(100) + `,"Inner":{"Values":` + numbers(25) + "}}"
	const used, rest = 200, 200 // bytes of the arrays; and of the slot's head, the other fields and the report
	for _, name := range []string{"Alone", "Together"} {
		t.Run(name, func(t *testing.T) {
			m := startMeter(t, "use: ../internal/testing/conformance/testdata/counted/counted.go:"+name)
			for _, copies := range []int{1, 5} {
				got := m.steady(t, copies, parcel)
				between(t, "bytes read", got.read/copies, used, used+rest)
				between(t, "bytes written", got.written/copies, used, used+rest)
			}
		})
	}
}
