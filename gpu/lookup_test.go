//go:build cuda

package gpu_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/testing/conformance/testdata/lookups"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	queryRing, updateRing = 0, 2 // the results are between them
	rowKeyBytes           = 10
	lookupsPath           = "../internal/testing/conformance/testdata/lookups/lookups.go"
)

// withLookup returns a graph of one kernel, whose first lookup takes updates.
func withLookup(t *testing.T, def *lang.Kernel, maxRows int) *executor.Graph {
	t.Helper()
	g, update := &executor.Graph{}, def.Lookups[0].Update
	k := conformance.AddWithSources(t, g, def, nil)
	k.Lookups = slices.Repeat([]executor.Lookup{{MaxRows: maxRows}}, len(def.Lookups))
	k.Updates = []executor.Input{{Ring: conformance.Source(g, update), Projection: schema.Identity(update)}}
	g.Code = must(cppgen.Graph(g))
	return g
}

func rateKernel() *lang.Kernel {
	source := must(os.ReadFile(lookupsPath))
	return must(lang.Compile("rate", "lookups.go", source, lang.Stateless((*lookups.Rate).OnPayment)))
}

func rowKey(i int) string { return fmt.Sprintf("%0*d", rowKeyBytes, i) }

func changeShop(i int, deletes bool) conformance.Input {
	return conformance.Input{Ring: updateRing, Key: rowKey(i), Record: append(conformance.Bytes(lookups.Shop{Risk: float64(i)}), conformance.Bytes(deletes)...)}
}

func putShop(i int) conformance.Input { return changeShop(i, false) }

func getShop(i int) conformance.Input {
	return conformance.Input{Ring: queryRing, Record: conformance.Bytes(lookups.Payment{Shop: ring.TextOf(rowKey(i))})}
}

// countBytes returns a function that gives the bytes of all the allocations so far: before any kernel ran, and since.
func countBytes(t *testing.T) func() (reserved, grown int) {
	t.Helper()
	calls, sums := logCalls(t, `(reserve|allocate) \d+`), map[string]int{}
	return func() (reserved, grown int) {
		for _, call := range calls() {
			kind, bytes, _ := strings.Cut(call, " ")
			sums[kind] += must(strconv.Atoi(bytes))
		}
		return sums["reserve"], sums["allocate"]
	}
}

func TestALookupsDeviceMemoryFollowsItsRows(t *testing.T) {
	const dimensions = 30
	search := must(must(model.LiveSearch(dimensions, 3, model.Dot)).NewEntry().Link())
	vector := func(to, i int) conformance.Input {
		record := make([]byte, search.Lookups[0].Update.Size)
		copy(record[4*(i%dimensions):], conformance.Bytes(float32(i)))
		binary.LittleEndian.PutUint64(record[4*dimensions:], dimensions)
		if to == queryRing {
			record = record[:search.Inputs[0].Record.Size]
		}
		return conformance.Input{Ring: to, Key: rowKey(i), Record: record}
	}
	for _, c := range []struct {
		def                 *lang.Kernel
		rowBytes, pageBytes int
		put, get            func(int) conformance.Input
	}{
		{rateKernel(), 16, 4 << 10, putShop, getShop},
		{search, 4 * dimensions, 512 << 10, func(i int) conformance.Input { return vector(updateRing, i) }, func(i int) conformance.Input { return vector(queryRing, i) }},
	} {
		t.Run(c.def.Name, func(t *testing.T) {
			emulate(t, nil)
			count, g := countBytes(t), withLookup(t, c.def, 0)
			conformance.Run(t, cuda.Backend{}, withLookup(t, c.def, 1), []conformance.Input{c.get(1)})
			forOneRow, _ := count()
			session := open(t, cuda.Backend{}, []executor.Stage{{Graph: g, MaxInstances: 1}})
			empty := must((&executor.TableSet{OnDevice: true}).Layout(g)).Lookups
			for _, rows := range []int{0, 1000, 9000, 60_000} { // each run takes over the segments of the last
				var inputs []conformance.Input
				for i := range rows {
					inputs = append(inputs, c.put(i))
				}
				inputs = append(inputs, c.get(1), c.get(rows/2), c.get(rows*9/10), c.get(rows+1))
				if difference := conformance.Differ(conformance.Run(t, goexec.Backend{}, g, inputs), conformance.Run(t, session, g, inputs)); difference != "" {
					t.Fatalf("with %d rows: %s", rows, difference)
				}
				reserved, grown := count()
				size, floor := rows*(rowKeyBytes+c.rowBytes), 64<<10+c.pageBytes
				if took := reserved - 2*forOneRow + empty + grown; took < size || took > max(2*size, size*5/4+floor) {
					t.Errorf("%d rows of %d bytes took %d", rows, size, took)
				}
			}
		})
	}
}

