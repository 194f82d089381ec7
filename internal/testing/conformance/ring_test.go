package conformance

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/testing/conformance/flow"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// relays is a chain of kernels that pass 64-byte records on.
func relays(tb testing.TB, kernels int) *executor.Graph {
	tb.Helper()
	g, relay := &executor.Graph{}, loadFlow(tb).relay
	from := Source(g, relay.Inputs[0].Record)
	for range kernels {
		g.Rings[from].Egress = false
		from = Add(tb, g, relay, nil, Link{Port: "line", Ring: from}).Outputs[0]
	}
	return g
}

func lineIn(record []byte) *flow.Line { return (*flow.Line)(unsafe.Pointer(&record[0])) }

func lineOf(n uint64) flow.Line { return flow.Line{Words: [8]uint64{n, 1, 2, 3, 4, 5, 6, ^n}} }

var lineKey = []byte("line")

func pushLine(inlet *executor.Inlet, n uint64) {
	*lineIn(inlet.Record(0)) = lineOf(n)
	inlet.Push(lineKey, n, 1, 0)
}

// takeLines checks what one Take gives, and returns the number of the line after it.
func takeLines(tb testing.TB, outlet *executor.Outlet, n uint64) uint64 {
	from, to, err := outlet.Take()
	if err != nil {
		tb.Fatal(err)
	}
	for origin := from; origin != to; origin++ {
		if r := outlet.Next(origin); r == nil || *lineIn(r.Record) != lineOf(n) {
			tb.Fatalf("line %d came out as %+v", n, r)
		}
		n++
	}
	outlet.Release()
	return n
}

// flood sends count records as fast as they are taken, and checks each.
func flood(tb testing.TB, p *executor.Instance, count int, push func(n uint64), take func(n uint64) uint64) {
	tb.Helper()
	done, fed := make(chan struct{}), make(chan struct{})
	defer func() { close(done); <-fed }()
	go func() {
		defer close(fed)
		for n := 0; n < count; {
			for range min(p.Inlet.Ready(), 1024, count-n) {
				push(uint64(n))
				n++
			}
			if p.Inlet.Flush(); p.Inlet.Ready() == 0 {
				select {
				case <-p.Inlet.Freed():
				case <-done:
					return
				}
			}
		}
	}()
	for n := uint64(0); n < uint64(count); {
		n = take(n)
	}
}

func forEachChain(b *testing.B, run func(*testing.B, *executor.Instance)) {
	b.Helper()
	for _, backend := range Backends(b) {
		for _, kernels := range []int{1, 2, 5} {
			b.Run(fmt.Sprintf("%s/kernels=%d", backend.Name(), kernels), func(b *testing.B) {
				p, _ := Start(b, backend, relays(b, kernels))
				b.ReportAllocs()
				run(b, p)
			})
		}
	}
}

// BenchmarkRingFlood measures 64-byte records from the inlet, through kernels, to the outlet.
// Its MB/s counts whole slots, since a record's origin, stamp, time and key cross the ring with it.
func BenchmarkRingFlood(b *testing.B) {
	forEachChain(b, func(b *testing.B, p *executor.Instance) {
		b.SetBytes(int64(shm.Stride(int(unsafe.Sizeof(flow.Line{})))))
		b.ResetTimer()
		flood(b, p, b.N, func(n uint64) { pushLine(p.Inlet, n) }, func(n uint64) uint64 { return takeLines(b, p.Outlet, n) })
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "records/s")
	})
}

// BenchmarkRingRoundTrip measures the same path with one record in flight.
func BenchmarkRingRoundTrip(b *testing.B) {
	forEachChain(b, func(b *testing.B, p *executor.Instance) {
		trips := make([]time.Duration, b.N)
		b.ResetTimer()
		for n := range uint64(b.N) {
			began := time.Now()
			pushLine(p.Inlet, n)
			p.Inlet.Flush()
			takeLines(b, p.Outlet, n)
			trips[n] = time.Since(began)
		}
		b.StopTimer()
		slices.Sort(trips)
		b.ReportMetric(float64(trips[b.N/2]), "median-ns")
		b.ReportMetric(float64(trips[b.N*99/100]), "p99-ns")
	})
}

func TestRingsAllocateNothingForARecord(t *testing.T) {
	for _, backend := range Backends(t) {
		p, _ := Start(t, backend, relays(t, 1))
		var n uint64
		if allocations := testing.AllocsPerRun(200, func() {
			pushLine(p.Inlet, n)
			p.Inlet.Flush()
			n = takeLines(t, p.Outlet, n)
		}); allocations != 0 {
			t.Errorf("%s: %v allocations for a record", backend.Name(), allocations)
		}
	}
}

// Memory is flat because the table's is all reserved at the start, and no key is refused.
func TestTenMillionKeysPassThroughATableOfAHundredThousand(t *testing.T) {
	SkipIfShort(t)
	const keys, maxKeys, apart = 10_000_000, 100_000, time.Microsecond
	for _, backend := range Backends(t) {
		g := folding(t, maxKeys, maxKeys*apart*9/10)
		g.Kernels[0].Tick = time.Hour
		p, stop := Start(t, backend, g)
		record, digits := Bytes(flow.Event{}), make([]byte, 0, 20)
		var quiescedStats int
		flood(t, p, keys, func(n uint64) {
			key := strconv.AppendUint(digits, n, 10)
			copy(p.Inlet.Record(0), record)
			p.Inlet.Push(key, n, ring.Time(n+1)*ring.Time(apart), 0)
		}, func(n uint64) uint64 {
			from, to, err := p.Outlet.Take()
			if err != nil {
				t.Fatal(err)
			}
			for origin := from; origin != to; origin, n = origin+1, n+1 {
				if r := p.Outlet.Next(origin); r == nil || r.Fault != nil || As[flow.Trace](r.Record).Count != 1 {
					t.Fatalf("%s: key %d gave %+v, want a first result from the zero state", backend.Name(), n, r)
				}
				if n == keys/10 {
					quiescedStats = memoryInUse(t)
				}
			}
			p.Outlet.Release()
			return n
		})
		grown := memoryInUse(t) - quiescedStats
		t.Logf("%s: %d KiB after a million keys, and %+d KiB after ten million", backend.Name(), quiescedStats>>10, grown>>10)
		if grown > 8<<20 { // a byte for each key would be more
			t.Errorf("%s: memory grew by %d MiB", backend.Name(), grown>>20)
		}
		stop()
	}
}
