package partition

import (
	"context"

	"github.com/ringbus/ringbus/internal/partition/ingress"
)

// Fed is a record that a test puts on a private topic.
type Fed = ingress.Fed

// Feed gives the kernels a record, after all that the partition has taken so far.
func (r *Runner) Feed(ctx context.Context, f Fed) error {
	return r.mailbox.Do(ctx, func(ctx context.Context) error { return r.current.Load().ingress.Feed(ctx, f) })
}

// CatchUpEventTime moves the partition's event_time inputs on to the clock's time.
func (r *Runner) CatchUpEventTime(ctx context.Context) error {
	return r.mailbox.Do(ctx, func(context.Context) error {
		r.current.Load().ingress.CatchUpEventTime()
		return nil
	})
}
