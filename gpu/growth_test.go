//go:build cuda

package gpu_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/ringbus/ringbus/gpu/testdata/teams"
	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/testing/conformance"
)

// growingChain returns a chain whose tables have 5 keys reserved, and inputs that bring each of some keys twice.
func growingChain(t *testing.T, growTo, keys int) (g *executor.Graph, inputs []conformance.Input) {
	g = chain(t)
	for _, i := range []int{0, 2} {
		g.Kernels[i].MaxKeys, g.Kernels[i].GrowTo = 5, growTo
	}
	for i := range 2 * keys {
		inputs = append(inputs, conformance.Input{Key: strconv.Itoa(i % keys), Record: conformance.Bytes(teams.Value{Value: float64(20 + i)})})
	}
	return g, inputs
}

// The emulator refuses to free memory under a resident kernel, and hands out memory that is not zero.
func TestTablesGrowUnderResidentKernels(t *testing.T) {
	emulate(t, nil)
	allocations := logCalls(t, `allocate \d+`)
	g, inputs := growingChain(t, 20, 24)
	want := conformance.Run(t, goexec.Backend{}, g, inputs)
	session := open(t, cuda.Backend{}, []executor.Stage{{Graph: g, MaxInstances: 1}})
	for run, wantsMemory := range []bool{true, false} { // the second takes over the first's
		if difference := conformance.Differ(want, conformance.Run(t, session, g, inputs)); difference != "" {
			t.Errorf("run %d: %s", run, difference)
		}
		if got := allocations(); (len(got) > 0) != wantsMemory {
			t.Errorf("run %d made the allocations %q", run, got)
		}
	}
}

func TestAGrownTableIsRestoredAndSavedOnTheDevice(t *testing.T) {
	emulate(t, nil)
	g, inputs := growingChain(t, 20, 18)
	states := make([]executor.KernelState, len(g.Kernels))
	carryOn := func(backend executor.Backend, from, to int) ([]conformance.Output, []executor.KernelState) {
		p, stop := conformance.Start(t, backend, g)
		defer stop()
		if err := p.Restore(t.Context(), states); err != nil {
			t.Fatal(err)
		}
		return must(conformance.Drive(p, g, inputs[:to], from)), must(p.Save(t.Context()))
	}
	_, states = carryOn(goexec.Backend{}, 0, 12)
	want, wantStates := carryOn(goexec.Backend{}, 12, len(inputs))
	got, gotStates := carryOn(cuda.Backend{}, 12, len(inputs))
	if difference := conformance.Differ(want, got) + cmp.Diff(wantStates, gotStates, cmpopts.EquateEmpty()); difference != "" {
		t.Error(difference)
	}
}

func TestAKeyIsRefusedWhenTheDeviceIsFull(t *testing.T) {
	emulate(t, map[string]int{"others_memory": 8<<30 - 256<<20})
	g, inputs := growingChain(t, 20, 6)
	outputs := conformance.Run(t, cuda.Backend{}, g, inputs)
	refused := slices.DeleteFunc(slices.Clone(outputs), func(o conformance.Output) bool { return !strings.HasPrefix(o.Fault, "out_of_memory") })
	if len(outputs) != 12 || len(refused) != 2 || refused[0].Key != "5" || refused[1].Key != "5" {
		t.Errorf("got %+v", outputs)
	}
}
