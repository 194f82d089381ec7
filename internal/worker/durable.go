package worker

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/transport/durable"
)

// lazyStore is a durable pipeline's store. The first partition opens it: only a lease shows that no other version is running.
type lazyStore struct {
	opening sync.Mutex
	opened  atomic.Pointer[durable.Store]
}

func (w *Worker) openStore(ctx context.Context) (*durable.Store, error) {
	w.store.opening.Lock()
	defer w.store.opening.Unlock()
	if store := w.store.opened.Load(); store != nil {
		return store, nil
	}
	store, err := durable.Open(ctx, durable.Options{
		Bus: w.conn, Plan: w.current.Load().plan, Version: w.Version, Log: w.log, Intake: w.intake, Current: w.leases.Confirmed, AcceptReplay: w.opts.AcceptReplay, AcceptLoss: w.opts.AcceptLoss,
		Waits: &w.waits,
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

// reset closes the store, which the next partition to start opens again. None may be running.
func (s *lazyStore) reset() {
	s.opening.Lock()
	defer s.opening.Unlock()
	if store := s.opened.Swap(nil); store != nil {
		store.Close()
	}
}

// pipelineError concerns the whole pipeline, so its message does not name the partition that met it.
type pipelineError struct{ error }

func (e pipelineError) Unwrap() error { return e.error }

// claimJournal makes this worker the one writer of a durable partition.
func (w *Worker) claimJournal(ctx context.Context, p *partitionRun) (*durable.Journal, error) {
	store, err := w.openStore(ctx)
	if err != nil {
		return nil, pipelineError{err}
	}
	return store.Claim(ctx, durable.Claim{Stage: p.code().plan, Index: p.lease.Index, Backend: string(p.code().backend), Log: p.log, CheckLease: p.lease.AwaitValid})
}
