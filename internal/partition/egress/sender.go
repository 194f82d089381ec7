package egress

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/text/nocopy"
	"github.com/ringbus/ringbus/internal/transport"
)

// envelope is the headers of an output.
type envelope struct {
	stamped bool   // it carries a stamp above cause and above all before it
	hops    uint16 // zero for none
	cause   uint64
	trace   header.Trace
}

// sender gives messages their headers and hands them to a sink.
//
// A sink copies a message before it returns, so one message and two header maps serve every call.
// That takes all allocation out of publishing with a header.
type sender struct {
	sink   transport.Sink
	tracer transport.Tracer // the sink, if it is one
	clock  *hlc.Clock
	err    error // why the sink takes nothing more; nothing is sent once it is set

	replying bool // subjects are the addresses of requests

	msg                        nats.Msg
	stampOnly, mixed           nats.Header
	stamp, hops, parent, state [1]string // their values
	stampText, hopsText        []byte
}

func newSender(to transport.Sink, clock *hlc.Clock) *sender {
	s := &sender{sink: to, clock: clock, mixed: nats.Header{}}
	s.tracer, _ = to.(transport.Tracer)
	s.stampOnly = nats.Header{header.Stamp: s.stamp[:]}
	return s
}

// room returns the longest payload that fits with an envelope that has no hops.
func (s *sender) room(env *envelope) int {
	lines := env.trace.Bytes()
	if env.stamped {
		lines += header.StampBytes
	}
	if lines > 0 {
		lines += header.BlockBytes
	}
	return s.sink.MaxPayload() - lines
}

// send publishes a payload, or returns why that one message cannot be sent.
func (s *sender) send(ctx context.Context, subject string, payload []byte, env *envelope) *deadletter.Failure {
	var h nats.Header
	if env.stamped {
		s.stampText = s.clock.FollowAt(0, hlc.Stamp(env.cause)).Append(s.stampText[:0])
		s.stamp[0], h = nocopy.String(s.stampText), s.stampOnly
	}
	if env.hops == 0 && env.trace.Empty() {
		return s.sendWith(ctx, subject, h, payload)
	}
	clear(s.mixed)
	if env.stamped {
		s.mixed[header.Stamp] = s.stamp[:]
	}
	if env.hops > 0 {
		s.hopsText = strconv.AppendUint(s.hopsText[:0], uint64(env.hops), 10)
		s.hops[0], s.mixed[header.Hops] = nocopy.String(s.hopsText), s.hops[:]
	}
	return s.sendTraced(ctx, subject, s.mixed, payload, env.trace)
}

// sendTraced adds a trace context to h, unless the message fits only without it.
func (s *sender) sendTraced(ctx context.Context, subject string, h nats.Header, payload []byte, t header.Trace) *deadletter.Failure {
	if s.parent[0] = t.Parent; t.Parent != "" {
		h[header.TraceParent] = s.parent[:]
	}
	if s.state[0] = t.State; t.State != "" {
		h[header.TraceState] = s.state[:]
	}
	f := s.sendWith(ctx, subject, h, payload)
	if f == nil || t.Empty() {
		return f
	}
	delete(h, header.TraceParent)
	delete(h, header.TraceState)
	return s.sendWith(ctx, subject, h, payload)
}

func (s *sender) sendWith(ctx context.Context, subject string, h nats.Header, payload []byte) *deadletter.Failure {
	if s.err != nil {
		return nil
	}
	s.msg.Subject, s.msg.Header, s.msg.Data = subject, h, payload
	var err error
	if s.replying {
		err = s.sink.Reply(ctx, &s.msg)
	} else {
		err = s.sink.Publish(ctx, &s.msg)
	}
	switch {
	case err == nil:
	case errors.Is(err, nats.ErrMaxPayload):
		return s.tooLarge(payload)
	case errors.Is(err, nats.ErrBadSubject):
		return deadletter.Internal(deadletter.BadSubject, fmt.Sprintf("NATS does not take the subject %.80q, of %d bytes", subject, len(subject)))
	default:
		s.err = err
	}
	return nil
}

func (s *sender) tooLarge(payload []byte) *deadletter.Failure {
	return deadletter.Internal(deadletter.TooLarge, fmt.Sprintf("an output of %d bytes and its headers do not fit the server's max_payload of %d", len(payload), s.sink.MaxPayload()))
}
