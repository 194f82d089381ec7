//go:build !linux

package resident

import (
	"context"
	"errors"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

var errCUDANeedsLinux = errors.New("the cuda backend needs Linux; here only the go backend runs")

// Probe says that there is no cuda backend on this system.
func (CUDA) Probe(context.Context) (GPU, error) { return GPU{}, errCUDANeedsLinux }

// Open says that there is no cuda backend on this system.
func (CUDA) Open(context.Context, []Job) (Site, error) { return nil, errCUDANeedsLinux }

// Start says that there is no cuda backend on this system.
func (CUDA) Start(context.Context, *executor.Graph) (*executor.Instance, error) {
	return nil, errCUDANeedsLinux
}
