//go:build !linux

package resident

import (
	"context"
	"errors"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

var errNativeNeedsLinux = errors.New("the native backend needs Linux; here only the go backend runs")

// FindCompiler says that there is no native backend on this system.
func FindCompiler() ([]string, error) { return nil, errNativeNeedsLinux }

// Open says that there is no native backend on this system.
func (Native) Open(context.Context, []Job) (Site, error) { return nil, errNativeNeedsLinux }

// Start says that there is no native backend on this system.
func (Native) Start(context.Context, *executor.Graph) (*executor.Instance, error) {
	return nil, errNativeNeedsLinux
}
