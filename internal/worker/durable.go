package worker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/transport/durable"
)

// lazyStore is a durable pipeline's store. The first partition opens it: only a lease shows that no other version is running.
type lazyStore struct {
	opening sync.Mutex
	opened  atomic.Pointer[durable.Store]
}

// checkJetStream refuses a durable pipeline if starting the leases has found no JetStream.
func (w *Worker) checkJetStream() error {
	switch {
	case w.plan.Storage == nil || w.leases.Shared():
		return nil
	case w.embeddedURL != "":
		return errors.New("a durable pipeline needs JetStream, and the embedded server has no folder for it; add --data DIR, or in the library set Options.Data")
	}
	return errors.New("a durable pipeline needs JetStream, and the server has none for this account; start NATS 2.12.1 or later with -js, or set durable: false")
}

func (w *Worker) openStore(ctx context.Context) (*durable.Store, error) {
	w.store.opening.Lock()
	defer w.store.opening.Unlock()
	if store := w.store.opened.Load(); store != nil {
		return store, nil
	}
	store, err := durable.Open(ctx, durable.Options{
		Bus: w.conn, Plan: w.plan, Log: w.log, Current: w.leases.Confirmed, AcceptReplay: w.opts.AcceptReplay, AcceptLoss: w.opts.AcceptLoss,
	})
	w.store.opened.Store(store)
	return store, err
}

func (s *lazyStore) close() error {
	if store := s.opened.Load(); store != nil {
		store.Close()
	}
	return nil
}

// pipelineError concerns the whole pipeline, so its message does not name the partition that met it.
type pipelineError struct{ error }

func (e pipelineError) Unwrap() error { return e.error }

// runner runs a stage until it ends.
type runner func(context.Context, *partition.Runner) error

// connectStage gives a partition's options their source and sink, and returns what runs a stage that is made of them.
func (w *Worker) connectStage(ctx context.Context, p *partitionRun, opts *partition.Options) (runner, error) {
	if w.plan.Storage == nil {
		opts.Incarnation, opts.Hold, opts.Now = p.lease.Incarnation, p.lease.Hold, w.opts.Now
		return func(ctx context.Context, s *partition.Runner) error { return s.Run(ctx) }, nil
	}
	store, err := w.openStore(ctx)
	if err != nil {
		return nil, pipelineError{err}
	}
	journal, err := store.Claim(ctx, durable.Claim{Stage: opts.Stage, Index: opts.Index, Backend: string(p.stage.backend), Log: p.log, Hold: p.lease.Hold})
	if err != nil {
		return nil, err
	}
	opts.Journal = journal
	return journal.Run, nil
}
