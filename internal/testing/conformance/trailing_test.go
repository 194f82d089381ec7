package conformance

import (
	_ "embed"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/testing/conformance/testdata/trailing"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

//go:embed testdata/trailing/trailing.go
var trailingSource []byte

func TestTrailingAgreesWithGoThroughFailuresAndASnapshot(t *testing.T) {
	g := &executor.Graph{}
	for _, handler := range []lang.Method{lang.Stateful((*trailing.Direct).OnPayment), lang.Stateful((*trailing.Team).OnPayment)} {
		AddWithSources(t, g, compileIn(t, "trailing.go", trailingSource, handler), nil).MaxKeys = 4
	}
	r := rand.New(rand.NewPCG(1, 0))
	var inputs []Input
	for i := range 3000 { // about 400 a second for each kernel, so entries are merged
		payment := trailing.Payment{Amount: r.NormFloat64(), Fail: r.IntN(5) == 0}
		inputs = append(inputs, Input{Ring: g.Kernels[r.IntN(2)].Inputs[0].Ring, Key: "card", Now: ring.Time(i+1) * 1e6, Record: Bytes(payment)})
	}
	want := agreeWithGo(t, g, inputs)
	expectUndone(t, g, inputs, want)
	expectFaults(t, want, "refused")
	if !slices.ContainsFunc(want, func(o Output) bool { return o.Fault == "" && !As[trailing.Features](o.Record).Spans[1].Exact }) {
		t.Error("no summary was rounded")
	}

	first, states := resume(t, goexec.Backend{}, g, make([]executor.KernelState, 2), inputs[:2000], 0)
	for _, backend := range Backends(t) {
		rest, _ := resume(t, backend, g, states, inputs, 2000)
		if difference := Differ(want, slices.Concat(first, rest)); difference != "" {
			t.Errorf("%s, from a snapshot: %s", backend.Name(), difference)
		}
	}
}
