// Package conformance checks that every backend gives the results of the go backend, bit for bit. Its tests are the suite,
// and the rest is their harness, which other packages' tests use too.
//
// RINGBUS_TEST_BACKENDS lists the backends to test, and defaults to go,native.
// RINGBUS_TEST_DATA names the folder of public data, and defaults to ../shared/data beside the module.
package conformance

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/devicert"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// backends holds each name that RINGBUS_TEST_BACKENDS may list.
var backends = map[string]executor.Backend{
	"go":     goexec.Backend{},
	"native": native.Backend{},
	"cuda":   cuda.Backend{},
}

func startOnCPU(ctx context.Context, g *executor.Graph) (*executor.Instance, error) {
	if p, err := (goexec.Backend{}).Start(ctx, g); err == nil {
		return p, nil
	}
	return native.Backend{}.Start(ctx, g) // its kernels are not compiled in
}

// Sanitised runs kernels as a GPU does, with many threads to a round, under ThreadSanitizer.
var Sanitised = native.Backend{Blocks: 2, BlockThreads: 4}

// Names returns the names of the backends to test.
func Names() []string {
	usual := "go"
	if runtime.GOOS == "linux" {
		usual = "go,native"
	}
	return strings.Split(cmp.Or(os.Getenv("RINGBUS_TEST_BACKENDS"), usual), ",")
}

// Backends returns the backends to test.
func Backends(tb testing.TB) []executor.Backend {
	tb.Helper()
	var chosen []executor.Backend
	for _, name := range Names() {
		backend := backends[name]
		if backend == nil {
			tb.Fatalf("RINGBUS_TEST_BACKENDS names %q, which this test binary does not have", name)
		}
		chosen = append(chosen, backend)
	}
	return chosen
}

// HasNative reports whether native is among the backends to test.
func HasNative() bool { return slices.Contains(Names(), "native") }

// SkipIfShort skips a test that is too slow for go test -short.
func SkipIfShort(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("too slow for -short")
	}
}

// Data returns the path of a file of public data, or skips the test if that data is absent.
func Data(tb testing.TB, elements ...string) string {
	tb.Helper()
	dir := cmp.Or(os.Getenv("RINGBUS_TEST_DATA"), filepath.Join(moduleRoot(), "..", "shared", "data"))
	if _, err := os.Stat(dir); err != nil {
		tb.Skipf("no public test data: %v", err)
	}
	return filepath.Join(append([]string{dir}, elements...)...)
}

func moduleRoot() string {
	dir, _ := os.Getwd() // without it, the data is reported absent
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
}

func init() {
	if os.Getenv("RINGBUS_TEST_PRECOMPILE") != "" {
		backends["cuda"] = precompiling{}
	}
}

// precompiling replaces the cuda backend while the GPU check is built, on a machine with no GPU. There worker-cuda
// compiles a graph into the cache and then fails to load it. The graph runs on the CPU, so the test reaches its next graph.
type precompiling struct{ cuda.Backend }

// precompiled holds the programs that worker-cuda has been given.
var precompiled sync.Map

func (b precompiling) Start(ctx context.Context, g *executor.Graph) (*executor.Instance, error) {
	if _, given := precompiled.LoadOrStore(devicert.Program(g.Code, "device.cu"), true); !given {
		if p, err := b.Backend.Start(ctx, g); err == nil || !strings.Contains(err.Error(), "loading the code") {
			return p, err
		}
	}
	// The go backend ignores these options, so a test might wait for ever for their effect.
	if slices.ContainsFunc(g.Kernels, func(k executor.Kernel) bool {
		return k.Options.Mode == lang.Event || k.Options.Processing == lang.Batch || k.Options.Sequential
	}) {
		return native.Backend{}.Start(ctx, g)
	}
	return startOnCPU(ctx, g)
}
