//go:build cuda

package conformance

import (
	"context"

	"github.com/ringbus/ringbus/internal/backend/devicert"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/nvrtc"
)

func init() { backends["nvrtc"] = compileOnly{} }

// compileOnly compiles a graph for a GPU and then runs it on the CPU,
// so that a machine with no GPU puts every test's kernels through NVRTC.
type compileOnly struct{}

func (compileOnly) Name() string { return "nvrtc" }

func (compileOnly) Start(ctx context.Context, g *executor.Graph) (*executor.Instance, error) {
	// Optimising the largest test kernels takes minutes. Package gpu's tests optimise the stock ones.
	if _, err := CompileForGPU(g.Code, "--Ofast-compile=max"); err != nil {
		return nil, err
	}
	return startOnCPU(ctx, g)
}

// CompileForGPU compiles a stage as worker-cuda would for compute capability 9.0.
// It returns the compiler's log, which gives each kernel's registers and stack.
func CompileForGPU(code executor.Code, extraOptions ...string) (string, error) {
	compiler, err := nvrtc.Open(13, 12)
	if err != nil {
		return "", err
	}
	options, err := compiler.Options(90)
	if err != nil {
		return "", err
	}
	program := nvrtc.Program{Name: "stage.cu", Source: devicert.Program(code, "device.cu"), Headers: devicert.Sources()}
	options = append(append(options, "--ptxas-options=--verbose", "--no-cache"), extraOptions...) // a driver's cache would give no log
	entry, err := devicert.Cached(context.Background(), append(options, compiler.String(), program.Source), func(string) ([]byte, error) {
		_, log, err := compiler.Compile(program, options)
		return []byte(log), err
	})
	return string(entry.Data), err
}
