package durable

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// query is JetStream's request for one stored message, which the stream's leader answers.
type query struct {
	LastOn string `json:"last_by_subj,omitempty"`
	NextOn string `json:"next_by_subj,omitempty"`
	From   uint64 `json:"seq,omitempty"` // for NextOn
}

// storedMessage is the answer to a query.
type storedMessage struct {
	Sequence uint64    `json:"seq"`
	Time     time.Time `json:"time"`
	Data     []byte    `json:"data"`
}

// lookUp repeats a query for as long as an outage lasts, and returns nil if no message matches.
// If one is expected, its absence counts only once it has lasted for secondLook.
func (s *Store) lookUp(ctx context.Context, q query, expected bool) (*storedMessage, error) {
	request, err := json.Marshal(q)
	if err != nil {
		return nil, err
	}
	m, err := retry(ctx, s, secondLook, func(wait time.Duration) (*storedMessage, error) {
		reply, err := s.bus.RequestLarge(ctx, s.bus.JetStreamSubject("STREAM.MSG.GET."+s.name), request, wait)
		if err != nil {
			return nil, err
		}
		m, err := parseLookup(reply)
		if !expected && codeOf(err) == jetstream.JSErrCodeMessageNotFound {
			return nil, nil
		}
		return m, err
	})
	if codeOf(err) == jetstream.JSErrCodeMessageNotFound {
		return nil, nil
	}
	return m, s.explain(err)
}

func parseLookup(reply *nats.Msg) (*storedMessage, error) {
	var answer struct {
		Message *storedMessage      `json:"message"`
		Error   *jetstream.APIError `json:"error"`
	}
	switch err := json.Unmarshal(reply.Data, &answer); {
	case answer.Error != nil:
		return nil, answer.Error
	case err != nil || answer.Message == nil:
		return nil, fmt.Errorf("the answer %.80q is not a stored message", reply.Data)
	}
	return answer.Message, nil
}

// last returns the latest message that matches a filter. Its sequence is zero if there is none.
func (s *Store) last(ctx context.Context, filter string, expected bool) (data []byte, seq uint64, _ error) {
	m, err := s.lookUp(ctx, query{LastOn: filter}, expected)
	if m == nil {
		return nil, 0, err
	}
	return m.Data, m.Sequence, nil
}

// next returns the first message after a sequence that matches a filter, or nil.
func (s *Store) next(ctx context.Context, filter string, after uint64) (*storedMessage, error) {
	return s.lookUp(ctx, query{NextOn: filter, From: after + 1}, false)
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
