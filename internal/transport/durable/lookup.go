package durable

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/streamreader"
)

// lookUp repeats a query for as long as an outage lasts, and returns nil if no message matches.
// If one is expected, its absence counts only once it has lasted for secondLook.
func (s *Store) lookUp(ctx context.Context, q streamreader.Query, expected bool) (*streamreader.Stored, error) {
	m, err := retry(ctx, s, secondLook, func(wait time.Duration) (*streamreader.Stored, error) {
		m, err := streamreader.LookUp(ctx, s.bus, s.name, q, wait)
		if !expected && errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil, nil
		}
		return m, err
	})
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	return m, s.explain(err)
}

// last returns the latest message that matches a filter. Its sequence is zero if there is none.
func (s *Store) last(ctx context.Context, filter string, expected bool) (data []byte, seq uint64, _ error) {
	m, err := s.lookUp(ctx, streamreader.Query{LastOn: filter}, expected)
	if m == nil {
		return nil, 0, err
	}
	return m.Data, m.Sequence, nil
}

// next returns the first message after a sequence that matches a filter, or nil.
func (s *Store) next(ctx context.Context, filter string, after uint64) (*streamreader.Stored, error) {
	return s.lookUp(ctx, streamreader.Query{NextOn: filter, From: after + 1}, false)
}

// lastOf returns the sequence of the latest message that matches any filter, or zero.
func (s *Store) lastOf(ctx context.Context, filters []string) (latest uint64, _ error) {
	for _, filter := range filters {
		_, seq, err := s.last(ctx, filter, false)
		if err != nil {
			return 0, err
		}
		latest = max(latest, seq)
	}
	return latest, nil
}

// quietUntil returns the highest sequence from after up to most, such that no message in between matches a filter.
// The stream must have held most before the call.
func (s *Store) quietUntil(ctx context.Context, filters []string, after, most uint64) (uint64, error) {
	for _, filter := range filters {
		m, err := s.next(ctx, filter, after)
		if err != nil {
			return 0, err
		}
		if m != nil {
			most = min(most, m.Sequence-1)
		}
	}
	if most <= after {
		return after, nil
	}
	// Finding nothing counts only if the server can still find something.
	if _, seq, err := s.last(ctx, ">", false); err != nil || seq < most {
		return after, err
	}
	return most, nil
}
