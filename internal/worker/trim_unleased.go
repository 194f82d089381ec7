package worker

import (
	"context"
	"sync"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/transport/durable"
)

// trimUnleased trims a durable pipeline's log for as long as a full account keeps this worker from opening it.
// Opening needs a lease, and a lease needs room, which the log itself may have taken.
func (w *Worker) trimUnleased(ctx context.Context) error {
	if w.plan.Storage == nil {
		return nil
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() {
		warnings := jsapi.Throttle{Log: w.log}
		for jsapi.Sleep(ctx, w.plan.Lease/5) == nil && w.store.opened.Load() == nil {
			// While the store is being opened, its own writes have the log trimmed.
			if !w.leases.NoStorage() || !w.store.opening.TryLock() {
				continue
			}
			err := durable.TrimUnleased(ctx, durable.Options{Bus: w.conn, Plan: w.plan, Log: w.log}, &warnings)
			if w.store.opening.Unlock(); err != nil && ctx.Err() == nil {
				warnings.Warn("cannot trim the stream", "cause", err)
			}
		}
	})
	w.onClose(func() error { stop(); running.Wait(); return nil })
	return nil
}
