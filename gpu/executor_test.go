//go:build cuda

package gpu_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/gpu/testdata/teams"
	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func TestEmulatedKernelsAgreeWithGo(t *testing.T) {
	var inputs []conformance.Input
	for i := range 300 {
		inputs = append(inputs, conformance.Input{Key: strconv.Itoa(i * i % 23), Record: conformance.Bytes(teams.Value{Value: float64(i % 50)})})
	}
	want := conformance.Run(t, goexec.Backend{}, chain(t), inputs)
	for scratch, sharedBytes := range map[string]int{"shared": 96 << 10, "global": 3 << 10} {
		t.Run(scratch, func(t *testing.T) {
			emulate(t, map[string]int{"shared": sharedBytes})
			launches := logCalls(t, `ringbus_kernel.*\n`)
			if difference := conformance.Differ(want, conformance.Run(t, cuda.Backend{}, chain(t), inputs)); difference != "" {
				t.Error(difference)
			}
			// Lead blocks, and then helpers in the room for five blocks of eight that is left.
			// Solo has no team, and needs scratch only for the copy of its state that a failure puts back.
			wantLaunches := fmt.Sprintf(`ringbus_kernel_0 role=1 1x256 scratch=%[1]s
ringbus_kernel_1 role=2 1x256 scratch=%[1]s
ringbus_kernel_2 role=2 1x64 scratch=%[1]s
ringbus_kernel_1 role=3 2x256 scratch=%[1]s
ringbus_kernel_2 role=3 3x64 scratch=%[1]s
`, scratch)
			if diff := cmp.Diff(wantLaunches, strings.Join(launches(), "")); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestProbeDescribesTheDevice(t *testing.T) {
	emulate(t, nil)
	gpu, err := cuda.Backend{}.Probe(t.Context())
	if want := "the CPU emulator (compute capability 9.0, NVRTC 0.0)"; err != nil || gpu.String() != want {
		t.Errorf("got %v, %v; want %s", gpu, err, want)
	}
	_, err = cuda.Backend{Device: 1}.Probe(t.Context())
	expectError(t, err, "no GPU 1: the driver sees 1")
}

func TestStartSaysWhatIsMissing(t *testing.T) {
	for want, settings := range map[string]map[string]int{
		"no GPU: the NVIDIA driver sees none":                     {"cuInit": 100},
		"is the CUDA toolkit's stub":                              {"cuInit": 34},
		"did not start (cuInit gave SystemDriverMismatch)":        {"cuInit": 803},
		"supports CUDA 11.8, and 12.0 or later is needed":         {"driver": 11080},
		"has compute capability 6.1, and 7.0 or later is needed":  {"capability": 61},
		"which has 1 MiB free (1 × ":                              {"memory": 2 << 20},
		"MiB free: CUDA_ERROR_OUT_OF_MEMORY":                      {"cuMemAlloc_v2": 2},
		"MiB of rings: CUDA_ERROR_OUT_OF_MEMORY":                  {"cuMemHostRegister_v2": 2},
		"launching kernel solo: CUDA error 701":                   {"cuLaunchKernel": 701},
		"3 kernels need 3 multiprocessors to be resident at once": {"occupancy": 1},
		"kernel block did not become resident beside the 2":       {"resident_grids": 2},
	} {
		t.Run(want, func(t *testing.T) {
			emulate(t, settings)
			_, err := cuda.Backend{}.Start(t.Context(), chain(t))
			expectError(t, err, want)
		})
	}
}

func TestACompileErrorCarriesTheLog(t *testing.T) {
	emulate(t, nil)
	g := chain(t)
	g.Code.Source = "#error not a kernel\n#include \"absent.h\""
	_, err := cuda.Backend{}.Start(t.Context(), g)
	expectError(t, err, "#error not a kernel")
}

func TestTheExecutorDiesWithItsWorker(t *testing.T) {
	if os.Getenv("BE_A_WORKER") != "" {
		conformance.Start(t, cuda.Backend{}, chain(t))
		fmt.Println("running")
		_, _ = io.Copy(io.Discard, os.Stdin) // until it is killed, or its parent has gone
		return
	}
	emulate(t, nil)
	worker := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	worker.Env = append(os.Environ(), "BE_A_WORKER=1", "TMPDIR="+t.TempDir())
	must(worker.StdinPipe())
	output := bufio.NewReader(must(worker.StdoutPipe()))
	if err := worker.Start(); err != nil {
		t.Fatal(err)
	}
	line, _ := output.ReadString('\n')
	_ = worker.Process.Kill()
	_ = worker.Wait() // it reports the kill
	if line != "running\n" {
		t.Fatalf("the worker said %q", line)
	}
	pid := must(strconv.Atoi(string(must(os.ReadFile(filepath.Join(work, "pid"))))))
	eventually.True(t, "the executor ends", func() bool { return !running(pid) })
}
