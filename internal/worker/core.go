package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/saved"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/core"
	"github.com/ringbus/ringbus/internal/transport/durable"
	"github.com/ringbus/ringbus/internal/worker/lease"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// coreState is what the partitions of a core pipeline share.
type coreState struct {
	standby    *core.Standby // nil if partitions cannot be handed over; set before any starts
	noHandover error         // why not, if there is JetStream
	abandoned  atomic.Uint64 // messages that it had queued for partitions which it stopped before running

	// The first partition opens the store: only a lease shows that no other version is running.
	mu      sync.Mutex
	store   *saved.Store
	unsaved error // why there is no store
}

// coreTransport connects a partition of a core pipeline, and makes this worker the one that may save its state.
func (w *Worker) coreTransport(ctx context.Context, p *partitionRun) (transport.Transport, error) {
	code := p.code()
	store, err := w.openSaved(ctx)
	if store != nil && saved.Needed(code.plan) {
		if p.saved, err = store.Claim(ctx, code.plan, p.lease.Index, p.lease.Incarnation); p.saved != nil {
			p.saved.Reload(code.pipeline) // the store may be of an earlier version
		}
	}
	switch {
	case err == nil:
	case !errors.Is(err, saved.ErrUnavailable):
		return transport.Transport{}, err
	case p.saved == nil:
		w.cannotSave(err)
	default:
		p.log.Warn("the saved state can be read but not written, so a stop may lose what changes from now on", "cause", err)
	}
	t := core.New(core.Options{
		Plan: code.pipeline, Stage: code.plan, Fingerprints: &w.reloads.fingerprints, Index: p.lease.Index, Bus: w.conn, Log: p.log,
		Incarnation: p.lease.Incarnation, AwaitLease: p.lease.AwaitValid, Now: w.opts.Now,
		Saved: p.saved, OnSaved: func() { p.wasSaved.Store(true) }, AcceptLoss: w.opts.AcceptLoss, Discards: p.discards.Load,
		Standby: w.core.standby, Succession: p.lease, Previous: p.lease.Previous, Waits: &w.waits,
		Suspends: p.suspends.Load, Predecessors: w.predecessorsOf(p.lease), BeforeSubscribe: p.awaitSiblings,
		KeepsPause: sync.OnceValue(func() bool { return p.keepsPause() && (p.saved != nil || w.core.standby != nil) }),
	})
	p.core = t.Source.(core.Suspendable)
	return t, nil
}

// openSaved returns nil if state cannot be saved.
func (w *Worker) openSaved(ctx context.Context) (_ *saved.Store, err error) {
	c := &w.core
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.store != nil || c.unsaved != nil {
		return c.store, nil
	}
	if c.store, err = durable.OpenSaved(ctx, saved.Options{Bus: w.conn, Plan: w.current.Load().plan, Log: w.log, AcceptLoss: w.opts.AcceptLoss}); err != nil {
		return nil, pipelineError{err}
	}
	return c.store, nil
}

// cannotSave notes why state will not be saved, and says so once.
func (w *Worker) cannotSave(cause error) {
	c := &w.core
	c.mu.Lock()
	first := c.unsaved == nil
	c.unsaved = cause
	c.mu.Unlock()
	if first {
		w.warnOfUnsaved("nothing can be saved, so a stop will lose ")
	}
}

// warnOfUnsaved says what the worker cannot keep, if there is any such thing.
func (w *Worker) warnOfUnsaved(when string) {
	w.core.mu.Lock()
	cause := w.core.unsaved
	w.core.mu.Unlock()
	var lost []string
	if slices.ContainsFunc(w.stages, (*localStage).stateful) {
		lost = append(lost, "the kernels' state")
	}
	if slices.ContainsFunc(w.stages, readsStreams) {
		lost = append(lost, "the position in each stream")
	}
	if cause != nil && lost != nil {
		w.log.Warn(when+strings.Join(lost, " and "), "cause", cause)
	}
}

func readsStreams(s *localStage) bool {
	return slices.ContainsFunc(s.plan.Inputs, func(in plan.Input) bool { return in.Stream != "" })
}

// prepareCore readies a core pipeline's worker for hand-overs, or says what it cannot keep.
func (w *Worker) prepareCore(ctx context.Context) (err error) {
	switch {
	case w.plan.Storage != nil:
		return nil
	case w.leases.Denied() != nil:
		w.cannotSave(w.leases.Denied())
		return nil //nolint:nilerr // the worker runs without leases
	case !w.leases.Shared() && w.embeddedURL != "":
		w.cannotSave(errors.New("the embedded server has no folder; add --data DIR, or in the library set Options.Data"))
		return nil
	case !w.leases.Shared():
		w.cannotSave(errors.New("the server has no JetStream"))
		return nil
	}
	w.conn.Optional(func(subject string) bool { return strings.HasPrefix(subject, names.Handover(w.plan.Name, "")) })
	w.core.standby, err = core.NewStandby(ctx, core.StandbyOptions{
		Plan: w.plan, Bus: w.conn, Log: w.log, Now: w.opts.Now, Worker: w.leases.Worker(),
		Runs: func(stage string) bool {
			return slices.ContainsFunc(w.stages, func(s *localStage) bool { return s.plan.Name == stage && !s.stopped() })
		},
		AwaitPassedOver: func(ctx context.Context, stage string, index int) {
			w.leases.AwaitPassedOver(ctx, lease.Partition{Stage: stage, Index: index})
		},
		Ended: func(stage string, index int, dropped uint64) {
			if w.stageNamed(stage).countDropped(index, dropped); w.stopping() {
				w.core.abandoned.Add(dropped)
			}
			lifecycle.Signal(w.wake)
		},
	})
	if errors.Is(err, nats.ErrPermissionViolation) {
		w.log.Warn(noHandover+"will be lost", "cause", err)
		w.core.noHandover = err
		return nil
	}
	return err
}

const noHandover = "partitions cannot be handed over, so what is published between a stop and the next owner's start "

// finishCore says what a stopped worker could not keep.
func (w *Worker) finishCore() error {
	if w.core.standby != nil {
		w.core.standby.Close()
	}
	if w.core.noHandover != nil {
		w.log.Warn(noHandover+"is lost", "cause", w.core.noHandover)
	}
	w.warnOfUnsaved("nothing could be saved, so this stop loses ")
	if count := w.core.abandoned.Load(); count > 0 {
		return fmt.Errorf("the worker stopped before a hand-over to it had finished; %d messages were dropped", count)
	}
	return nil
}
