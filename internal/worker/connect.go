package worker

import (
	"cmp"
	"context"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/worker/lease"
)

func (n *Worker) connect(context.Context) (err error) {
	opts := n.opts.Bus
	opts.Name, opts.Log = cmp.Or(opts.Name, "ringbus "+n.plan.Name), n.log
	switch {
	case n.opts.Conn != nil:
		n.conn, err = bus.Borrow(n.opts.Conn, opts)
	case n.opts.Server != "":
		n.conn, err = bus.Connect(n.opts.Server, opts)
	default:
		n.conn, err = n.embed(opts)
	}
	if err == nil {
		n.onClose(func() error { n.conn.Close(); return nil })
	}
	return err
}

func (n *Worker) embed(client bus.Options) (*bus.Conn, error) {
	opts := n.opts.Embedded
	opts.Log, opts.Mappings = n.log, map[string]string{}
	for _, m := range n.plan.Mappings() {
		opts.Mappings[m.From] = m.To
	}
	server, err := bus.Serve(n.opts.Listen, &opts)
	if err != nil {
		return nil, err
	}
	n.onClose(func() error { server.Close(); return nil })
	n.embeddedURL = server.URL()
	return server.Connect(client)
}

func (n *Worker) startLeases(ctx context.Context) (err error) {
	opts := lease.Options{Bus: n.conn, Pipeline: n.plan.Name, Duration: n.plan.Lease, Version: n.plan.Version, Log: n.log}
	whole := len(n.shares) == len(n.plan.Stages)
	for _, s := range n.shares {
		opts.Wants = append(opts.Wants, lease.Want{Stage: s.stage.Name, Partitions: s.stage.Partitions, Most: s.most})
		whole = whole && s.most == s.stage.Partitions
	}
	if n.leases, err = lease.Start(ctx, opts); err != nil {
		return err
	}
	n.onClose(func() error { n.leases.Close(); return nil })
	n.onClose(n.closeStore)
	if err := n.checkJetStream(); err != nil {
		return err
	}
	switch {
	case n.leases.Shared():
		n.log.Info("leasing partitions", "worker", n.leases.Worker(), "lease", n.plan.Lease.String())
	case !whole:
		n.log.Warn("the server has no JetStream, so there are no leases: this worker runs the lowest partitions " +
			"that --stage and --max-partitions allow, and cannot tell who else runs them, or who runs the rest")
	case n.embeddedURL == "":
		n.log.Warn("the server has no JetStream, so there are no leases: this worker runs the whole pipeline, " +
			"and a second one would repeat its results")
	}
	return nil
}
