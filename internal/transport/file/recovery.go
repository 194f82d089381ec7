package file

import (
	"context"
	"errors"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
)

var errOneExecutor = errors.New("a run on files has one executor for each stage")

// recovery starts a stage empty, and recovers nothing: after a loss of state, all further results would be wrong.
type recovery struct {
	run   *Run
	clock *hlc.Clock
}

func (r *recovery) Resume(context.Context) (transport.Start, error) {
	return transport.Start{Inputs: r.clock, Outputs: r.clock, Bulk: true}, nil
}

func (*recovery) Preserve(context.Context, func(context.Context) error) error { return errOneExecutor }

func (*recovery) PrepareReload(context.Context, *plan.Plan, string) (transport.Reload, error) {
	return nil, errOneExecutor
}

func (*recovery) Recover(_ context.Context, stopped transport.Interruption) (transport.Loss, error) {
	return transport.Loss{}, stopped.Cause
}

func (r *recovery) Close(_ context.Context, _ transport.Unfinished, cause error) error {
	r.run.fail(cause)
	return cause
}