func TestNothingIsComputedFromALookupThatDoesNotFit(t *testing.T) {
	emulate(t, nil)
	const rows = 5000
	count, g := countBytes(t), withLookup(t, rateKernel(), 0)
	conformance.Run(t, cuda.Backend{}, g, []conformance.Input{getShop(1)})
	reserved, _ := count()
	emulate(t, map[string]int{"others_memory": 8<<30 - 512<<20 - reserved - 100<<10}) // a sixteenth stays spare

	var inputs []conformance.Input
	for i := range rows {
		inputs = append(inputs, putShop(i))
	}
	inputs = append(inputs, getShop(rows-1))
	p, stop := conformance.Start(t, cuda.Backend{}, g)
	if outputs, err := conformance.Drive(p, g, inputs, 0); !errors.Is(err, executor.ErrLookupTooLarge) || len(outputs) != 0 {
		t.Errorf("it gave %d results and %v", len(outputs), err)
	}
	stop()

	onHost, _ := conformance.Start(t, goexec.Backend{}, g)
	must(conformance.Drive(onHost, g, inputs, 0))
	p, _ = conformance.Start(t, cuda.Backend{}, g)
	expectError(t, p.Restore(t.Context(), must(onHost.Save(t.Context()))), "lookup shops: its rows do not fit")
}

func TestAWorkerEndsIfItsDeviceRefusesARow(t *testing.T) {
	emulate(t, map[string]int{"others_memory": 8<<30 - 256<<20})
	p := must(plan.Parse("p.yaml", []byte(`
name: p
topics: {payments: {subject: "pay.{key}"}, shops: {subject: "shops.{key}"}, rated: {subject: rated}}
kernels:
  rate: {use: `+lookupsPath+`:Rate, subscribes: [payments], publishes: [rated], tables: {shops: {topic: shops}}}
stages: {main: {partitions: 2}}`), plan.Options{}))
	server := must(bus.Serve("127.0.0.1:0", &bus.ServerOptions{Data: t.TempDir()}))
	defer server.Close()
	w := must(worker.Start(t.Context(), p, worker.Options{Backend: worker.CUDA, Server: server.URL()}))
	client := must(nats.Connect(server.URL()))
	defer client.Close()
	if err := client.Publish("shops.a", []byte(`{"risk":1,"tier":1}`)); err != nil {
		t.Fatal(err)
	}
	<-w.Done()
	expectError(t, w.Close(), "kernel rate: lookup shops: its rows do not fit")
}

// A helper block may have cached a row that the lead block has since changed, and only coherent loads are sure to see that.
func TestNVRTCReadsLookupsWithCoherentLoads(t *testing.T) {
	for _, def := range []*lang.Kernel{conformanceKernel("lookups", "Basket"), must(must(model.LiveSearch(8, 3, model.Dot)).NewEntry().Link())} {
		expectInstructions(t, ptxOfCode(t, withLookup(t, def, 0).Code), `clz\.b32|bfind`, `ld\.global\.nc|\bldu\.`) // the first finds a segment
	}
}
