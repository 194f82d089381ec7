package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/testing/conformance/flow"
	"github.com/ringbus/ringbus/ringkernel/ring"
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

func alarm(now ring.Time, key string, ticks uint32) Input {
	return Input{Key: key, Now: now, Record: Bytes(flow.Alarm{Ticks: ticks})}
}

// tickRun is what came of some inputs.
type tickRun struct {
	outputs     []Output
	tickOrigins int
	cuts        []string
	states      []executor.KernelState
}

// runTicks is resume, which also notes how the inlet ticked. Nil states are empty.
func runTicks(tb testing.TB, backend executor.Backend, g *executor.Graph, states []executor.KernelState, inputs []Input, from int) (r tickRun) {
	tb.Helper()
	p, stop := Start(tb, backend, g)
	defer stop()
	p.Inlet.OnGapCut = func(kernel string, skipped int64) { r.cuts = append(r.cuts, fmt.Sprint(kernel, " skips ", skipped)) }
	var err error
	if states != nil {
		err = p.Restore(tb.Context(), states)
	}
	if err == nil {
		r.outputs, err = Drive(p, g, inputs, from)
	}
	if err == nil {
		r.states, err = p.Save(tb.Context())
	}
	if err != nil {
		tb.Fatalf("%s %+v: %v", backend.Name(), backend, err)
	}
	r.tickOrigins = int(p.Inlet.Origin()-shm.Start) - (len(inputs) - from) - 1 // End takes an origin too
	return r
}

func TestEveryPeriodTicksUpToTheBoundOfAGap(t *testing.T) {
	const most = executor.MaxGapPeriods
	for _, c := range []struct {
		periods, ticks int
		cuts           []string
	}{
		{5000, 5000, nil},
		{most + 1, most + 1, nil},
		{3 * most, most + 1, []string{"timer0 skips 1999999"}},
	} {
		if c.periods > most && testing.Short() {
			continue
		}
		g := timers(t, 10)
		g.Kernels[0].MaxKeys, g.Rings[1].Egress = 1, c.periods < most // a million results would be slow to collect
		end := ring.Time(10 * c.periods)
		for _, backend := range Backends(t) {
			if c.periods > most && backend.Name() == "cuda" {
				continue // the bound is the inlet's alone
			}
			r := runTicks(t, backend, g, nil, []Input{alarm(5, "a", 4*most), {Now: end + 5}}, 0)
			ticks := 4*most - int(As[flow.Alarm](r.states[0].Entries[g.Kernels[0].EntryStride()-len(Bytes(flow.Alarm{})):]).Ticks)
			if ticks != c.ticks || !slices.Equal(r.cuts, c.cuts) {
				t.Errorf("%s ticked %d of %d periods, and reported %q", backend.Name(), ticks, c.periods, r.cuts)
			}
			if last := r.outputs[len(r.outputs)-1]; g.Rings[1].Egress && last.Now != end-1 {
				t.Errorf("%s last ticked at %d, want %d", backend.Name(), last.Now, end-1)
			}
		}
	}
}

func TestPeriodsBefore1970AreAlignedToo(t *testing.T) {
	for now, want := range map[ring.Time]ring.Time{-21: -20, -20: -10, -1: 0, 0: 10} {
		p, _ := Start(t, goexec.Backend{}, timers(t, 10))
		if got := p.Inlet.NextTick(now); got != want {
			t.Errorf("the tick after %d is at %d, want %d", now, got, want)
		}
	}
}

func TestATickHasSlicesForTheEntriesInUse(t *testing.T) {
	for _, c := range []struct {
		backfills     bool
		keys, periods int
		origins       int
	}{
		{true, 0, 1, 1},
		{true, 1024, 1, 1},
		{true, 1025, 1, 2},
		{false, 1, 1, 4},
		{false, 0, 1025, 4 * 1025}, // the longest gap that stored logs have in full
	} {
		g := timers(t, 10)
		g.Backfills = c.backfills
		inputs := []Input{{Now: 1}}
		for key := range c.keys {
			inputs = append(inputs, alarm(1, strconv.Itoa(key), 1))
		}
		inputs = append(inputs, Input{Now: ring.Time(10 * c.periods)})
		for _, backend := range Backends(t) {
			if r := runTicks(t, backend, g, nil, inputs, 0); r.tickOrigins != c.origins || len(r.outputs) != 2*c.keys {
				t.Errorf("%s with %+v: %d origins and %d results", backend.Name(), c, r.tickOrigins, len(r.outputs))
			}
		}
	}
}

