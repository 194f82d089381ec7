package worker

import (
	"context"
	"slices"

	"github.com/ringbus/ringbus/internal/state/saved"
	"github.com/ringbus/ringbus/internal/worker/conflict"
)

// watchConflicts refuses to start beside a worker or a log that leases cannot exclude, and stops the worker if one appears later.
func (w *Worker) watchConflicts(ctx context.Context) error {
	opts := conflict.Options{
		Bus: w.conn, Leases: w.leases, Pipeline: w.plan.Name, Lease: w.plan.Lease, Draining: w.life.Draining(), Log: w.log,
		Streams:    []conflict.Stream{conflict.Log(w.plan.Name)},
		Durable:    w.plan.Storage != nil,
		OnUnleased: w.reloads.NoteUnleased, OnOther: w.reloads.Receive,
		Replaces:   w.opts.Replace,
		CannotSave: w.cannotSave,
	}
	if opts.Durable || w.leases.Shared() && slices.ContainsFunc(w.plan.Stages, saved.Needed) {
		opts.Streams = append(opts.Streams, conflict.Snapshots(w.plan.Name))
	}
	for _, s := range w.stages {
		opts.Stages = append(opts.Stages, s.plan.Name)
	}
	stop, err := conflict.Watch(ctx, opts)
	if err == nil {
		w.onClose(stop)
	}
	return err
}
