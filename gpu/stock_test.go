//go:build cuda

// Package gpu_test checks the cuda backend as far as a machine with no GPU can: with NVRTC, and with an emulated driver.
package gpu_test

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/catalog"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/testing/conformance"
)

func TestStockKernelsAreLeanOnADevice(t *testing.T) {
	kernels := map[string]func() (*lang.Kernel, error){"tumbling window": catalog.TumblingWindow}
	for _, name := range catalog.Names() {
		kernels[name] = func() (*lang.Kernel, error) { return catalog.Lookup(name) }
	}
	for name, load := range kernels {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			def, err := load()
			if err != nil {
				t.Fatal(err)
			}
			if catalog.IsTemplate(def) {
				return // it has no code until it has a table
			}
			g := &executor.Graph{}
			conformance.AddWithSources(t, g, def, nil)
			code, err := cppgen.Graph(g)
			if err != nil {
				t.Fatal(err)
			}
			log, err := conformance.CompileForGPU(code)
			if err != nil {
				t.Fatal(err)
			}
			atMost(t, log, `Used (\d+) registers`, 128) // or else fewer than 512 threads fit on a multiprocessor
			atMost(t, log, `(\d+) bytes stack frame`, 512)
			if def.Threads > 1 { // a leader saves registers around each loop, but the loops must not
				atMost(t, log, `TeamJobs4work.*\n.* (\d+) bytes spill stores`, 0)
			} else {
				atMost(t, log, `(\d+) bytes spill stores`, 0)
			}
		})
	}
}

// atMost checks each figure that a pattern finds in the compiler's log.
func atMost(t *testing.T, log, pattern string, limit int) {
	t.Helper()
	matches := regexp.MustCompile(pattern).FindAllStringSubmatch(log, -1)
	if matches == nil {
		t.Errorf("nothing matches %q in:\n%s", pattern, log)
	}
	for _, match := range matches {
		if figure, err := strconv.Atoi(match[1]); err != nil || figure > limit {
			t.Errorf("%q is over the limit of %d in:\n%s", match[0], limit, log)
		}
	}
}
