package stock_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/ringkernel/ring"
	"github.com/ringbus/ringbus/ringkernel/stock"
)

const epoch ring.Time = 1_700_000_000e9

// tester is a test on one backend.
type tester struct {
	*testing.T
	backend executor.Backend
}

// onEachBackend runs a test on each backend. Under -short that is go alone, since the others compile C++.
func onEachBackend(t *testing.T, test func(tester)) {
	for _, backend := range conformance.Backends(t) {
		if !testing.Short() || backend.Name() == "go" {
			t.Run(backend.Name(), func(t *testing.T) { test(tester{t, backend}) })
		}
	}
}

// withTeams also runs a test as a GPU would, with many threads to a message, under ThreadSanitizer.
func withTeams(t *testing.T, test func(tester)) {
	onEachBackend(t, test)
	if conformance.HasNative() && !testing.Short() {
		t.Run("teams", func(t *testing.T) { test(tester{t, conformance.Sanitised}) })
	}
}

// sizes returns the sizes of input to test with. Under -short it drops those above 512, whose reference results take long.
func sizes(all ...int) []int {
	return slices.DeleteFunc(all, func(n int) bool { return n > 512 && testing.Short() })
}

func (t tester) near(what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance) {
		t.Fatalf("%s = %v, want %v within %g", what, got, want, tolerance)
	}
}

func (t tester) equal(got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

type message[In any] struct {
	key    string
	now    ring.Time
	record In
}

func series(key string, values ...float64) (inputs []message[stock.Value]) {
	for _, v := range values {
		inputs = append(inputs, message[stock.Value]{key, epoch, stock.Value{Value: v}})
	}
	return inputs
}

func unkeyed[In any](records ...In) (inputs []message[In]) {
	for _, record := range records {
		inputs = append(inputs, message[In]{"any", epoch, record})
	}
	return inputs
}

// result is what became of one input, and of the ticks just before it.
type result[Out any] struct {
	outputs []Out
	fault   string
}

func (r result[Out]) one(t tester) Out {
	t.Helper()
	if r.fault != "" || len(r.outputs) != 1 {
		t.Fatalf("got %+v, want one output", r)
	}
	return r.outputs[0]
}

func (r result[Out]) failed(t tester, cause string) {
	t.Helper()
	if !strings.Contains(r.fault, cause) || len(r.outputs) != 0 {
		t.Errorf("got %+v, want only a dead letter with %q", r, cause)
	}
}

// lint checks a pipeline of one kernel, whose entry has the given settings.
func lint(settings string) (*plan.Plan, error) {
	return lintKernels("  tested: {subscribes: [inputs], publishes: [outputs], " + settings + "}")
}

func lintKernels(entries string) (*plan.Plan, error) {
	return plan.Parse("test.yaml", []byte(`
name: test
topics: {inputs: {subject: in}, outputs: {subject: out}}
kernels:
`+entries), plan.Options{})
}

// run takes inputs through such a pipeline.
func run[Out, In any](t tester, settings string, inputs []message[In]) []result[Out] {
	t.Helper()
	p, err := lint(settings)
	if err != nil {
		t.Fatal(err)
	}
	results := make([]result[Out], len(inputs))
	for _, out := range conformance.Run(t, t.backend, p.Stages[0].Graph, records(p, inputs)) {
		if r := &results[out.Input]; out.Fault != "" {
			r.fault = out.Fault
		} else {
			r.outputs = append(r.outputs, conformance.As[Out](out.Record))
		}
	}
	return results
}

func records[In any](p *plan.Plan, inputs []message[In]) (records []conformance.Input) {
	for _, m := range inputs {
		records = append(records, conformance.Input{Ring: p.Stages[0].Inputs[0].Rings[0], Key: m.key, Now: m.now, Record: conformance.Bytes(m.record)})
	}
	return records
}
