//go:build cuda

package gpu_test

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/ringbus/ringbus/gpu"
	"github.com/ringbus/ringbus/internal/backend/accel"
	"github.com/ringbus/ringbus/internal/backend/nvrtc"
)

func init() { emulateGPU = emulateAccelerator }

var buildAcceleratorEmulator = sync.OnceValue(func() error {
	script := `set -e; mkdir -p "$1/calls/lib" "$1/nvml"
		c++ -std=c++17 ` + os.Getenv("CGO_CFLAGS") + ` -O0 -w -shared -fPIC -pthread testdata/accelerator/driver.cc \
			-Wl,--no-as-needed "$1/lib/libcuda.so.1" -o "$1/calls/lib/libcuda.so.1"
		ln -s libcuda.so.1 "$1/calls/lib/libnvrtc.so.12"
		cc -shared -fPIC testdata/accelerator/nvml.c -o "$1/nvml/libnvidia-ml.so.1"`
	if out, err := exec.Command("sh", "-c", script, "sh", work).CombinedOutput(); err != nil {
		return fmt.Errorf("building the accelerators' part of the emulator: %w\n%s", err, out)
	}
	return nil
})

func emulateAccelerator(t *testing.T) {
	t.Helper()
	emulate(t, nil)
	succeed(t, buildAcceleratorEmulator())
	t.Setenv("LD_LIBRARY_PATH", filepath.Join(work, "calls/lib")+":"+filepath.Join(work, "nvml"))
	t.Setenv("CUDA_HOME", filepath.Join(work, "calls"))
	t.Setenv("EMULATOR_SOURCE", must(filepath.Abs("testdata/accelerator")))
	t.Setenv("SENSE_total", "8000")
	t.Setenv("SENSE_used", "1000")
}

func healthOf(t *testing.T, name string) gpu.Health {
	t.Helper()
	m := must(gpu.NewMonitor(name))
	defer m.Close()
	return m.Health(t.Context())
}

func TestAMonitorReadsNVMLWithNoContext(t *testing.T) {
	name := device(t)
	t.Setenv("EMULATE_no_context", "1")
	expectError(t, failure(gpu.Open(t.Context(), name, gpu.Options{})), "opening the CPU emulator: CUDA_ERROR_OUT_OF_MEMORY")
	expectEqual(t, healthOf(t, name).Readings, gpu.Readings{MemoryUsedBytes: new(uint64(1000)), MemoryTotalBytes: new(uint64(8000))})

	for sensor, value := range map[string]int{
		"celsius": 61, "slowdown": 90, "milliwatts": 250_500, "limit": 700_000, "percent": 100, "corrected": 2, "uncorrected": 0, "throttles": 1 | 4 | 64,
	} {
		t.Setenv("SENSE_"+sensor, fmt.Sprint(value))
	}
	h := healthOf(t, name)
	expectEqual(t, h.Readings.Metrics(), map[string]float64{
		"temperature_celsius": 61, "slowdown_celsius": 90, "power_watts": 250.5, "power_limit_watts": 700, "utilization_ratio": 1,
		"memory_used_bytes": 1000, "memory_total_bytes": 8000, "ecc_corrected_total": 2, "ecc_uncorrected_total": 0, "throttled": 1,
	})
	expectEqual(t, h.Readings.Throttling, []string{"power cap", "temperature"})
	expectEqual(t, h.Status, gpu.Degraded)
	t.Setenv("SENSE_throttles", "1") // idle
	expectEqual(t, healthOf(t, name).Readings.Throttling, []string{})
	t.Setenv("SENSE_lost", "1")
	expectEqual(t, healthOf(t, name).Status, gpu.Unhealthy)
}

func TestAMonitorSaysWhyItKnowsNothing(t *testing.T) {
	name := device(t)
	expectUnknown := func(h gpu.Health, want string) {
		t.Helper()
		expectEqual(t, h.Status, gpu.Unknown)
		expectError(t, errors.New(h.Reasons[0]), want)
	}
	expectUnknown(healthOf(t, "cuda:1"), "no GPU 1")
	m := must(gpu.NewMonitor(name))
	gone, leave := context.WithCancel(t.Context())
	leave()
	expectUnknown(m.Health(gone), "context canceled")
	expectEqual(t, m.Health(t.Context()).Status, gpu.Healthy)
	succeed(t, m.Close())
	expectUnknown(m.Health(t.Context()), "the monitor is closed")
	t.Setenv("LD_LIBRARY_PATH", filepath.Join(work, "calls/lib"))
	expectUnknown(healthOf(t, name), "the sensors cannot be read")
	t.Setenv("EMULATE_cuInit", "100")
	expectUnknown(healthOf(t, name), "the NVIDIA driver sees none")
}

