package gpu_test

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/ringbus/ringbus/gpu"
	"github.com/ringbus/ringbus/internal/testing/conformance"
)

func TestADefinitionIsValidatedBeforeAnyCompilerRuns(t *testing.T) {
	a := accelerator(t)
	for want, d := range map[string]gpu.Definition{
		"the source is empty":            {Source: " \r\n", Entry: "f"},
		"if it is UTF-16":                {Source: "\xff\xfe_\x00", Entry: "f"},
		"pass large data in a buffer":    {Source: strings.Repeat("x", 4<<20+1), Entry: "f"},
		"has no __global__ function":     {Source: "void f() {}", Entry: "f"},
		`the entry point is ""`:          {Source: functions},
		`the entry point is "probe); ("`: {Source: functions, Entry: "probe); ("},
		"absent is not in the source":    {Source: functions, Entry: "absent"},
		"holds a control character":      {Name: "a\nb", Source: functions, Entry: "probe"},
	} {
		expectError(t, d.Validate(), want)
		expectError(t, failure(a.Compile(t.Context(), d, gpu.CompileOptions{})), want)
	}
	for want, options := range map[string]gpu.CompileOptions{
		"no optimisation level 9":        {Optimization: 9},
		`"-o x" is not a C++ identifier`: {Defines: map[string]string{"-o x": ""}},
		`is "1\n#error": write it as`:    {Defines: map[string]string{"N": "1\n#error"}},
		`is "1 \\ ": write it as`:        {Defines: map[string]string{"N": `1 \ `}},
		`is "/*": write it as`:           {Defines: map[string]string{"N": "/*"}},
	} {
		expectError(t, failure(a.Compile(t.Context(), definition("probe"), options)), want)
	}
}

func refusal(t *testing.T, a *gpu.Accelerator, body string) *gpu.CompileError {
	t.Helper()
	_, err := a.Compile(t.Context(), gpu.Definition{Name: "mine", Source: "__global__ void f(int* p) {\n" + body + "\n}", Entry: "f"}, gpu.CompileOptions{})
	refused, ok := errors.AsType[*gpu.CompileError](err)
	if !ok {
		t.Fatalf("got %v", err)
	}
	return refused
}

func TestARefusalCarriesTheCompilersLog(t *testing.T) {
	conformance.SkipIfShort(t)
	a := accelerator(t)
	err := refusal(t, a, "*p = undeclared;")
	expectError(t, err, "function mine does not compile with "+a.Device().Compiler)
	if log := err.Log; !strings.Contains(log, "undeclared") || !strings.Contains(log, "source.cu:2") && !strings.Contains(log, "source.cu(2)") {
		t.Errorf("the log is %s", log)
	}
}

func TestAnEntryPointThatNamesNoOneFunctionIsExplained(t *testing.T) {
	conformance.SkipIfShort(t)
	a := accelerator(t)
	for _, entry := range []string{"ops::scale", "scale<float>"} {
		expectError(t, failure(a.Compile(t.Context(), definition(entry), gpu.CompileOptions{})), "with its namespaces and template arguments")
	}
}

func TestTheCPURefusesByNameWhatItCannotRun(t *testing.T) {
	conformance.SkipIfShort(t)
	onlyTheCPU(t)
	err := refusal(t, accelerator(t), `// __ballot_sync in a comment does no harm
		#ifdef __CUDA_ARCH__
		__syncwarp();
		#endif
		*p = __shfl_down_sync(~0u, *p, 1);
		asm volatile("trap;");`)
	expectEqual(t, err.Unsupported, []string{"__shfl_down_sync", "asm"})
	expectError(t, err, "uses __shfl_down_sync, asm, which the CPU accelerator cannot run")
}