func TestAGapCostsLittleOnceNoKeyIsLive(t *testing.T) {
	const far = 1e15
	for name, c := range map[string]struct {
		periods []time.Duration
		ttl     time.Duration
		ticks   uint32
		want    []ring.Time // the last kernel's
	}{
		"forgotten":               {[]time.Duration{10}, 0, 3, []ring.Time{9, 19, 29}},
		"expired":                 {[]time.Duration{10}, 20, 1000, []ring.Time{9, 19}},
		"fed by a slower kernel":  {[]time.Duration{1e9, 7}, 0, 2, []ring.Time{1e9, 2e9 + 1}},
		"fed by a quicker kernel": {[]time.Duration{10, 1e9}, 0, 2, []ring.Time{1e9 - 1}},
		"fed by way of another":   {[]time.Duration{1e9, 10, 10}, 0, 2, []ring.Time{1e9 - 1, 2e9 - 1}},
	} {
		g := timers(t, c.periods...)
		g.Backfills, g.Kernels[0].TTL = true, c.ttl
		for _, backend := range Backends(t) {
			r := runTicks(t, backend, g, nil, []Input{alarm(5, "a", c.ticks), {Now: far}}, 0)
			var got []ring.Time
			for _, o := range r.outputs {
				if o.Ring == len(g.Rings)-2 {
					got = append(got, o.Now)
				}
			}
			if !slices.Equal(got, c.want) || r.tickOrigins > 100 || r.cuts != nil {
				t.Errorf("%s, %s: ticks at %d, want %d; %d origins; %q", name, backend.Name(), got, c.want, r.tickOrigins, r.cuts)
			}
		}
	}
}

func TestASkippedTickDoesNotPassForAKernelWithNoKeys(t *testing.T) {
	for _, backend := range everyBackend(t) {
		g := timers(t, 10)
		g.Backfills = true
		p, _ := Start(t, backend, g)
		key := []byte("a")
		p.Inlet.NextTick(1)
		copy(p.Inlet.Record(0), Bytes(flow.Alarm{Ticks: 2}))
		p.Inlet.Push(key, 1, 1, 0)
		p.Inlet.SkipTick(1, 1e6)
		p.Inlet.SkipTick(1, 1e6)
		got, err := Drive(p, g, []Input{{Now: 1e6}}, 0)
		if err != nil || len(got) != 3 || got[1].Now != 29 || got[2].Now != 39 {
			t.Errorf("%s gave %+v, %v", backend.Name(), got, err)
		}
	}
}

