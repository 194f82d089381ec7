package gpu_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/ringbus/ringbus/gpu"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func expectReset(t *testing.T, a *gpu.Accelerator, options gpu.ResetOptions, want gpu.ResetResult) {
	t.Helper()
	got, err := a.Reset(t.Context(), options)
	succeed(t, err)
	expectEqual(t, got, want, cmpopts.IgnoreFields(got, "Elapsed"), cmp.Options{cmpopts.EquateErrors()})
}

func TestEachLevelOfResetLosesWhatItSays(t *testing.T) {
	for _, want := range []gpu.ResetResult{
		{Level: gpu.SoftReset},
		{Level: gpu.ContextReset, Functions: 1},
		{Level: gpu.HardReset, Functions: 1, Buffers: 1, Bytes: 8},
		{Level: gpu.FullReset, Functions: 1, Buffers: 1, Bytes: 8},
	} {
		t.Run(want.Level.String(), func(t *testing.T) {
			a, level := accelerator(t), want.Level
			probe, buffer, handle := compiled(t, a, "probe"), must(gpu.Alloc[int32](t.Context(), a.Memory(), 2)), a.Context()
			calls(t, probe)
			succeed(t, probe.Launch(t.Context(), probing(buffer, 1, 100_000)))
			expectReset(t, a, gpu.ResetOptions{Level: level, Timeout: time.Minute}, want)

			if u := a.Memory().Usage(); level < gpu.HardReset {
				expectEqual(t, contents(t, buffer), []int32{0, 2})
			} else {
				expectEqual(t, u.Bytes+u.PooledBytes, 0)
				expectError(t, buffer.Read(t.Context(), make([]int32, 1)), "the buffer was freed by a "+level.String()+" reset")
				expectIs(t, failure(probe.Run(t.Context(), probing(buffer, 0, 0))), gpu.ErrFreed)
			}
			succeed(t, buffer.Free())
			expectEqual(t, calls(t, probe) == 3, level == gpu.SoftReset)
			expectEqual(t, a.Context() == handle && running(handle.Process), level < gpu.FullReset)
		})
	}
}

func TestACrashOrAnEndlessLoopEndsOnlyTheExecutor(t *testing.T) {
	a := accelerator(t)
	probe, out := compiled(t, a, "probe"), gpu.Output(make([]int32, 1))
	endless := probing(out, 0, forEver)
	endless.Timeout = 20 * time.Millisecond
	crash := map[gpu.Type]string{gpu.CPU: "segmentation fault", gpu.CUDA: "running the function: CUDA_ERROR_"}[a.Type()]
	for want, e := range map[string]gpu.Execution{crash: probing(out, farAway, 0), "timed out after 20ms": endless} {
		err := failure(probe.Run(t.Context(), e))
		expectError(t, err, want)
		expectIs(t, err, gpu.ErrLost)
		expectEqual(t, errors.Is(err, gpu.ErrTimeout), want != crash)
		expectError(t, failure(gpu.Alloc[byte](t.Context(), a.Memory(), 1)), want)
		expectIs(t, a.Synchronize(t.Context()), gpu.ErrLost)
		if h := a.Health(t.Context()); a.Available() || h.Status != gpu.Unhealthy || !strings.Contains(strings.Join(h.Reasons, "\n"), want) {
			t.Errorf("its health is %+v", h)
		}

		expectReset(t, a, gpu.ResetOptions{}, gpu.ResetResult{Level: gpu.FullReset, Functions: 1})
		expectEqual(t, calls(t, probe), 1)
		if h := a.Health(t.Context()); *h.Score > 0.85 || *h.Score == 0 || !strings.Contains(strings.Join(h.Reasons, "\n"), "a run failed at") {
			t.Errorf("after the reset, its health is %+v", h)
		}
	}
}

func TestAnExecutorThatIsKilledWhileIdleIsReplaced(t *testing.T) {
	a := accelerator(t)
	succeed(t, syscall.Kill(a.Context().Process, syscall.SIGKILL))
	eventually.True(t, "it is missed", func() bool { return !a.Available() })
	expectError(t, a.Synchronize(t.Context()), "killed")
	expectReset(t, a, gpu.ResetOptions{Level: gpu.HardReset}, gpu.ResetResult{Level: gpu.FullReset})
	succeed(t, a.Synchronize(t.Context()))
}

