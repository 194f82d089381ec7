package conformance

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/testing/conformance/flow"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Growing shows in no result and in no saved byte: the table behaves as one that had all its keys reserved.
func TestAGrowingTableAnswersAsAReservedOne(t *testing.T) {
	SkipIfShort(t)
	const bound = 1400
	inputs := events(rand.New(rand.NewPCG(3, 4)), 5000, 100000)
	half, empty := len(inputs)/2, make([]executor.KernelState, 4)
	for _, s := range []shape{{}, {ttl: 12 * time.Second, options: []lang.Options{{}, eventful}}} {
		s.maxKeys = bound
		reserved := diamond(t, s)
		want, wantStates := resume(t, goexec.Backend{}, reserved, empty, inputs, 0)
		if used := len(wantStates[2].Entries) / reserved.Kernels[2].EntryStride(); used != bound {
			t.Fatalf("the workload is too tame: it uses %d entries", used)
		}
		s.maxKeys = 1024 // so that ticks have the same slices
		g := diamond(t, s)
		for i, keys := range map[int]int{1: 1024, 2: 7, 3: 100} {
			g.Kernels[i].MaxKeys, g.Kernels[i].GrowTo = keys, bound
		}
		for _, backend := range everyBackend(t) {
			if backend == Sanitised && s.ttl == 0 { // it is slow, and the other shape does more
				continue
			}
			got, states := resume(t, backend, g, empty, inputs[:half], 0)
			rest, states := resume(t, backend, g, states, inputs, half)
			if difference := Differ(want, append(got, rest...)); difference != "" {
				t.Fatalf("%s %+v with %+v: %s", backend.Name(), backend, s, difference)
			}
			if !slices.EqualFunc(wantStates, states, sameState) {
				t.Fatalf("%s %+v with %+v saved another state", backend.Name(), backend, s)
			}
		}
	}
}

func newKeys(from, to int, ms ring.Time) (inputs []Input) {
	for i := from; i < to; i++ {
		inputs = append(inputs, at(ms, strconv.Itoa(i), flow.Event{}))
	}
	return inputs
}

func TestATickVisitsEveryKeyOfAGrownTable(t *testing.T) {
	g := folding(t, 10, 0)
	g.Kernels[0].GrowTo = 100_000_000
	for _, backend := range Backends(t) {
		p, _ := Start(t, backend, g)
		inputs := append(newKeys(0, 95, 1), Input{Now: 1e9})
		outputs, err := Drive(p, g, inputs, 0)
		if ticks := len(outputs) - 95; err != nil || ticks != 95 {
			t.Errorf("%s ticked %d keys: %v", backend.Name(), ticks, err)
		}
		if slices := int(p.Inlet.Origin()-shm.Start) - len(inputs) - 1; slices != 10 { // End takes an origin too
			t.Errorf("%s cut the tick into %d slices", backend.Name(), slices)
		}
	}
}

// starving is a lone Fold with two keys reserved, on a machine that has memory only when it is told so.
func starving(t *testing.T, ttl time.Duration, hasMemory func() bool) *executor.Graph {
	g := folding(t, 2, ttl)
	g.Kernels[0].GrowTo, g.Kernels[0].Tick = 100, time.Hour
	g.AvailableMemory = func() int64 {
		if hasMemory() {
			return math.MaxInt64
		}
		return 0
	}
	return g
}

func TestAKeyIsRefusedWhileTheMachineHasNoMemory(t *testing.T) {
	var plain flow.Event
	inputs := []Input{
		at(1, "a", plain), at(2, "b", plain), at(3, "c", plain), at(4, "a", plain), at(5, "d", plain),
		at(502, "e", plain), at(503, "f", plain), // b has expired
		at(1100, "e", plain), at(1101, "a", plain), at(1102, "g", plain),
	}
	const want = "a:1@1 b:1@2 c!out_of_memory a:2@4 d!out_of_memory e:1@502 f!out_of_memory e:1@1100 a:1@1101 g:1@1102"
	for _, backend := range everyBackend(t) {
		asked := 0 // a refusal asks twice, with a garbage collection between
		g := starving(t, 500*time.Millisecond, func() bool { asked++; return asked > 2 })
		if got := summarise(Run(t, backend, g, inputs)); got != want {
			t.Errorf("%s %+v:\n got %s\nwant %s", backend.Name(), backend, got, want)
		}
	}
}

func TestAReplayableGraphStopsWhenTheMachineHasNoMemory(t *testing.T) {
	g := starving(t, 0, func() bool { return false })
	g.Replayable = true
	for _, backend := range everyBackend(t) {
		p, stop := Start(t, backend, g)
		outputs, err := Drive(p, g, newKeys(0, 4, 1), 0)
		if !errors.Is(err, executor.ErrNoMemory) || len(outputs) > 2 {
			t.Errorf("%s %+v gave %s and %v", backend.Name(), backend, summarise(outputs), err)
		}
		stop()
	}
}

func TestWithNoMaxKeysATableOutgrowsItsReservedKeys(t *testing.T) {
	SkipIfShort(t)
	for kernel, keys := range map[string]int{"gaussian": 4000, "ewma": 1<<20 + 100} {
		p, err := plan.Parse("p.yaml", []byte(`
name: p
topics: {in: {subject: in}, out: {subject: out}}
kernels: {k: {use: `+kernel+`, subscribes: [in], publishes: [out]}}`), plan.Options{})
		if err != nil {
			t.Fatal(err)
		}
		inputs, record := make([]Input, keys), Bytes(1.0)
		for i := range inputs {
			inputs[i] = Input{Ring: p.Stages[0].Inputs[0].Rings[0], Key: strconv.Itoa(i), Record: record}
		}
		for _, backend := range Backends(t) {
			outputs := Run(t, backend, p.Stages[0].Graph, inputs)
			if i := slices.IndexFunc(outputs, func(o Output) bool { return o.Fault != "" }); i >= 0 {
				t.Errorf("%s refused key %d: %s", backend.Name(), i+1, outputs[i].Fault)
			} else if len(outputs) != keys {
				t.Errorf("%s on %s gave %d results for %d keys", kernel, backend.Name(), len(outputs), keys)
			}
		}
	}
}
