package worker

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/internal/worker/control"
	"github.com/ringbus/ringbus/internal/worker/lease"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// handleState says which partition has a key and, if that runs here, sends the key's state.
func (w *Worker) handleState(ctx context.Context, r control.Request) (control.Response, error) {
	if w.plan.Storage != nil {
		return control.Response{State: &control.KeyState{Durable: true}}, nil
	}
	if len(r.Key) > ring.MaxKey {
		return control.Response{}, fmt.Errorf("the key has %d bytes; the most is %d", len(r.Key), ring.MaxKey)
	}
	at, err := w.partitionOf(r.Kernel, r.Key)
	if err != nil {
		return control.Response{}, err
	}
	state := control.KeyState{Stage: at.Stage, Partition: at.Index}
	if w.leases.Shared() {
		_, ownerOf := w.leases.Members()
		state.Owner = ownerOf(at)
	}
	for _, s := range w.stages {
		if s.plan.Name != at.Stage {
			continue
		}
		if p := s.at(at.Index); p != nil && !p.ended() && p.runner.Load() != nil {
			state.Owner, state.Mode = w.leases.Worker(), s.modeOf(at.Index)
			return p.sendState(ctx, r, state)
		}
		if slices.Contains(w.held(s), at.Index) {
			state.Owner, state.Mode = w.leases.Worker(), s.modeOf(at.Index)
		}
	}
	return control.Response{State: &state}, nil
}

// partitionOf returns the partition in which a kernel keeps a key's state.
func (w *Worker) partitionOf(kernel string, key []byte) (lease.Partition, error) {
	var stateful []string
	for _, s := range w.current.Load().plan.Stages {
		for _, k := range s.Graph.Kernels {
			switch {
			case k.Name == kernel && k.Def.State == nil:
				return lease.Partition{}, fmt.Errorf("kernel %q keeps no state", kernel)
			case k.Name == kernel:
				return lease.Partition{Stage: s.Name, Index: s.PartitionOf(key)}, nil
			case k.Def.State != nil:
				stateful = append(stateful, k.Name)
			}
		}
	}
	if len(stateful) == 0 {
		return lease.Partition{}, fmt.Errorf("the pipeline has no kernel %q, and none that keeps state", kernel)
	}
	return lease.Partition{}, fmt.Errorf("the pipeline has no kernel %q; %s", kernel, suggest.Instead(kernel, stateful))
}

// sendState first says that the answer will come from here, since the records in flight may take long.
func (p *partitionRun) sendState(ctx context.Context, r control.Request, state control.KeyState) (control.Response, error) {
	state.Reading = true
	if err := r.Reply.Send(control.Response{State: &state}); err != nil {
		return control.Response{}, err
	}
	found, err := p.runner.Load().KeyState(ctx, r.Kernel, r.Key)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%w while it was starting or had records in flight; a kernel may be slow, or a later stage paused", err)
	}
	if err != nil {
		return control.Response{}, fmt.Errorf("%s/%d did not answer: %w", state.Stage, state.Partition, err)
	}
	state.ReadAt, state.Held = time.Now().UTC(), found.Held
	if found.Now > 0 && p.stage.plan.Timing.Event {
		state.Time = time.Unix(0, int64(found.Now)).UTC()
	}
	return r.Reply.SendState(state, found.Snapshot)
}
