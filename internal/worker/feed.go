package worker

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
)

// Feed puts a record on a private topic, for a test in which this worker runs all the partitions. A dead letter has m's subject and payload.
// recordFor returns the record in the form of a feed's ring, or nil if that feed is not to get it.
func (w *Worker) Feed(ctx context.Context, m *nats.Msg, key []byte, recordFor func(*plan.Feed) []byte) error {
	for _, lookups := range []bool{true, false} { // as in the pipeline, a record updates lookups before it reaches a handler
		for _, p := range w.running() {
			stage, fed := w.current.Load().plan.Stages[p.stage.plan.Number], partition.Fed{Msg: m, Key: key, Quiet: lookups && p.lease.Index != 0}
			for i := range stage.Feeds {
				if f := &stage.Feeds[i]; f.Lookup == lookups && recordFor(f) != nil {
					fed.Rings, fed.Records = append(fed.Rings, f.Ring), append(fed.Records, recordFor(f))
				}
			}
			if len(fed.Rings) == 0 || !lookups && stage.PartitionOf(key) != p.lease.Index {
				continue
			}
			if err := p.runner.Load().Feed(ctx, fed); err != nil {
				return err
			}
		}
	}
	return nil
}

// CatchUpEventTime moves all event_time inputs on to the clock's time, for a test that sends them nothing.
func (w *Worker) CatchUpEventTime(ctx context.Context) error {
	for _, p := range w.running() {
		if err := p.runner.Load().CatchUpEventTime(ctx); err != nil {
			return err
		}
	}
	return nil
}
