package worker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/internal/transport/core"
	"github.com/ringbus/ringbus/internal/worker/control"
	"github.com/ringbus/ringbus/internal/worker/reload"
)

// publishLimit keeps an outage from holding up a report of a reload that is out of date by its end.
const publishLimit = time.Second

// reloadState is what a worker keeps from one reload to the next.
type reloadState struct {
	*reload.Reloader
	starts       sync.Mutex // held by the supervisor while it starts partitions, and by a reload to keep it from that
	fingerprints causal.Fingerprints
}

// startReloader comes before the worker hears the others, and so before it can be asked.
func (w *Worker) startReloader(ctx context.Context) error {
	if len(w.plan.Links) > 0 {
		w.reloads.fingerprints.Set(core.Fingerprint(w.plan))
	}
	w.reloads.Reloader = reload.New(reload.Options{
		Worker: w.leases.Worker(), Lease: w.plan.Lease, Log: w.log, Read: w.readChange, Running: w.Version, LastRound: w.leases.LastReload,
		Members: func() []string { workers, _ := w.leases.Members(); return workers },
		Publish: func(ctx context.Context, data []byte) {
			ctx, cancel := context.WithTimeout(ctx, publishLimit)
			defer cancel()
			_ = w.conn.Publish(ctx, &nats.Msg{Subject: names.Lease(w.plan.Name), Data: data}) // it is repeated
		},
	})
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { w.reloads.Run(life, w.life.Draining()) })
	w.onClose(func() error { stop(); running.Wait(); return nil })
	return nil
}

// Reload has every worker of the pipeline read its files again, and returns once all run the same version, new or old.
// A refusal is an outcome, and no error. If ctx ends first, the reload goes on.
func (w *Worker) Reload(ctx context.Context) (reload.Outcome, error) { return w.reloads.Trigger(ctx) }

// handleReload answers worker ctl. Every worker hears the order, and one is enough to begin.
func (w *Worker) handleReload(ctx context.Context, r control.Request) (control.Response, error) {
	switch {
	case r.Stage != "":
		return control.Response{}, errors.New("a reload is of the whole pipeline; name no stage")
	case r.Worker != "" && r.Worker != w.leases.Worker():
		return control.Response{}, nil
	}
	outcome, err := w.Reload(ctx)
	if err != nil {
		return control.Response{}, err
	}
	if outcome.Result == reload.Refused {
		err = errors.New(outcome.Reason)
	}
	return control.Response{Reload: &outcome}, err
}
