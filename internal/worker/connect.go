package worker

import (
	"cmp"
	"context"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker/lease"
)

func (w *Worker) connect(context.Context) (err error) {
	opts := w.opts.Bus
	opts.Name, opts.Log = cmp.Or(opts.Name, "ringbus "+w.plan.Name), w.log
	switch {
	case w.opts.Conn != nil:
		w.conn, err = bus.Borrow(w.opts.Conn, opts)
	case w.opts.Server != "":
		w.conn, err = bus.Connect(w.opts.Server, opts)
	default:
		w.conn, err = w.embed(opts)
	}
	if err == nil {
		w.onClose(func() error { w.conn.Close(); return nil })
	}
	return err
}

func (w *Worker) embed(client bus.Options) (*bus.Conn, error) {
	opts := w.opts.Embedded
	opts.Log, opts.Mappings = w.log, ServerMappings(w.plan)
	server, err := bus.Serve(w.opts.Listen, &opts)
	if err != nil {
		return nil, err
	}
	w.onClose(func() error { server.Close(); return nil })
	w.embeddedURL = server.URL()
	return server.Connect(client)
}

// ServerMappings returns the subject mappings that a plan needs of an embedded server.
func ServerMappings(p *plan.Plan) map[string]string {
	mappings := map[string]string{}
	for _, m := range p.Mappings() {
		mappings[m.From] = m.To
	}
	return mappings
}

func (w *Worker) startLeases(ctx context.Context) (err error) {
	opts := lease.Options{Bus: w.conn, Pipeline: w.plan.Name, Duration: w.plan.Lease, Version: w.plan.Version, Log: w.log}
	whole := len(w.stages) == len(w.plan.Stages)
	for _, s := range w.stages {
		opts.Stages = append(opts.Stages, lease.Capacity{Stage: s.plan.Name, Partitions: s.plan.Partitions, MaxOwned: s.maxPartitions})
		whole = whole && s.maxPartitions == s.plan.Partitions
	}
	if w.leases, err = lease.Start(ctx, opts); err != nil {
		return err
	}
	w.onClose(func() error { w.leases.Close(); return nil })
	w.onClose(w.store.close)
	if err := w.checkJetStream(); err != nil {
		return err
	}
	switch {
	case w.leases.Shared():
		w.log.Info("leasing partitions", "worker", w.leases.Worker(), "lease", w.plan.Lease.String())
	case !whole:
		w.log.Warn("the server has no JetStream, so there are no leases: this worker runs the lowest partitions " +
			"that --stage and --max-partitions allow, and cannot tell who else runs them, or who runs the rest")
	case w.embeddedURL == "":
		w.log.Warn("the server has no JetStream, so there are no leases: this worker runs the whole pipeline, " +
			"and a second one would repeat its results")
	}
	return nil
}
