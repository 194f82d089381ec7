//go:build !linux

package cuda

import (
	"context"
	"errors"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

var errNeedsLinux = errors.New("the cuda backend needs Linux; here only the go backend runs")

// Probe says that there is no cuda backend on this system.
func (Backend) Probe(context.Context) (GPU, error) { return GPU{}, errNeedsLinux }

// Open says that there is no cuda backend on this system.
func (Backend) Open(context.Context, []executor.Stage) (executor.Session, error) {
	return nil, errNeedsLinux
}

// Start says that there is no cuda backend on this system.
func (Backend) Start(context.Context, *executor.Graph) (*executor.Instance, error) {
	return nil, errNeedsLinux
}
