//go:build !linux

package cuda

import (
	"context"
	"errors"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

var errNeedsLinux = errors.New("the cuda backend needs Linux; here only the go backend runs")

func (Backend) Probe(context.Context) (GPU, error) { return GPU{}, errNeedsLinux }

func (Backend) Open(context.Context, []executor.Stage) (executor.Session, error) {
	return nil, errNeedsLinux
}

func (Backend) Start(context.Context, *executor.Graph) (*executor.Instance, error) {
	return nil, errNeedsLinux
}
