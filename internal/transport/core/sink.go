package core

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// messagesPerLeaseCheck bounds what a worker publishes after it has lost its lease, as in a freeze or an outage.
const messagesPerLeaseCheck = 32

// sink publishes each message at once, and sends a stage its records as one frame for each cut.
type sink struct {
	*common
	links   *links // nil if the stage has none
	allowed int    // messages that may go before the next check of the lease
}

func (s *sink) AwaitRoom(ctx context.Context) ([]causal.Frame, error) {
	return s.await(ctx, (*causal.Endpoint).Room)
}

func (s *sink) AwaitDelivery(ctx context.Context) ([]causal.Frame, error) {
	return s.await(ctx, (*causal.Endpoint).Delivered)
}

func (s *sink) await(ctx context.Context, done func(*causal.Endpoint) bool) ([]causal.Frame, error) {
	s.allowed = 0 // any time may have passed, so check the lease before the next publish
	if len(s.Stage.LinksOut) == 0 {
		return nil, nil
	}
	return s.links.await(ctx, done)
}

// Nothing is stored, so every step is new and any piece fits.
func (*sink) Begin(transport.RecordID) bool                         { return true }
func (*sink) Step(context.Context, int, int, func(context.Context)) {}
func (*sink) Replaying() bool                                       { return false }
func (*sink) CheckSubject([]byte) error                             { return nil }

func (s *sink) Cut(context.Context) error {
	if s.links != nil {
		s.links.Flush()
	}
	return nil
}

func (s *sink) Publish(ctx context.Context, m *nats.Msg) error {
	if s.allowed == 0 {
		if err := s.AwaitLease(ctx); err != nil {
			return err
		}
		s.allowed = messagesPerLeaseCheck
	}
	s.allowed--
	return s.Bus.Publish(ctx, m)
}

func (s *sink) Forward(_ context.Context, link *plan.Link, cause hlc.Stamp, r *causal.Record) error {
	return s.links.Add(s.links.edges[link.Number], link.To.PartitionOf(r.Key), cause, r)
}

func (s *sink) MaxPayload() int { return s.Bus.MaxPayload() }

func (s *sink) BeginDrain(ctx context.Context) {
	if s.links != nil {
		s.links.beginDrain(ctx)
	}
}

// Flush first waits for the frames that lack credit from a receiver which is there.
func (s *sink) Flush(ctx context.Context) error {
	if s.links != nil {
		if err := poll(ctx, func() bool { _, unsent := s.links.Queued(); return unsent == 0 }); err != nil {
			return err
		}
	}
	return s.Bus.Flush(ctx)
}
