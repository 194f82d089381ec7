package gpu_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ringbus/ringbus/gpu"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func running(process int) bool {
	state, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", process))
	return err == nil && !strings.Contains(string(state), ") Z ")
}

func TestAnAcceleratorIsListedOpenedAndClosed(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	name := device(t)
	a, named := openOn(t, name, gpu.Options{}), openOn(t, " "+strings.ToUpper(name), gpu.Options{Name: "pricing"})
	d := a.Device()
	if listed := gpu.Devices(t.Context()); listed[0].Type != gpu.CPU || !slices.Contains(listed, d) {
		t.Errorf("%+v is not in %+v", d, listed)
	}
	if !d.Available || d.Architecture == "" || d.Compiler == "" || d.Processors < 1 || d.MemoryBytes < 1<<20 {
		t.Errorf("the device is %+v", d)
	}
	expectEqual(t, []string{a.Name(), named.Name(), named.Device().Name}, []string{name, "pricing", name})
	expectEqual(t, a.Type(), gpu.Type(strings.TrimSuffix(name, ":0")))
	handle := a.Context()
	if !running(handle.Process) || handle.Process == named.Context().Process || (handle.Context != 0) != (a.Type() == gpu.CUDA) {
		t.Errorf("the handles are %+v and %+v", handle, named.Context())
	}

	probe, buffer := compiled(t, named, "probe"), must(gpu.Alloc[int32](t.Context(), named.Memory(), 1))
	named.Health(t.Context()) // it starts the monitor
	hang(t, named, probe)
	waiting := make(chan error)
	go func() { waiting <- named.Synchronize(t.Context()) }()
	expectEqual(t, calls(t, compiled(t, a, "probe")), 1) // the other is not held up
	succeed(t, named.Close())
	succeed(t, a.Close())
	expectIs(t, <-waiting, gpu.ErrClosed)
	expectError(t, buffer.Write(t.Context(), []int32{1}), "accelerator pricing: the accelerator is closed")
	expectIs(t, failure(named.Reset(t.Context(), gpu.ResetOptions{})), gpu.ErrClosed)
	expectIs(t, failure(named.Compile(t.Context(), definition("probe"), gpu.CompileOptions{})), gpu.ErrClosed)
	succeed(t, buffer.Free())
	succeed(t, probe.Close())
	if named.Available() || named.Device().Reason == "" || running(named.Context().Process) || named.Memory().Usage().Bytes != 0 {
		t.Errorf("after Close, it is %+v", named.Device())
	}
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	for _, name := range []string{"gpu", "cpu:0", "cuda:", "cuda:-1", "cuda:x", "cuda:0:0"} {
		expectError(t, failure(gpu.Open(t.Context(), name, gpu.Options{})), "write cpu, or cuda:0")
		expectError(t, failure(gpu.NewMonitor(name)), "write cpu, or cuda:0")
	}
	expectError(t, failure(gpu.Open(t.Context(), "cpu", gpu.Options{MemoryLimit: -1})), "cannot be negative")
	t.Setenv("RINGBUS_CUDA_EXECUTOR", "absent")
	t.Setenv("CXX", "absent")
	for name, want := range map[string]string{"cuda": "$RINGBUS_CUDA_EXECUTOR", "cpu": "$CXX", "auto": "$CXX"} {
		err := failure(gpu.Open(t.Context(), name, gpu.Options{}))
		expectIs(t, err, gpu.ErrUnavailable)
		expectError(t, err, want)
	}
	for _, d := range gpu.Devices(t.Context()) {
		if d.Available || !strings.Contains(d.Reason, "cannot be run") {
			t.Errorf("listed %+v", d)
		}
	}
}

func TestLaunchesRunInOrderAndSynchronizeReportsTheFirstFailure(t *testing.T) {
	a := accelerator(t)
	probe, buffer := compiled(t, a, "probe"), must(gpu.Alloc[int32](t.Context(), a.Memory(), 1500))
	want := make([]int32, buffer.Len()) // more than the queue holds
	for i := range want {
		want[i] = int32(i + 1)
		e := probing(buffer, int64(i), 0)
		e.Grid.X = 1
		succeed(t, probe.Launch(t.Context(), e))
	}
	succeed(t, a.Synchronize(t.Context()))
	expectEqual(t, contents(t, buffer), want)

	succeed(t, buffer.Free())
	for _, id := range []string{"first", "second"} {
		e := probing(buffer, 0, 0)
		e.ID = id
		succeed(t, probe.Launch(t.Context(), e))
	}
	expectError(t, a.Synchronize(t.Context()), "execution first: argument 0 (out): the buffer was freed")
	succeed(t, a.Synchronize(t.Context()))
}

func TestACallerWhoLeavesCostsNothing(t *testing.T) {
	a := accelerator(t)
	probe, out := compiled(t, a, "probe"), []int32{-1}
	buffer := must(gpu.Alloc[int32](t.Context(), a.Memory(), 1))
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	queued := func(n float64) func() bool { return func() bool { return a.Metrics(ctx)["queued_calls"] == n } }
	// The executor is stopped, so neither the call that has started nor the one behind it can end first.
	succeed(t, syscall.Kill(a.Context().Process, syscall.SIGSTOP))
	succeed(t, probe.Launch(ctx, probing(buffer, 0, 0)))
	eventually.True(t, "one call starts", queued(0))
	left := make(chan error)
	go func() { left <- failure(probe.Run(ctx, probing(gpu.Output(out), 0, 0))) }()
	eventually.True(t, "one call waits", queued(1))
	leave()
	expectIs(t, <-left, context.Canceled)
	succeed(t, syscall.Kill(a.Context().Process, syscall.SIGCONT))
	expectEqual(t, []int32{calls(t, probe), contents(t, buffer)[0], out[0]}, []int32{2, 1, -1})

	ctx, leave = context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer leave()
	expectIs(t, failure(probe.Run(ctx, probing(gpu.Output(out), 0, forEver))), context.DeadlineExceeded)
	if !a.Available() || out[0] != -1 {
		t.Errorf("the output is %v, and the device %+v", out, a.Device())
	}
}

func TestAHungExecutorDiesWithItsOwner(t *testing.T) {
	if name := os.Getenv("OWN_DEVICE"); name != "" {
		a := openOn(t, name, gpu.Options{})
		hang(t, a, compiled(t, a, "probe"))
		fmt.Println(a.Context().Process)
		_, _ = io.Copy(io.Discard, os.Stdin) // until it is killed, or its parent has gone
		return
	}
	name := device(t)
	owner := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	owner.Env = append(os.Environ(), "OWN_DEVICE="+name, "TMPDIR="+t.TempDir())
	must(owner.StdinPipe())
	output := bufio.NewReader(must(owner.StdoutPipe()))
	succeed(t, owner.Start())
	var executor int
	_, err := fmt.Fscan(output, &executor)
	_ = owner.Process.Kill()
	_ = owner.Wait() // it reports the kill
	succeed(t, err)
	eventually.True(t, "the executor ends", func() bool { return !running(executor) })
}
