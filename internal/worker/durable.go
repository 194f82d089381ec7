package worker

import (
	"context"
	"errors"
	"sync"

	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/transport/durable"
)

// storage is a durable pipeline's store. The first partition opens it: only a lease shows that no other version is running.
type storage struct {
	opening sync.Mutex
	mu      sync.Mutex
	store   *durable.Store
}

// checkJetStream comes once the leases know whether there is any.
func (n *Worker) checkJetStream() error {
	switch {
	case n.plan.Storage == nil || n.leases.Shared():
		return nil
	case n.embeddedURL != "":
		return errors.New("a durable pipeline needs JetStream, and the embedded server has no folder for it; add --data DIR, or in the library set Options.Data")
	}
	return errors.New("a durable pipeline needs JetStream, and the server has none for this account; start NATS 2.12.1 or later with -js, or set durable: false")
}

func (n *Worker) openStore(ctx context.Context) (*durable.Store, error) {
	s := &n.storage
	s.opening.Lock()
	defer s.opening.Unlock()
	if store := n.store(); store != nil {
		return store, nil
	}
	store, err := durable.Open(ctx, durable.Options{
		Bus: n.conn, Plan: n.plan, Log: n.log, Current: n.leases.Confirmed, AcceptReplay: n.opts.AcceptReplay, AcceptLoss: n.opts.AcceptLoss,
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store = store
	return store, err
}

// store returns nil until a partition has opened it.
func (n *Worker) store() *durable.Store {
	n.storage.mu.Lock()
	defer n.storage.mu.Unlock()
	return n.storage.store
}

func (n *Worker) closeStore() error {
	if store := n.store(); store != nil {
		store.Close()
	}
	return nil
}

// full reports that the pipeline's stream takes no inputs.
func (n *Worker) full() bool {
	store := n.store()
	return store != nil && store.Full()
}

// pipelineError is not about the partition that met it.
type pipelineError struct{ error }

func (e pipelineError) Unwrap() error { return e.error }

// runner runs a stage until it ends.
type runner func(context.Context, *partition.Runner) error

// connectStage gives a partition's options their source and sink, and returns what runs a stage that is made of them.
func (n *Worker) connectStage(ctx context.Context, p *partitionRun, opts *partition.Options) (runner, error) {
	if n.plan.Storage == nil {
		opts.Incarnation, opts.Hold, opts.Now = p.lease.Incarnation, p.lease.Hold, n.opts.Now
		return func(ctx context.Context, s *partition.Runner) error { return s.Run(ctx) }, nil
	}
	store, err := n.openStore(ctx)
	if err != nil {
		return nil, pipelineError{err}
	}
	journal, err := store.Claim(ctx, durable.Claim{Stage: opts.Stage, Index: opts.Index, Backend: string(p.share.backend), Log: p.log, Hold: p.lease.Hold})
	if err != nil {
		return nil, err
	}
	opts.Journal = journal
	return journal.Run, nil
}