func TestAResetWaitsForAHungFunctionOrStopsIt(t *testing.T) {
	a := accelerator(t)
	probe := compiled(t, a, "probe")
	for _, options := range []gpu.ResetOptions{{Cancel: true, Timeout: 10 * time.Millisecond}, {Cancel: true, Level: gpu.FullReset, Timeout: time.Hour}} {
		buffer := must(gpu.Alloc[int32](t.Context(), a.Memory(), 1))
		hang(t, a, probe)
		expectIs(t, failure(a.Reset(t.Context(), gpu.ResetOptions{Level: gpu.FullReset, Timeout: time.Millisecond})), gpu.ErrTimeout)
		if !a.Available() {
			t.Fatal("a reset that timed out changed something")
		}
		for range 2 {
			succeed(t, probe.Launch(t.Context(), probing(buffer, 0, 0)))
		}
		expectReset(t, a, options, gpu.ResetResult{
			Level: gpu.FullReset, Canceled: 2, Interrupted: true, Failure: gpu.ErrCanceled, Functions: 1, Buffers: 1, Bytes: 4,
		})
		succeed(t, a.Synchronize(t.Context()))
		expectEqual(t, calls(t, probe), 1)
	}
}

func TestCancellingSparesAFunctionThatEndsInTime(t *testing.T) {
	a := accelerator(t)
	probe, buffer, executor := compiled(t, a, "probe"), must(gpu.Alloc[int32](t.Context(), a.Memory(), 1)), a.Context().Process
	queued := func(n float64) func() bool {
		return func() bool { return a.Metrics(t.Context())["queued_calls"] == n }
	}
	succeed(t, syscall.Kill(executor, syscall.SIGSTOP))
	for range 3 {
		succeed(t, probe.Launch(t.Context(), probing(buffer, 0, 0)))
	}
	eventually.True(t, "the first starts", queued(2))
	done := make(chan gpu.ResetResult)
	go func() { done <- must(a.Reset(t.Context(), gpu.ResetOptions{Cancel: true, Timeout: time.Hour})) }()
	eventually.True(t, "the reset waits", queued(3))
	succeed(t, syscall.Kill(executor, syscall.SIGCONT))
	if got := <-done; got.Level != gpu.SoftReset || got.Canceled != 2 || got.Interrupted {
		t.Errorf("got %+v", got)
	}
	expectEqual(t, contents(t, buffer), []int32{1})
	expectError(t, failure(a.Reset(t.Context(), gpu.ResetOptions{Level: 4})), "a reset cannot be level 4")
}

func TestAFullResetDoesNotWaitForOneWithALongerTimeout(t *testing.T) {
	a := accelerator(t)
	hang(t, a, compiled(t, a, "probe"))
	patient := make(chan gpu.ResetResult)
	go func() { patient <- must(a.Reset(t.Context(), gpu.ResetOptions{Cancel: true, Timeout: time.Hour})) }()
	eventually.True(t, "the first reset waits", func() bool { return a.Metrics(t.Context())["queued_calls"] == 1 })
	expectReset(t, a, gpu.ResetOptions{Level: gpu.FullReset, Cancel: true}, gpu.ResetResult{Level: gpu.FullReset})
	if got := <-patient; !got.Interrupted {
		t.Errorf("the first reset gave %+v", got)
	}
}

func TestANewExecutorStartsWhateverBecameOfItsFile(t *testing.T) {
	conformance.SkipIfShort(t)
	onlyTheCPU(t)
	dir := t.TempDir()
	a := openOn(t, "cpu", gpu.Options{Cache: must(gpu.NewCache(gpu.CacheOptions{Dir: dir}))})
	file := must(filepath.Glob(filepath.Join(dir, "kernels", "*")))[0]
	for _, spoil := range []func() error{
		func() error { return os.Chmod(file, 0o600) },
		func() error { return errors.Join(os.Remove(file), os.WriteFile(file, []byte("damaged"), 0o700)) },
		func() error { return os.RemoveAll(dir) },
	} {
		succeed(t, spoil())
		expectReset(t, a, gpu.ResetOptions{Level: gpu.FullReset}, gpu.ResetResult{Level: gpu.FullReset})
	}
}
