package conformance

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/devicert"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/compiler/lang"
)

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
