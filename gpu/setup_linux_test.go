package gpu_test

import (
	_ "embed"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/gpu"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

//go:embed testdata/accelerator/functions.cu
var functions string

// emulateGPU is set under the cuda tag.
var emulateGPU func(*testing.T)

// realDevice is the first GPU in the GPU check, and otherwise the CPU.
func realDevice() string {
	if slices.Contains(conformance.Names(), "cuda") {
		return "cuda:0"
	}
	return "cpu"
}

// device returns the one under test, which under the cuda tag is the emulator's.
func device(t *testing.T) string {
	t.Helper()
	if emulateGPU == nil {
		return realDevice()
	}
	emulateGPU(t)
	return "cuda:0"
}

// onlyTheCPU keeps a test from being repeated where the others run on a GPU, which may have no C++ compiler.
func onlyTheCPU(t *testing.T) {
	t.Helper()
	if emulateGPU != nil || realDevice() != "cpu" {
		t.Skip("it is about the CPU accelerator")
	}
}

func openOn(tb testing.TB, device string, options gpu.Options) *gpu.Accelerator {
	tb.Helper()
	a, err := gpu.Open(tb.Context(), device, options)
	succeed(tb, err)
	tb.Cleanup(func() { succeed(tb, a.Close()) })
	return a
}

func accelerator(t *testing.T) *gpu.Accelerator {
	t.Helper()
	return openOn(t, device(t), gpu.Options{})
}

func definition(entry string) gpu.Definition { return gpu.Definition{Source: functions, Entry: entry} }

func compiled(t *testing.T, a *gpu.Accelerator, entry string) *gpu.Function {
	t.Helper()
	f, err := a.Compile(t.Context(), definition(entry), gpu.CompileOptions{})
	succeed(t, err)
	return f
}

const scaleFloats = "ops::scale<float>"

// scaling returns the execution that multiplies values by a factor, in place of out.
func scaling(values, out []float32, factor float32) gpu.Execution {
	return gpu.Execution{Args: []gpu.Arg{gpu.Input(values), gpu.Output(out), gpu.Scalar(int32(len(values))), gpu.Scalar(factor)}}
}

// Arguments of probing: rounds that never end, and an index far outside any buffer.
const forEver, farAway = -1, 1 << 44

func probing(out gpu.Arg, at, rounds int64) gpu.Execution {
	return gpu.Execution{Args: []gpu.Arg{out, gpu.Scalar(at), gpu.Scalar(rounds)}, Block: gpu.Dim{X: 1}, Timeout: time.Hour}
}

// calls runs probe, and returns how often it has run since its code was loaded.
func calls(t *testing.T, probe *gpu.Function) int32 {
	t.Helper()
	out := make([]int32, 1)
	_, err := probe.Run(t.Context(), probing(gpu.Output(out), 0, 0))
	succeed(t, err)
	return out[0]
}

// hang starts probe in an endless loop, and returns once it runs.
func hang(t *testing.T, a *gpu.Accelerator, probe *gpu.Function) {
	t.Helper()
	before := a.Memory().Usage().Buffers
	succeed(t, probe.Launch(t.Context(), probing(gpu.Output(make([]int32, 1)), 0, forEver)))
	eventually.True(t, "the function starts", func() bool { return a.Memory().Usage().Buffers > before })
}

func contents[T any](t *testing.T, b *gpu.Buffer[T]) []T {
	t.Helper()
	values := make([]T, b.Len())
	succeed(t, b.Read(t.Context(), values))
	return values
}

func succeed(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func expectIs(t *testing.T, err error, wanted ...error) {
	t.Helper()
	for _, want := range wanted {
		if !errors.Is(err, want) {
			t.Errorf("got %v, want an error that is %q", err, want)
		}
	}
}

func expectEqual[T any](t *testing.T, got, want T, options ...cmp.Option) {
	t.Helper()
	if diff := cmp.Diff(want, got, options...); diff != "" {
		t.Error(diff)
	}
}

// failure returns only the error of two results.
func failure[T any](_ T, err error) error { return err }
