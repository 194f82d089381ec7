//go:build !linux

package native

import (
	"context"
	"errors"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

var errNeedsLinux = errors.New("the native backend needs Linux; here only the go backend runs")

func FindCompiler() ([]string, error) { return nil, errNeedsLinux }

func (Backend) Open(context.Context, []executor.Stage) (executor.Session, error) {
	return nil, errNeedsLinux
}

func (Backend) Start(context.Context, *executor.Graph) (*executor.Instance, error) {
	return nil, errNeedsLinux
}