func TestAGPUThatCannotBeUsedIsListedWithTheReason(t *testing.T) {
	name := device(t)
	expectEqual(t, openOn(t, "auto", gpu.Options{}).Name(), name)
	expectIs(t, failure(gpu.Open(t.Context(), "cuda:1", gpu.Options{})), gpu.ErrUnavailable)
	t.Setenv("EMULATE_capability", "61")
	expectEqual(t, gpu.Devices(t.Context())[1:], []gpu.Device{{
		Name: name, Type: gpu.CUDA, Reason: "the CPU emulator has compute capability 6.1, and 7.0 or later is needed",
		Model: "the CPU emulator", Architecture: "sm_61", Processors: 2, MemoryBytes: 8 << 30,
	}})
	expectError(t, failure(gpu.Open(t.Context(), name, gpu.Options{})), "7.0 or later is needed")
}

func TestAFullDeviceRefusesABufferAndGoesOn(t *testing.T) {
	name := device(t)
	t.Setenv("EMULATE_memory", "4096")
	a := openOn(t, name, gpu.Options{})
	expectIs(t, failure(gpu.Alloc[byte](t.Context(), a.Memory(), 4096)), gpu.ErrOutOfMemory)
	succeed(t, failure(gpu.Alloc[byte](t.Context(), a.Memory(), 1)))
}

func TestEachArchitectureHasItsOwnCode(t *testing.T) {
	name, options := device(t), gpu.Options{Cache: must(gpu.NewCache(gpu.CacheOptions{Dir: t.TempDir()}))}
	for i, capability := range []string{"90", "100", "90"} {
		t.Setenv("EMULATE_capability", capability)
		expectEqual(t, compiled(t, openOn(t, name, options), "locate").Compilation().Cached, i == 2)
	}
}

// This is the real NVRTC, which the emulator cannot speak for.
func TestNVRTCFindsAndDescribesEntryPoints(t *testing.T) {
	compiler := must(nvrtc.Open(13, 12))
	for i, c := range []struct{ entry, symbol, parameters string }{
		{scaleFloats, "_ZN3ops5scaleIfEEvPKT_PS1_iS1_", "[a buffer of float32 a buffer of float32 a scalar of int32 a scalar of float32]"},
		{"locate", "_Z6locateP5uint3S0_", "[a buffer of a 12-byte struct a buffer of a 12-byte struct]"},
		{"sum", "sum", "[a buffer of int32 a scalar of uint32 a buffer of uint64]"},
		{"probe", "_Z5probePixx", "[a buffer of int32 a scalar of int64 a scalar of int64]"},
		{"mix", "_Z3mixPdbctxf4Pair4SignPKv", "[a buffer of float64 a scalar of bool a scalar of int8 or uint8 a scalar of uint16 a scalar of int64 " +
			"a scalar of float32 a scalar of a 16-byte struct a scalar of int32 or uint32 a buffer of anything]"},
	} {
		source := accel.Source{Text: functions, Entry: c.entry, Level: i % 4, Debug: i >= 3}
		program := nvrtc.Program{Name: accel.MainFile, Source: source.Main(), Headers: source.Headers()}
		image, symbol, log, err := compiler.CompileEntry(program, c.entry, append(must(compiler.Options(90)), nvrtc.Tuning(source.Level, source.Debug)...))
		succeed(t, err)
		expectEqual(t, []string{symbol, log}, []string{c.symbol, ""})
		image[20] = byte(elf.EV_CURRENT) // NVRTC 12 puts its own version there
		file := must(elf.NewFile(bytes.NewReader(image)))
		symbols := must(file.Symbols())
		find := func(name string) elf.Symbol {
			return symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name })]
		}
		expectEqual(t, elf.ST_TYPE(find(symbol).Info), elf.STT_FUNC)
		s := find(accel.SignatureSymbol)
		expectEqual(t, fmt.Sprint(accel.ParseSignature(must(file.Sections[s.Section].Data())[s.Value:][:s.Size], source)), c.parameters)
	}
}

func TestNVRTCTakesASourceWrittenForNVCC(t *testing.T) {
	compiler, source := must(nvrtc.Open(13, 12)), accel.Source{Text: ordinary, Entry: "reverse<int32_t>"}
	program := nvrtc.Program{Name: accel.MainFile, Source: source.Main(), Headers: source.Headers()}
	_, symbol, log, err := compiler.CompileEntry(program, source.Entry, must(compiler.Options(90)))
	succeed(t, err)
	expectEqual(t, []string{symbol, log}, []string{"_Z7reverseIiEvPT_Pd", ""})
}

func TestNVRTCsLogShowsAFaultyEntryPoint(t *testing.T) {
	compiler := must(nvrtc.Open(13, 12))
	for text, want := range map[string]bool{"template <class T> __global__ void f(T*) {}": true, "__global__ void f(Absent) {}": false} {
		source := accel.Source{Text: text, Entry: "f"}
		program := nvrtc.Program{Name: accel.MainFile, Source: source.Main(), Headers: source.Headers()}
		_, _, log, err := compiler.CompileEntry(program, source.Entry, must(compiler.Options(90)))
		if expectIs(t, err, nvrtc.ErrRefused); accel.IsEntryError(log) != want {
			t.Errorf("%s gives %s", text, log)
		}
	}
}
