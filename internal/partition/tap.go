package partition

import (
	"context"
	"slices"

	"github.com/ringbus/ringbus/internal/plan"
)

// Retap returns once the partition fills a tap of a topic that was added to Options.Taps, or has ended.
// If it has records of that topic, it first lets those in flight finish.
func (r *Runner) Retap(ctx context.Context, topic string) error {
	if !slices.ContainsFunc(r.code.Load().Stage.Taps, func(p plan.TapPoint) bool { return p.Topic == topic }) {
		return nil
	}
	return r.mailbox.Do(ctx, func(ctx context.Context) error {
		r.openTaps(ctx, r.current.Load())
		return nil
	})
}

// openTaps only logs a failure, which means that the executor has died. The next one is tapped as it starts.
func (r *Runner) openTaps(ctx context.Context, run *executorRun) {
	if err := run.egress.Tap(ctx, r.opts.Taps, run.executor); err != nil {
		r.opts.Log.Warn("cannot tap the executor", "cause", err)
	}
}
