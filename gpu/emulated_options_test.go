//go:build cuda

package gpu_test

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/ringbus/ringbus/gpu/testdata/teams"
	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func TestTheEmulatorRecovers(t *testing.T) {
	emulate(t, nil)
	t.Run("from an illegal address", checkIllegalAddress)
	t.Run("from an endless loop", checkEndlessLoop)
}

func TestHandWrittenHandlersAgreeWithGoOnTheEmulator(t *testing.T) {
	emulate(t, nil)
	checkHandWritten(t)
}

func TestNVRTCCompilesHandWrittenHandlers(t *testing.T) {
	g := handWritten(t)
	if _, err := conformance.CompileForGPU(g.Code, "--Ofast-compile=max"); err != nil {
		t.Fatal(err)
	}
	g.Kernels = g.Kernels[:1]
	g.Kernels[0].CUDASource = strings.Replace(energyCUDA, "k.Above", "k.Below", 1)
	_, err := conformance.CompileForGPU(must(cppgen.Graph(g)))
	expectError(t, err, "energy.cu(8): error")
}

func TestTheManualShowsTheTestedHandler(t *testing.T) {
	page := string(must(os.ReadFile("../docs/guides/device-handlers.md")))
	if _, kernel, _ := strings.Cut(string(energyGo), "ring\"\n\n"); !strings.Contains(page, kernel) || !strings.Contains(page, energyCUDA) {
		t.Error("docs/guides/device-handlers.md differs from testdata/byhand/energy.*")
	}
}

func TestEmulatedOptionsAndStateAgreeWithGo(t *testing.T) {
	emulate(t, nil)
	var inputs []conformance.Input
	for i := range 200 {
		inputs = append(inputs, conformance.Input{Key: strconv.Itoa(i * i % 23), Record: conformance.Bytes(teams.Value{Value: float64(i % 50)})})
	}
	g := chain(t)
	g.Kernels[0].Options = lang.Options{Sequential: true, Timestamps: true, Processing: lang.Batch, Linger: time.Millisecond}
	g.Kernels[1].Options = lang.Options{Messaging: lang.MessagingHost}
	g.Kernels[2].Options, g.Kernels[2].MaxBatch = lang.Options{Mode: lang.Event, MaxIterations: 2}, 20

	var began time.Time
	reference, _ := conformance.Start(t, goexec.Backend{}, g)
	must(conformance.Drive(reference, g, inputs[:100], 0))
	half := must(reference.Save(t.Context()))
	var outputs [2][]conformance.Output
	var states [2][]executor.KernelState
	var p *executor.Instance
	for i, backend := range []executor.Backend{goexec.Backend{}, cuda.Backend{}} {
		p, _ = conformance.Start(t, backend, g)
		if err := p.Restore(t.Context(), half); err != nil {
			t.Fatal(err)
		}
		began = time.Now()
		outputs[i] = must(conformance.Drive(p, g, inputs, 100))
		states[i] = must(p.Save(t.Context()))
	}
	if difference := conformance.Differ(outputs[0], outputs[1]) + cmp.Diff(states[0], states[1], cmpopts.EquateEmpty()); difference != "" {
		t.Error(difference)
	}
	// The emulator's timer is a day ahead, so without calibration the wait would be as long.
	if s := p.Stats().Kernels[0]; s.Messages != 100 || s.Fences == 0 || s.Handler <= 0 || s.Queue > time.Duration(s.Rounds)*time.Since(began)+time.Minute {
		t.Errorf("the first kernel reports %+v", s)
	}
}

// awaitIdleDevice returns the emulator's calls up to the point where no grid is left on the device.
func awaitIdleDevice(t *testing.T, calls func() []string) (seen []string) {
	t.Helper()
	eventually.True(t, "the device is vacant", func() bool {
		seen = append(seen, calls()...)
		return len(seen) > 0 && seen[len(seen)-1] == "vacant"
	})
	return seen
}

func TestAKernelInEventModeLeavesTheDeviceWithItsHelpers(t *testing.T) {
	emulate(t, map[string]int{"vacancies": 1})
	calls := logCalls(t, `role=[23]|vacant`)
	stages := weighStages(t, 1)
	stages[0].Graph.Kernels[0].Options.Mode = lang.Event
	session := open(t, cuda.Backend{}, stages)
	n := startChecked(t, session, stages[0].Graph)
	var seen []string
	for bursts := 0; bursts < 3 || !slices.Contains(seen, "role=3"); bursts++ {
		launches := n.tested.Stats().Kernels[0].Launches
		if !n.agrees(t) || bursts > 1000 {
			t.Fatalf("after %d bursts the calls are %v", bursts, seen)
		}
		seen = append(seen, awaitIdleDevice(t, calls)...)
		if bursts > 0 && n.tested.Stats().Kernels[0].Launches == launches {
			t.Error("a burst was answered with no launch")
		}
	}
}

func TestHelpersMakeWayForAKernelInEventMode(t *testing.T) {
	emulate(t, map[string]int{"vacancies": 1})
	calls := logCalls(t, `role=[23]|vacant`)
	stages := weighStages(t, 1)
	g := stages[0].Graph
	g.Kernels[0].Options.Mode, g.Kernels[0].Def.Threads = lang.Event, 1024 // it needs one of the two multiprocessors to itself
	g.Code = must(cppgen.Graph(g))
	session := open(t, cuda.Backend{}, stages)
	n := startChecked(t, session, g)
	// Once the event kernel has left the device, the other stage's blocks are spread over both multiprocessors.
	awaitIdleDevice(t, calls)
	other := startChecked(t, session, stages[1].Graph)
	other.agrees(t)
	calls()
	if n.agrees(t); !slices.Contains(calls(), "role=3") {
		t.Error("the helpers were never recalled and launched again")
	}
	other.agrees(t)
}