func TestATickFindsTheLiveKeysAmongManyForgotten(t *testing.T) {
	const keys = 4000
	var inputs []Input
	for key := range keys {
		inputs = append(inputs, alarm(1, strconv.Itoa(key), 1))
	}
	inputs = append(inputs, alarm(1, "2047", 6))
	want := []string{"2047", "2047", "2047", "2047", "2047"}
	for key := keys - 1; key > 0; key -= 85 { // by then no call has come near it for some periods
		inputs = append(inputs, alarm(ring.Time(100+(keys-key)/85*40), strconv.Itoa(key), 2))
		want = append(want, strconv.Itoa(key), strconv.Itoa(key))
	}
	var got []string
	for _, o := range agreeWithGo(t, timers(t, 10), append(inputs, Input{Now: 2100})) {
		if o.Ring == 1 && o.Now > 10 {
			got = append(got, o.Key)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

// burstyAlarms returns bursts of keys, some larger than a slice, with gaps of many lengths between them.
func burstyAlarms(random *rand.Rand) (inputs []Input) {
	now := ring.Time(1)
	for burst := range 12 {
		first, ticks := random.IntN(1500), 1+uint32(random.IntN(4))
		for key := range []int{1, 300, 3, 1500}[burst%4] {
			now += ring.Time(random.IntN(1000) / 999 * 10)
			inputs = append(inputs, alarm(now, strconv.Itoa(first+key), ticks))
		}
		inputs = append(inputs, alarm(now, "slow", uint32(1+random.IntN(40))))
		now += ring.Time(random.IntN(1 << random.IntN(17)))
	}
	return append(inputs, Input{Now: now + 20_000})
}

// Skipping periods and slices changes no result, and a replay on any backend, from any save, has the same origins.
func TestABackfillEqualsTickingEveryPeriodAndReplaysAlike(t *testing.T) {
	for seed, periods := range [][]time.Duration{{10}, {10, 10}, {700, 10, 30}, {10, 900, 7}} {
		inputs := burstyAlarms(rand.New(rand.NewPCG(3, uint64(seed))))
		var stepped []Input // with no gap of more than a period
		for i, in := range inputs {
			for now := inputs[max(i-1, 0)].Now; now < in.Now; now += 7 {
				stepped = append(stepped, Input{Now: now})
			}
			stepped = append(stepped, in)
		}
		g := timers(t, periods...)
		g.Kernels[0].TTL = time.Duration(seed % 2 * 35)
		want := runTicks(t, goexec.Backend{}, g, nil, stepped, 0)
		g.Backfills = true
		whole := runTicks(t, goexec.Backend{}, g, nil, inputs, 0)
		if used := len(whole.states[0].Entries) / g.Kernels[0].EntryStride(); used <= 1024 || whole.tickOrigins > want.tickOrigins/4 {
			t.Errorf("periods %d: the workload is too tame: %d entries, %d origins of %d", periods, used, whole.tickOrigins, want.tickOrigins)
		}
		for _, backend := range everyBackend(t) {
			if backend == Sanitised && seed != 1 { // it is slow
				continue
			}
			half := len(inputs) / 2
			before := runTicks(t, backend, g, nil, inputs[:half], 0)
			after := runTicks(t, backend, g, before.states, inputs, half)
			got := slices.Concat(before.outputs, after.outputs)
			for i := range min(len(got), len(want.outputs)) {
				got[i].Input = want.outputs[i].Input
			}
			if difference := Differ(want.outputs, got); difference != "" {
				t.Errorf("periods %d on %s %+v: %s", periods, backend.Name(), backend, difference)
			}
			if origins := before.tickOrigins + after.tickOrigins; origins != whole.tickOrigins {
				t.Errorf("periods %d on %s %+v: %d origins, want %d", periods, backend.Name(), backend, origins, whole.tickOrigins)
			}
		}
	}
}

func TestADenseBackfillDoesNotWaitForItsTicks(t *testing.T) {
	g := timers(t, 10, 20)
	g.Backfills = true
	p, _ := Start(t, goexec.Backend{}, g)
	for now := ring.Time(1); now < 3000; now += 10 { // nothing is released
		for p.Inlet.NextTick(now) <= now {
			if !p.Inlet.TickReady() {
				t.Fatalf("the tick before %d waits", now)
			}
			p.Inlet.PushTick(1, now)
		}
		p.Inlet.Push(lineKey, 1, now, 0)
	}
}

// A kernel that changes keys can make more of them than there are origins in flight.
func TestATickWaitsForKeysThatAnEarlierKernelMayMake(t *testing.T) {
	g := diamond(t, shape{maxKeys: 4096})
	g.Backfills = true
	p, _ := Start(t, goexec.Backend{}, g)
	p.Inlet.NextTick(1)
	for range 400 { // each may become three records
		p.Inlet.Push(lineKey, 1, 1, 0)
	}
	if p.Inlet.TickReady() {
		t.Error("the tick does not wait")
	}
}

// BenchmarkDenseBackfill has one record in each period, and tables of the default size.
func BenchmarkDenseBackfill(b *testing.B) {
	for _, c := range []struct {
		name               string
		backfills          bool
		kernels, forgotten int
	}{
		{"reserved", false, 1, 0},
		{"used", true, 1, 0},
		{"chained", true, 2, 0},
		{"forgotten", true, 1, 500_000},
	} {
		g := timers(b, slices.Repeat([]time.Duration{10}, c.kernels)...)
		g.Backfills = c.backfills
		for i := range g.Kernels {
			g.Kernels[i].MaxKeys = 0
		}
		var earlier []Input
		for key := range c.forgotten {
			earlier = append(earlier, alarm(1, strconv.Itoa(key), 1))
		}
		states := runTicks(b, goexec.Backend{}, g, nil, append(earlier, Input{Now: 10}), 0).states
		for _, backend := range Backends(b) {
			b.Run(c.name+"/"+backend.Name(), func(b *testing.B) {
				p, _ := Start(b, backend, g)
				if err := p.Restore(b.Context(), states); err != nil {
					b.Fatal(err)
				}
				inputs := slices.Repeat([]Input{alarm(0, "a", 1)}, b.N)
				for i := range inputs {
					inputs[i].Now = ring.Time(10 + 10*i)
				}
				b.ResetTimer()
				if outputs, err := Drive(p, g, inputs, 0); err != nil || len(outputs) != 1+2*c.kernels*(b.N-1) {
					b.Fatalf("%d results of %d periods: %v", len(outputs), b.N, err)
				}
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "periods/s")
			})
		}
	}
}
