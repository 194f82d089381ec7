package core

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// messagesPerLeaseCheck bounds what a worker publishes after it has lost its lease, as in a freeze or an outage.
const messagesPerLeaseCheck = 32

// sink publishes each message at once. Records for another stage wait until Cut, and then go together in frames.
type sink struct {
	*common
	links   *links // nil if the stage has none
	allowed int    // messages that may go before the next check of the lease
}

// AwaitRoom checks the lease, so that no record is forwarded, and counted as sent, once that is lost.
func (s *sink) AwaitRoom(ctx context.Context) ([]causal.Frame, error) {
	if undeliverable, err := s.await(ctx, (*causal.Endpoint).Room); err != nil || len(undeliverable) > 0 {
		return undeliverable, err
	}
	return nil, s.checkLease(ctx)
}

func (s *sink) checkLease(ctx context.Context) error {
	err := s.AwaitLease(ctx)
	if err == nil {
		s.allowed = messagesPerLeaseCheck
	}
	return err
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

// These serve a sink that stores results. Here nothing is stored, so every result is new.
func (*sink) Begin(transport.RecordID) bool                         { return true }
func (*sink) Step(context.Context, int, int, func(context.Context)) {}
func (*sink) Replaying() bool                                       { return false }
func (*sink) CheckSubject([]byte) error                             { return nil }

func (s *sink) Advance(watermark ring.Time) { s.links.Advance(watermark) }

func (s *sink) Cut(context.Context) error {
	if s.links != nil {
		s.links.Flush()
	}
	return nil
}

func (s *sink) Publish(ctx context.Context, m *nats.Msg) error {
	if s.allowed == 0 {
		if err := s.checkLease(ctx); err != nil {
			return err
		}
	}
	s.allowed--
	return s.Bus.Publish(ctx, m)
}

// Reply takes an address for a subject, since a core source gives messages as they came.
func (s *sink) Reply(ctx context.Context, m *nats.Msg) error { return s.Publish(ctx, m) }

func (s *sink) Forward(_ context.Context, link *plan.Link, cause hlc.Stamp, r *causal.Record) (err error) {
	for to, end := link.Receivers(r.Key); to < end && err == nil; to++ {
		err = s.links.Add(s.links.edges[link.Number], to, cause, r)
	}
	return err
}

func (s *sink) MaxPayload() int { return s.Bus.MaxPayload() }

func (s *sink) BeginDrain(ctx context.Context) {
	if s.scheduleCutoff(ctx); s.links != nil {
		s.links.beginDrain(ctx)
	}
}

func (s *sink) Flush(ctx context.Context) error { return s.Bus.Flush(ctx) }

// FlushFrames does not wait for a receiver that is absent, or has paused them.
func (s *sink) FlushFrames(ctx context.Context) error {
	if s.links == nil {
		return nil
	}
	if err := poll(ctx, func() bool { _, unsent := s.links.Queued(); return unsent == 0 }); err != nil {
		return err
	}
	return s.Bus.Flush(ctx)
}
