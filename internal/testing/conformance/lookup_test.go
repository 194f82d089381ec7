package conformance

import (
	_ "embed"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/lookup"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/testing/conformance/testdata/lookups"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

//go:embed testdata/lookups/lookups.go
var lookupsSource []byte

// The ingress rings of lookupStage, and the places of its kernels.
const (
	paymentRing = iota
	shopRing
	flagRing
	vectorRing

	enrichAt, basketAt = 1, 2
)

// lookupStage has a lookup with two feeds, a ring that feeds two lookups, a file, and a kernel that feeds a lookup.
// Every test uses it, so that they share one compilation.
func lookupStage(t *testing.T, maxRows int, s shape) *executor.Graph {
	t.Helper()
	editor := compileIn(t, "lookups.go", lookupsSource, lang.Stateless((*lookups.Editor).OnPayment))
	enrich := compileIn(t, "lookups.go", lookupsSource, lang.Stateful((*lookups.Enrich).OnPayment), lang.Tick((*lookups.Enrich).Tick))
	basket := compileIn(t, "lookups.go", lookupsSource, lang.Stateless((*lookups.Basket).OnPayment))
	g := &executor.Graph{}
	for _, record := range []*schema.Type{editor.Inputs[0].Record, enrich.Lookups[0].Update, enrich.Lookups[1].Update, basket.Lookups[0].Update} {
		Source(g, record)
	}
	feed := func(port, ring int) executor.Input {
		return executor.Input{Ring: ring, Port: port, Projection: schema.Identity(g.Rings[ring].Record)}
	}
	edited := Add(t, g, editor, nil, Link{Port: "payment", Ring: paymentRing}).Outputs
	edits, err := schema.Project(editor.Outputs[0].Record, enrich.Lookups[1].Update, nil)
	if err != nil {
		t.Fatal(err)
	}
	g.Rings[edited[0]].Egress, g.Rings[edited[1]].Egress = false, false

	k := Add(t, g, enrich, nil, Link{Port: "payment", Ring: edited[1]})
	k.Tick = time.Second
	k.Lookups = []executor.Lookup{{MaxRows: maxRows}, {MaxRows: maxRows}, {File: listedShops(t, 500)}}
	k.Updates = []executor.Input{feed(0, shopRing), {Ring: edited[0], Port: 1, Projection: edits}, feed(1, flagRing)}

	k = Add(t, g, basket, nil, Link{Port: "payment", Ring: paymentRing})
	k.Lookups = []executor.Lookup{{MaxRows: min(maxRows, 1000)}, {MaxRows: maxRows}}
	k.Updates = []executor.Input{feed(0, vectorRing), feed(1, shopRing)}
	s.maxKeys = 2048
	s.apply(g)
	return g
}

// listedShops returns a file's table, with every other one of the first keys.
func listedShops(t *testing.T, keys int) *lookup.Table {
	t.Helper()
	rows := &lookup.Rows{RowBytes: len(Bytes(lookups.Shop{}))}
	for i := 0; i < keys; i += 2 {
		copy(rows.Add([]byte(lookupKey(i))), Bytes(lookups.Shop{Risk: float64(i)}))
	}
	table, err := lookup.Build(rows)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

// lookupKey returns keys of every length, of which many start with another.
func lookupKey(i int) string {
	if i == 0 {
		return ""
	}
	key := strconv.Itoa(i/3) + strings.Repeat("k", i%3*(i/3%31+1))
	return key[:min(len(key), ring.MaxText)]
}

// change returns the input that puts or deletes a row, as a lookup's Update type lays it out.
func change[Row any](ring int, key string, row Row, deletes bool) Input {
	return Input{Ring: ring, Key: key, Record: append(Bytes(row), Bytes(deletes)...)}
}

func payment(card, shop string, amount int64) Input {
	return Input{Ring: paymentRing, Key: card, Record: Bytes(lookups.Payment{Amount: amount, Shop: ring.TextOf(shop)})}
}

// lookupInputs returns runs of payments, puts and deletes, in which the tables fill and empty several times.
func lookupInputs(random *rand.Rand, count, keys int) (inputs []Input) {
	key := func() string { return lookupKey(random.IntN(keys)) }
	for stamp := uint64(1 << 60); len(inputs) < count; {
		kind := random.IntN(5)
		for range 1 + random.IntN(2)*random.IntN(count/40) {
			deletes := random.IntN(10) < []int{1, 8}[len(inputs)*5/count%2]
			var in Input
			switch kind {
			case shopRing:
				in = change(kind, key(), struct {
					Risk float64
					Tier int64 // with its padding
				}{random.Float64(), random.Int64N(100)}, deletes)
			case flagRing:
				in = change(kind, key(), [2]int16{int16(random.IntN(2)), int16(random.Int32())}, deletes)
			case vectorRing:
				row := lookups.Vector{Name: ring.TextOf(key())}
				for i := range row.Values {
					row.Values[i] = random.Float32()
				}
				in = change(kind, key(), row, deletes)
			default:
				in = payment(key(), key(), random.Int64N(1000))
			}
			stamp += uint64(random.IntN(2) * random.IntN(12))
			in.Stamp, in.Now = stamp, 1e18+ring.Time(len(inputs)*5/count)*1e9
			inputs = append(inputs, in)
		}
	}
	return inputs[:count]
}

// enriched describes what Enrich made of some inputs.
func enriched(g *executor.Graph, outputs []Output) string {
	var words []string
	for _, o := range outputs {
		if code, _, failed := strings.Cut(o.Fault, ":"); failed {
			words = append(words, o.Key+"!"+code)
		} else if o.Ring == g.Kernels[enrichAt].Outputs[0] {
			s := As[lookups.Scored](o.Record)
			words = append(words, fmt.Sprintf("%t:%d/%d/%g", s.Found, s.Shop.Tier, s.Flag.Level, s.Listed.Risk))
		}
	}
	return strings.Join(words, " ")
}

func TestALookupFollowsItsUpdates(t *testing.T) {
	put := func(key string, tier int16) Input { return change(shopRing, key, lookups.Shop{Tier: tier}, false) }
	remove := func(key string) Input { return change(shopRing, key, lookups.Shop{}, true) }
	g := lookupStage(t, 2, shape{})
	got := enriched(g, agreeWithGo(t, g, []Input{
		payment("c", "a", 1), put("a", 1), payment("c", "a", 1), payment(lookupKey(4), "ab", 1),
		put("ab", 2), put("b", 3), put("a", 4), payment("c", "a", 1), payment("c", "b", 1), // at the limit, only a new key fails
		remove("a"), remove("absent"), put("b", 5), payment("c", "a", 1), payment("c", "b", 1),
		payment("c", "ab", 9), payment("c", "ab", 900), // each edits its shop's flag, and the second's edit of its card does not fit
		put("b", 6), payment("c", "b", 1),
	}))
	want := "false:0/0/0 true:1/0/0 false:0/0/4 b!too_many_rows b!too_many_rows true:4/0/0 false:0/0/0 false:0/0/0 true:5/0/0 " +
		"true:2/9/0 c!out_of_range true:2/900/0 c!failed"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestLookupsDoNotDependOnRingsRoundsOrOptions(t *testing.T) {
	shapes := []shape{{}, {capacity: 1}, {capacity: 8, batch: 3}, {options: []lang.Options{batching, eventful, everything}}, {options: []lang.Options{continuous, onHost}}}
	for seed, c := range []struct{ maxRows, keys, inputs int }{{20, 60, 800}, {3000, 1500, 8000}} {
		inputs := lookupInputs(rand.New(rand.NewPCG(16, uint64(seed))), c.inputs, c.keys)
		if seed > 0 {
			shapes = shapes[:1]
		}
		for _, s := range shapes {
			codes := map[string]bool{}
			for _, o := range agreeWithGo(t, lookupStage(t, c.maxRows, s), inputs) {
				code, _, _ := strings.Cut(o.Fault, ":")
				codes[code] = true
			}
			if !codes["failed"] || !codes["out_of_range"] || codes["too_many_rows"] != (c.maxRows < c.keys) {
				t.Errorf("%+v gave only these faults: %v", c, codes)
			}
		}
	}
}

func TestSavedLookupsCarryOnAnywhere(t *testing.T) {
	const third = 1500
	g, inputs := lookupStage(t, 200, shape{}), lookupInputs(rand.New(rand.NewPCG(16, 9)), 3*third, 400)
	states, whole := make([]executor.KernelState, len(g.Kernels)), Run(t, goexec.Backend{}, g, inputs)
	for from := 0; from < len(inputs); from += third {
		to := from + third
		want := slices.DeleteFunc(slices.Clone(whole), func(o Output) bool { return o.Input < from || o.Input >= to })
		_, wantStates := resume(t, goexec.Backend{}, g, make([]executor.KernelState, len(g.Kernels)), inputs[:to], 0)
		for _, backend := range everyBackend(t) {
			got, gotStates := resume(t, backend, g, states, inputs[:to], from)
			if difference := Differ(want, got); difference != "" {
				t.Fatalf("%s %+v, from input %d: %s", backend.Name(), backend, from, difference)
			}
			if !slices.EqualFunc(wantStates, gotStates, sameState) {
				t.Fatalf("%s %+v saved another state after input %d", backend.Name(), backend, to)
			}
		}
		states = wantStates
	}
	if saved := states[enrichAt].Lookups; saved[0].Count == 0 || saved[2] != nil || states[basketAt].Lookups[0].Count == 0 {
		t.Errorf("want the rows of each lookup but the file's, also of a kernel with no state; got %v", saved)
	}
}

// loadShops returns the inputs that put some shops, whose keys have 10 bytes.
func loadShops(count int) []Input {
	inputs := make([]Input, count)
	for i := range inputs {
		inputs[i] = change(shopRing, fmt.Sprintf("shop%06d", i), lookups.Shop{Tier: int16(i % 5)}, false)
	}
	return inputs
}

// The table is larger than the transfer buffer and a huge page, and large enough for its rows to be prefetched.
func TestALargeLookupLoadsInFewRoundsAndIsRestored(t *testing.T) {
	const rows = 100_000
	g, inputs := lookupStage(t, rows, shape{}), loadShops(rows)
	var want []string
	for i := 0; i < rows; i += 499 {
		inputs, want = append(inputs, payment("c", inputs[i].Key, 1)), append(want, fmt.Sprintf("true:%d/0/0", i%5))
	}
	for _, backend := range Backends(t) {
		p, stop := Start(t, backend, g)
		_, err := Drive(p, g, inputs[:rows], 0)
		if err != nil {
			t.Fatal(err)
		}
		states, err := p.Save(t.Context())
		if stats := p.Stats().Kernels[enrichAt]; err != nil || !reflect.DeepEqual(stats.Rows, []int{rows, 0, 0}) || stats.Rounds > rows/100 {
			t.Fatalf("%s: %v, with %+v", backend.Name(), err, stats)
		}
		stop()
		if got, _ := resume(t, backend, g, states, inputs, rows); enriched(g, got) != strings.Join(want, " ") {
			t.Errorf("%s gave %s", backend.Name(), enriched(g, got))
		}
	}
}

func TestRestoreRefusesRowsThatItCouldMisread(t *testing.T) {
	g := lookupStage(t, 3, shape{})
	for want, spoil := range map[string]func([]*lookup.Rows){
		"has 4 rows, and max_rows is 3":  func(l []*lookup.Rows) { l[0].Add([]byte("b")); l[0].Add([]byte("c")) },
		`"shop000001" has two rows`:      func(l []*lookup.Rows) { l[0].Add([]byte("shop000001")) },
		"its rows are malformed":         func(l []*lookup.Rows) { l[0].Data = l[0].Data[1:] },
		"are not those of lookup flags":  func(l []*lookup.Rows) { l[1] = l[0] },
		"are not those of lookup listed": func(l []*lookup.Rows) { l[2] = l[0] },
	} {
		_, states := resume(t, goexec.Backend{}, g, make([]executor.KernelState, len(g.Kernels)), loadShops(2), 0)
		spoil(states[enrichAt].Lookups)
		p, _ := Start(t, goexec.Backend{}, g)
		expectError(t, p.Restore(t.Context(), states), want)
	}
}

func TestASwapReplacesAFilesRowsAndKeepsTheOthers(t *testing.T) {
	version := func(t *testing.T, listed int) *executor.Graph {
		t.Helper()
		g := lookupStage(t, 10, shape{})
		g.Kernels[enrichAt].Lookups[2].File = listedShops(t, listed)
		var err error
		g.Code, err = cppgen.Graph(g)
		succeed(t, err)
		return g
	}
	first := func(t *testing.T) *executor.Graph { t.Helper(); return version(t, 500) }
	eachSession(t, everyBackend(t), first, func(t *testing.T, session executor.Session, g *executor.Graph) {
		p, _ := Start(t, session, g)
		pay, next := payment(lookupKey(700), "a", 1), version(t, 5000)
		before := enriched(g, exchange(t, p, []Input{change(shopRing, "a", lookups.Shop{Tier: 3}, false), pay}))
		succeed(t, session.Revise(t.Context(), []executor.Revision{{From: g, To: next}}))
		swapTo(t, p, next)
		if after := enriched(g, exchange(t, p, []Input{pay})); before != "true:3/0/0" || after != "true:3/0/700" {
			t.Errorf("it gave %s before the swap, and %s after", before, after)
		}
	})
}

// rating is a lone Rate, with payments on ring 0.
func rating(tb testing.TB) *executor.Graph {
	tb.Helper()
	rate, err := lang.Compile("rate", "lookups.go", lookupsSource, lang.Stateless((*lookups.Rate).OnPayment))
	if err != nil {
		tb.Fatal(err)
	}
	g, update := &executor.Graph{}, rate.Lookups[0].Update
	k := AddWithSources(tb, g, rate, nil)
	k.Lookups, k.Updates = []executor.Lookup{{}}, []executor.Input{{Ring: Source(g, update), Projection: schema.Identity(update)}}
	return g
}

// The go backend cannot interrupt a handler, so a worker closes the instance under one that hangs.
func TestAHandlerThatOutlivesItsInstanceCanReadItsLookup(t *testing.T) {
	p, stop := Start(t, goexec.Backend{}, rating(t))
	copy(p.Inlet.Record(0), payment("c", "a", -20_000_000).Record)
	p.Inlet.Push(lineKey, 1, 1, 0)
	p.Inlet.Flush()
	taken := make(chan error, 1)
	go func() {
		_, _, err := p.Outlet.Take()
		taken <- err
	}()
	eventually.True(t, "the handler runs", func() bool {
		stacks := make([]byte, 1<<20)
		return len(taken) > 0 || strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "(*Rate).OnPayment")
	})
	stop()
	succeed(t, <-taken)
}

// BenchmarkLookup measures records that each get a random row, from the inlet to the outlet. One in 1,000 is an update.
func BenchmarkLookup(b *testing.B) {
	g := rating(b)
	for _, backend := range Backends(b) {
		for _, rows := range []uint64{1000, 100_000, 1_000_000} {
			b.Run(fmt.Sprintf("%s/rows=%d", backend.Name(), rows), func(b *testing.B) {
				p, _ := Start(b, backend, g)
				benchmarkGets(b, p, g.Kernels[0].Updates[0].Ring, rows)
			})
		}
	}
}

func benchmarkGets(b *testing.B, p *executor.Instance, updates int, rows uint64) {
	b.Helper()
	keyOf := func(row uint64) ring.Text {
		return ring.TextOf(string(strconv.AppendUint(append(make([]byte, 0, 16), "shop"...), row, 10)))
	}
	put := func(row uint64) {
		record, key := p.Inlet.Record(updates), keyOf(row)
		clear(record)
		binary.LittleEndian.PutUint64(record, row)
		p.Inlet.Push(shm.FieldOf(&key).Short(), 1, 1, updates)
	}
	rowOf := func(n uint64) uint64 { return n * 0x9e3779b97f4a7c15 >> 32 % rows }
	take := func(n uint64) uint64 {
		from, to, err := p.Outlet.Take()
		if err != nil {
			b.Fatal(err)
		}
		for origin := from; origin != to; origin, n = origin+1, n+1 {
			if r := p.Outlet.Next(origin); r != nil && As[uint64](r.Record) != rowOf(n) {
				b.Fatalf("record %d got %+v", n, r)
			}
		}
		p.Outlet.Release()
		return n
	}
	began := time.Now()
	flood(b, p, int(rows), put, take)
	loading := time.Since(began)
	b.ResetTimer()
	flood(b, p, b.N, func(n uint64) {
		if n%1000 == 0 {
			put(rowOf(n))
			return
		}
		(*lookups.Payment)(unsafe.Pointer(&p.Inlet.Record(0)[0])).Shop = keyOf(rowOf(n))
		p.Inlet.Push(lineKey, 1, 1, 0)
	}, take)
	b.ReportMetric(float64(loading)/float64(rows), "load-ns/row")
}
