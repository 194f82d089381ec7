//go:build !linux

package native

import (
	"context"
	"errors"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

var errNeedsLinux = errors.New("the native backend needs Linux; here only the go backend runs")

// FindCompiler says that there is no native backend on this system.
func FindCompiler() ([]string, error) { return nil, errNeedsLinux }

// Open says that there is no native backend on this system.
func (Backend) Open(context.Context, []executor.Stage) (executor.Session, error) {
	return nil, errNeedsLinux
}

// Start says that there is no native backend on this system.
func (Backend) Start(context.Context, *executor.Graph) (*executor.Instance, error) {
	return nil, errNeedsLinux
}
