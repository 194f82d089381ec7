//go:build cuda

package gpu_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

var suite = flag.String("suite", "", "a pattern of conformance and stock tests to run on the emulator")

// work holds the real worker-cuda, and the emulated libraries that it runs on. Nothing here uses a GPU.
var work string

func TestMain(m *testing.M) {
	var err error
	if work, err = os.MkdirTemp("", "ringbus-emulator-"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(work) }()
	m.Run()
}

var buildEmulator = sync.OnceValue(func() error {
	// The flags are those of scripts/with-cuda, quoted as a shell would read them.
	script := `set -e; mkdir "$1/lib"
		c++ -std=c++17 ` + os.Getenv("CGO_CFLAGS") + ` -O1 -w -shared -fPIC -pthread testdata/emulator/*.cc -o "$1/lib/libcuda.so.1"
		ln -s libcuda.so.1 "$1/lib/libnvrtc.so.12"
		go build -o "$1/worker-cuda" ../cmd/worker-cuda`
	if out, err := exec.Command("sh", "-c", script, "sh", work).CombinedOutput(); err != nil {
		return fmt.Errorf("building worker-cuda and the emulator: %w\n%s", err, out)
	}
	return nil
})

// emulate puts the cuda backend on the emulator for one test, with the given EMULATE_ settings.
func emulate(t *testing.T, settings map[string]int) {
	t.Helper()
	source, err := filepath.Abs("testdata/emulator")
	if err == nil {
		err = buildEmulator()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("RINGBUS_CUDA_EXECUTOR", filepath.Join(work, "worker-cuda"))
	t.Setenv("RINGBUS_CACHE_DIR", work)
	t.Setenv("LD_LIBRARY_PATH", filepath.Join(work, "lib"))
	t.Setenv("CUDA_HOME", work)
	t.Setenv("EMULATOR_SOURCE", source)
	t.Setenv("EMULATOR_WORK", work)
	for name, value := range settings {
		t.Setenv("EMULATE_"+name, fmt.Sprint(value))
	}
}

// The whole suite takes many minutes on the emulator, so it runs only on request.
func TestSuiteOnTheEmulator(t *testing.T) {
	if *suite == "" {
		t.Skip("no -suite pattern")
	}
	emulate(t, map[string]int{"processors": 6})
	t.Setenv("RINGBUS_TEST_BACKENDS", "cuda")
	cmd := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-v", "-timeout=0", "-run", *suite, "../internal/testing/conformance", "../ringkernel/stock")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		t.Fatal(err)
	}
}
