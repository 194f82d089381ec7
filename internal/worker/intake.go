package worker

import (
	"context"
	"time"

	"github.com/ringbus/ringbus/internal/transport/durable"
)

// takeRequests starts a durable pipeline's intake, which runs until the worker stops, whether or not that has partitions.
func (w *Worker) takeRequests(ctx context.Context) error {
	if w.plan.Storage == nil {
		return nil
	}
	first := w.stages[0] // a message that is not stored belongs to no partition yet
	w.intake = durable.NewIntake(durable.IntakeOptions{
		Bus: w.conn, Log: w.log, Fail: w.leases.Abandon, Dropped: func(n uint64) { first.countDropped(0, n) },
	})
	w.onClose(w.intake.Close)
	return w.intake.SetPlan(ctx, w.plan)
}

// leaveIntake comes before the last drain, so that this handles all the requests that the worker has taken. It returns how long it took.
func (w *Worker) leaveIntake(ctx context.Context, limit time.Duration) time.Duration {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := w.intake.Leave(ctx); err != nil {
		w.log.Warn("stopping before all the requests that were taken are stored", "cause", err)
	}
	return time.Since(began)
}
