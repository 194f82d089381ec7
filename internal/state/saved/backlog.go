package saved

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// backlogRecord names the input that a partition had received at its last clean stop, and had no time to handle.
// Earlier stages' state and stream positions count that input as delivered, so it is kept with the state.
type backlogRecord struct {
	snapshot.Ref
	Wiring string            `json:"wiring"`           // of the stage, for the records from other stages
	Topics map[string]string `json:"topics,omitempty"` // a digest of how each is read, for those that are not in streams
}

func subscribedTopics(p *plan.Plan, st *plan.Stage) map[string]string {
	topics := map[string]string{}
	for _, in := range st.Inputs {
		if in.Stream == "" {
			topics[in.Topic] = p.Version().OfTopic(in.Topic).Digest()
		}
	}
	return topics
}

func (p *Partition) storeBacklog(ctx context.Context, id snapshot.ID, data []byte) (*backlogRecord, error) {
	if data == nil {
		return nil, nil
	}
	if deadline, ok := ctx.Deadline(); ok { // the state must still be saved
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	ref, err := p.store.snapshots.SaveBytes(ctx, id, data)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBacklog, causeOf(ctx, err))
	}
	return &backlogRecord{Ref: ref, Wiring: p.stage.Wiring, Topics: subscribedTopics(p.plan, p.stage)}, nil
}

func (b *bucket) loadBacklog(ctx context.Context, p *partitionRecord) ([]byte, error) {
	if p.Backlog == nil {
		return nil, nil
	}
	return b.snapshots.LoadBytes(ctx, p.Backlog.Ref)
}

func (s *stageRecord) hasBacklog() bool {
	return slices.ContainsFunc(s.Partitions, func(p partitionRecord) bool { return p.Backlog != nil })
}

// backlogFits reports whether a plan can handle the input that s has saved. A durable one takes its input from the log alone.
func (s *stageRecord) backlogFits(p *plan.Plan, name string) bool {
	st := p.Stage(name)
	if p.Storage != nil || st == nil || !Needed(st) || st.Partitions != len(s.Partitions) {
		return false
	}
	topics := subscribedTopics(p, st)
	return !slices.ContainsFunc(s.Partitions, func(p partitionRecord) bool {
		return p.Backlog != nil && (p.Backlog.Wiring != st.Wiring || !maps.Equal(p.Backlog.Topics, topics))
	})
}

func backlogError(stage string) error {
	return fmt.Errorf("stage %s was stopped with input that it had not handled, and this version of the pipeline cannot take that over. "+
		"First stop the publishers, run the earlier version until worker ctl status shows nothing queued, and stop it with SIGTERM", stage)
}

// fitBacklog refuses a plan that cannot handle a stored stage's backlog or, if that is accepted, removes the backlog from next.
func (u *upgrader) fitBacklog(name string, next *stageRecord) error {
	if old := u.stored.Stages[name]; !old.hasBacklog() || old.backlogFits(u.opts.Plan, name) {
		return nil
	}
	if id := u.haltID("backlog", name); !u.opts.AcceptLoss.Covers(id) {
		return fmt.Errorf("%w; or run with %s, which discards that input", backlogError(name), id.LossFlag())
	}
	u.log.Warn("accepting a loss: the input that a stage had not handled is discarded", "stage", name)
	if next != nil {
		for i := range next.Partitions {
			next.Partitions[i].Backlog = nil
		}
	}
	return nil
}
