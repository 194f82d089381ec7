//go:build cuda

package gpu_test

import (
	"testing"

	"github.com/ringbus/ringbus/gpu"
	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/executor"
)

// The GPU check's build relies on this, and on the words of the error.
func TestEveryStageIsCompiledBeforeAnyIsLoaded(t *testing.T) {
	emulate(t, map[string]int{"cuModuleLoadData": 200})
	lookups := func() int64 {
		stats := must(must(gpu.DefaultCache()).Stats())
		return stats.Hits + stats.Misses
	}
	before := lookups()
	_, err := cuda.Backend{}.Open(t.Context(), append(weighStages(t, 1), executor.Stage{Name: "chain", Graph: chain(t), MaxInstances: 1}))
	expectError(t, err, "loading the code")
	if got := lookups() - before; got != 3 {
		t.Errorf("three stages took %d lookups in the cache", got)
	}
}