func TestTheCacheIsKeyedBySourceAndOptions(t *testing.T) {
	conformance.SkipIfShort(t)
	name, dir := device(t), t.TempDir()
	cache := must(gpu.NewCache(gpu.CacheOptions{Dir: dir}))
	a := openOn(t, name, gpu.Options{Cache: cache})
	succeed(t, cache.Clear()) // of the CPU's executor
	expect := func(a *gpu.Accelerator, d gpu.Definition, options gpu.CompileOptions, cached bool, want float32) gpu.Compilation {
		t.Helper()
		f, out := must(a.Compile(t.Context(), d, options)), make([]float32, 1)
		succeed(t, failure(f.Run(t.Context(), scaling([]float32{2}, out, 3))))
		if c := f.Compilation(); c.Cached != cached || out[0] != want || c.Time <= 0 {
			t.Errorf("%+v gave %v, as %+v", options, out, c)
		}
		return f.Compilation()
	}

	var together sync.WaitGroup
	for range 4 {
		together.Go(func() { must(a.Compile(t.Context(), definition(scaleFloats), gpu.CompileOptions{})) })
	}
	together.Wait()
	if s := must(cache.Stats()); s.Misses != 1 || s.Hits != 3 || s.Entries != 1 || s.MemoryBytes == 0 || s.Bytes < s.MemoryBytes || s.CompileTime <= 0 {
		t.Errorf("after four at once, the cache has %+v", s)
	}
	resaved := gpu.Definition{Name: "other", Source: "\ufeff" + strings.ReplaceAll(functions, "\n", "\r\n"), Entry: scaleFloats + " "}
	plain := expect(a, resaved, gpu.CompileOptions{Optimization: gpu.O3}, true, 6)
	expect(a, gpu.Definition{Source: strings.ReplaceAll(functions, "\n", "\r"), Entry: scaleFloats}, gpu.CompileOptions{}, true, 6)
	expect(a, definition(scaleFloats), gpu.CompileOptions{Defines: map[string]string{"OFFSET": "1"}}, false, 7)
	expect(a, gpu.Definition{Source: "#define OFFSET 2\n" + functions, Entry: scaleFloats}, gpu.CompileOptions{}, false, 8)
	debug := expect(a, definition(scaleFloats), gpu.CompileOptions{Debug: true}, false, 6)
	if emulateGPU == nil && debug.CodeBytes <= plain.CodeBytes { // the emulator ignores options
		t.Errorf("debug information took the code from %d bytes to %d", plain.CodeBytes, debug.CodeBytes)
	}

	fromDisk := openOn(t, name, gpu.Options{Cache: must(gpu.NewCache(gpu.CacheOptions{Dir: dir}))})
	expect(fromDisk, definition(scaleFloats), gpu.CompileOptions{}, true, 6)
}

func TestACacheThatIsOffAlwaysCompiles(t *testing.T) {
	conformance.SkipIfShort(t)
	name := device(t)
	t.Setenv("RINGBUS_CACHE_DIR", t.TempDir())
	t.Setenv("RINGBUS_CACHE", "off")
	a := openOn(t, name, gpu.Options{})
	for range 2 {
		if probe := compiled(t, a, "probe"); probe.Compilation().Cached || calls(t, probe) != 1 {
			t.Errorf("it was compiled as %+v", probe.Compilation())
		}
	}
	if s := must(must(gpu.DefaultCache()).Stats()); !s.Off || s.Hits != 0 || s.Misses < 2 || s.Entries != 0 || s.MemoryBytes != 0 {
		t.Errorf("the cache has %+v", s)
	}
}

func TestTheOptimisationLevelReachesTheCompiler(t *testing.T) {
	conformance.SkipIfShort(t)
	onlyTheCPU(t)
	f := must(accelerator(t).Compile(t.Context(), gpu.Definition{Entry: "f", Source: `#warning noted
		__global__ void f(bool* optimised) {
		#ifdef __OPTIMIZE__
			*optimised = true;
		#endif
		}`}, gpu.CompileOptions{Optimization: gpu.O0}))
	if !strings.Contains(f.Compilation().Log, "noted") {
		t.Errorf("the log is %q", f.Compilation().Log)
	}
	for level, want := range map[gpu.Optimization]bool{0: false, gpu.O0: false, gpu.O2: true} {
		got := make([]bool, 1)
		result := must(f.Run(t.Context(), gpu.Execution{Args: []gpu.Arg{gpu.Output(got)}, Optimization: level}))
		expectEqual(t, got[0], want)
		expectEqual(t, result.Execution.Compilation.Optimization, max(level, gpu.O0))
	}
	succeed(t, f.Close())
	expectIs(t, failure(f.Run(t.Context(), gpu.Execution{Optimization: gpu.O2})), gpu.ErrClosed)
}
