package conformance

import (
	_ "embed"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/testing/conformance/flow"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

//go:embed flow/flow.go
var flowSource []byte

type flowKernels struct{ fan, fold, join, teamFold, relay, spin, timer *lang.Kernel }

func loadFlow(tb testing.TB) flowKernels {
	tb.Helper()
	file, err := lang.Load("flow.go", flowSource)
	if err != nil {
		tb.Fatal(err)
	}
	bind := func(name string, methods ...lang.Method) *lang.Kernel {
		k, err := file.Bind(name, methods...)
		if err != nil {
			tb.Fatal(err)
		}
		return k
	}
	return flowKernels{
		fan:      bind("fan", lang.Stateless((*flow.Fan).OnEvent)),
		fold:     bind("fold", lang.Stateful((*flow.Fold).OnEvent), lang.Tick((*flow.Fold).Tick)),
		join:     bind("join", lang.Stateful((*flow.Join).OnLeft), lang.Stateful((*flow.Join).OnRight)),
		teamFold: bind("team_fold", lang.Stateful((*flow.TeamFold).OnTrace)),
		relay:    bind("relay", lang.Stateless((*flow.Relay).OnLine)),
		spin:     bind("spin", lang.Stateless((*flow.Spin).OnLine)),
		timer:    bind("timer", lang.Stateful((*flow.Timer).OnAlarm), lang.Tick((*flow.Timer).Tick)),
	}
}

// shape is all that a stage's results must not depend on, and then the bounds that they do.
type shape struct {
	capacity, batch int
	maxKeys         int
	ttl             time.Duration
	options         []lang.Options // given to the kernels in turn
}

// diamond has two sources, paths of unequal length that meet, a ring read twice, and one that nothing reads.
func diamond(tb testing.TB, s shape) *executor.Graph {
	tb.Helper()
	k, g := loadFlow(tb), &executor.Graph{}
	first, second := Source(g, k.fan.Inputs[0].Record), Source(g, k.fan.Inputs[0].Record)
	fan := Add(tb, g, k.fan, nil, Link{Port: "event", Ring: first}).Outputs
	fold := Add(tb, g, k.fold, nil, Link{Port: "event", Ring: fan[0]}, Link{Port: "event", Ring: second}).Outputs
	join := Add(tb, g, k.join, nil,
		Link{Port: "left", Ring: fold[0]}, Link{Port: "right", Ring: fan[0]},
		Link{Port: "left", Ring: fan[0]}, Link{Port: "right", Ring: first}).Outputs
	Add(tb, g, k.teamFold, nil, Link{Port: "trace", Ring: join[0]})
	for _, inner := range slices.Concat(fan, join) {
		g.Rings[inner].Egress = false
	}
	s.apply(g)
	g.Kernels[1].Tick = time.Second
	return g
}

func (s shape) apply(g *executor.Graph) {
	for i := range g.Rings {
		g.Rings[i].Capacity = s.capacity
	}
	for i := range g.Kernels {
		if g.Kernels[i].MaxBatch = s.batch; s.options != nil {
			g.Kernels[i].Options = s.options[i%len(s.options)]
		}
		if g.Kernels[i].Def.State != nil {
			g.Kernels[i].MaxKeys, g.Kernels[i].TTL = s.maxKeys, s.ttl
		}
	}
}

// events returns inputs of which about half have one hot key. Time moves about a second in 300 of them.
func events(random *rand.Rand, count, keys int) []Input {
	inputs := make([]Input, count)
	stamp, now := uint64(1<<60), ring.Time(1e18)
	for i := range inputs {
		stamp += uint64(random.IntN(2) * random.IntN(12))
		now += ring.Time(random.IntN(2) * random.IntN(13e6))
		key := random.IntN(2) * random.IntN(keys)
		inputs[i] = Input{Ring: random.IntN(3) / 2, Key: strings.Repeat("k", [...]int{0, 9, 27, 54, 61, 62, 250}[key%7]) + strconv.Itoa(key), Stamp: stamp, Now: now}
		if random.IntN(50) > 0 {
			inputs[i].Record = Bytes(flow.Event{
				Value: random.Uint64(), Copies: uint8(random.IntN(21) / 5),
				Rekey: random.IntN(4) == 0, Fail: random.IntN(30) == 0, Forget: random.IntN(15) == 0,
			})
		}
	}
	return inputs
}

var (
	eventful   = lang.Options{Mode: lang.Event, MaxIterations: 3}
	batching   = lang.Options{Processing: lang.Batch, Linger: 200 * time.Microsecond}
	continuous = lang.Options{Processing: lang.Continuous}
	onHost     = lang.Options{Messaging: lang.MessagingHost}
	debugged   = lang.Options{Sequential: true, Timestamps: true}
	everything = lang.Options{
		Mode: lang.Event, Processing: lang.Batch, Linger: 300 * time.Microsecond,
		Messaging: lang.MessagingHost, Sequential: true, Timestamps: true,
	}
)

func TestResultsDoNotDependOnRingsRoundsOrOptions(t *testing.T) {
	mixed := []lang.Options{batching, eventful, debugged, everything}
	usual := []shape{{}, {batch: 7}, {options: mixed}}
	extreme := append([]shape{{capacity: 1}, {capacity: 2, batch: 1}, {capacity: 8, batch: 3}, {capacity: 64}, {capacity: 1 << 17, batch: 1 << 15}}, usual...)
	every := slices.Clone(extreme)
	for batch := range 17 { // up to the first that the rings cut short
		every = append(every, shape{capacity: 16, batch: batch + 1})
	}
	for _, o := range []lang.Options{eventful, batching, continuous, onHost, {Messaging: lang.MessagingDevice}, debugged, everything} {
		every = append(every, shape{options: []lang.Options{o}}, shape{capacity: 8, batch: 3, options: []lang.Options{{}, o}})
	}
	for _, domain := range []string{"general", "actor", "graph", "spatial"} {
		o, _ := lang.Resolve(lang.Settings{"domain": {domain}})
		every = append(every, shape{capacity: o.InputQueue, batch: o.MaxBatch, options: []lang.Options{o}})
	}
	for seed, bounds := range []struct {
		name string
		shape
		inputs, keys int
		refuses      bool
		sizes        []shape
	}{
		{"roomy", shape{maxKeys: 200}, 700, 40, false, every},
		{"full", shape{maxKeys: 5}, 700, 12, true, extreme},
		{"expiring", shape{maxKeys: 16, ttl: 300 * time.Millisecond}, 700, 60, true, extreme},
		{"growing", shape{maxKeys: 2500, ttl: 20 * time.Second}, 12000, 100000, false, usual},
	} {
		t.Run(bounds.name, func(t *testing.T) {
			if bounds.name != "expiring" {
				SkipIfShort(t)
			} else if testing.Short() {
				bounds.sizes = usual
			}
			inputs := events(rand.New(rand.NewPCG(1, uint64(seed))), bounds.inputs, bounds.keys)
			want := Run(t, goexec.Backend{}, diamond(t, bounds.shape), inputs)
			refused := slices.ContainsFunc(want, func(o Output) bool { return strings.HasPrefix(o.Fault, "too_many_keys") })
			if len(want) < len(inputs) || bounds.refuses && !refused {
				t.Fatalf("the workload is too tame: %d results, refused keys: %t", len(want), refused)
			}
			for _, backend := range Backends(t) {
				for _, s := range bounds.sizes {
					s.maxKeys, s.ttl = bounds.maxKeys, bounds.ttl
					expectSame(t, want, backend, s, inputs)
				}
			}
			if !HasNative() || testing.Short() {
				return
			}
			s := bounds.shape
			expectSame(t, want, native.Backend{Blocks: 1, BlockThreads: 32}, s, inputs)
			s.options = mixed
			expectSame(t, want, native.Backend{Blocks: 3, BlockThreads: 1}, s, inputs)
			if s.capacity, s.batch = 16, 7; bounds.inputs < 1000 {
				expectSame(t, want, Sanitised, s, inputs)
			}
		})
	}
}

func expectSame(t *testing.T, want []Output, backend executor.Backend, s shape, inputs []Input) {
	t.Helper()
	if difference := Differ(want, Run(t, backend, diamond(t, s), inputs)); difference != "" {
		t.Fatalf("%s %+v with %+v: %s", backend.Name(), backend, s, difference)
	}
}

// folding is a lone Fold kernel that ticks each second.
func folding(tb testing.TB, maxKeys int, ttl time.Duration) *executor.Graph {
	tb.Helper()
	g := &executor.Graph{}
	k := AddWithSources(tb, g, loadFlow(tb).fold, nil)
	k.MaxKeys, k.TTL, k.Tick = maxKeys, ttl, time.Second
	return g
}

// summarise lists each result as key:count@milliseconds, or key!code.
func summarise(outputs []Output) string {
	var words []string
	for _, o := range outputs {
		if code, _, failed := strings.Cut(o.Fault, ":"); failed {
			words = append(words, o.Key+"!"+code)
		} else {
			words = append(words, fmt.Sprintf("%s:%d@%d", o.Key, As[flow.Trace](o.Record).Count, o.Now/1e6))
		}
	}
	return strings.Join(words, " ")
}

func at(ms ring.Time, key string, e flow.Event) Input {
	return Input{Key: key, Now: ms * 1e6, Record: Bytes(e)}
}

func TestKeysLiveAndDieAsPromised(t *testing.T) {
	plain, fail := flow.Event{}, flow.Event{Fail: true}
	for _, c := range []struct {
		name    string
		maxKeys int
		ttl     time.Duration
		inputs  []Input
		want    string
	}{
		{
			"a full table refuses new keys and keeps old ones", 2, 0,
			[]Input{at(1, "a", plain), at(2, "b", plain), at(3, "c", plain), at(4, "a", plain)},
			"a:1@1 b:1@2 c!too_many_keys a:2@4",
		},
		{
			"forgetting frees a key and its state", 1, 0,
			[]Input{at(1, "a", flow.Event{Forget: true}), at(2, "a", flow.Event{Forget: true}), at(3, "b", plain), at(4, "a", plain)},
			"a:1@1 a:1@2 b:1@3 a!too_many_keys",
		},
		{
			"inputs refresh a ttl", 1, 100 * time.Millisecond,
			[]Input{at(1, "a", plain), at(100, "a", plain), at(190, "b", plain), at(200, "a", plain), at(300, "b", plain)},
			"a:1@1 a:2@100 b!too_many_keys a:1@200 b:1@300",
		},
		{
			"ticks are aligned, come before later inputs and do not refresh a ttl", 4, 1500 * time.Millisecond,
			[]Input{at(700, "a", plain), at(1000, "b", plain), {Now: 9e9}},
			"a:1@700 a:2@999 b:1@1000 a:3@1999 b:2@1999",
		},
		{
			"a failed call changes no state and emits nothing", 1, 0,
			[]Input{at(1, "a", plain), at(2, "a", fail), at(3, "a", plain)},
			"a:1@1 a!failed a:2@3",
		},
		{
			"a failed call does not forget", 1, 0,
			[]Input{at(1, "a", plain), at(2, "a", flow.Event{Fail: true, Forget: true}), at(3, "b", plain), at(4, "a", plain)},
			"a:1@1 a!failed b!too_many_keys a:2@4",
		},
		{
			"a failed first call takes no room and gets no tick", 2, 0,
			[]Input{at(1, "a", fail), at(2, "b", fail), at(3, "c", fail), at(4, "d", plain), at(5, "e", fail), {Now: 1e9}, at(1001, "f", plain)},
			"a!failed b!failed c!failed d:1@4 e!failed d:2@999 f:1@1001",
		},
		{
			"a failed call neither refreshes a ttl nor revives a key", 1, 100 * time.Millisecond,
			[]Input{at(1, "a", plain), at(90, "a", fail), at(110, "a", plain), at(300, "a", fail), at(310, "b", plain)},
			"a:1@1 a!failed a:1@110 a!failed b:1@310",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			if got := summarise(agreeWithGo(t, folding(t, c.maxKeys, c.ttl), c.inputs)); got != c.want {
				t.Errorf("\n got %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestAnEffectIsStampedAfterItsCauseAndAllBefore(t *testing.T) {
	var inputs []Input
	for _, stamp := range []uint64{0x10ffff, 0x10ffff, 0x110000, 0x900005, 0x900005} {
		inputs = append(inputs, Input{Key: strconv.Itoa(len(inputs)), Stamp: stamp, Record: Bytes(flow.Event{})})
	}
	var got []uint64
	for _, o := range agreeWithGo(t, folding(t, 0, 0), inputs) {
		got = append(got, o.Stamp)
	}
	if want := []uint64{0x110000, 0x110001, 0x110002, 0x900006, 0x900007}; !slices.Equal(got, want) {
		t.Errorf("stamps are %x, want %x", got, want)
	}
}
