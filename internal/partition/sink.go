package partition

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
)

// sink takes a stage's messages, in order. Its methods are those of a bus.Conn, which is the sink on core NATS.
type sink interface {
	Publish(ctx context.Context, m *nats.Msg) error
	Flush(ctx context.Context) error
	MaxPayload() int
}

// fenceEvery bounds what is published between two questions to Options.Hold, as after a freeze or an outage.
const fenceEvery = 32

// envelope is the headers of an output.
type envelope struct {
	stamped bool   // it carries a stamp above cause and above all before it
	hops    uint16 // zero for none
	cause   uint64
	trace   trace
}

// sender stamps messages and hands them to a sink.
//
// nats.go copies a message before it returns, so one message and two header maps serve every call.
// That takes all allocation out of publishing with a header.
type sender struct {
	sink     sink
	clock    *hlc.Clock
	hold     func(context.Context) error
	unfenced int   // messages since hold last agreed
	err      error // why the sink takes nothing more; nothing is sent once it is set
	muted    bool  // what it is given is stored already

	msg                        nats.Msg
	stampOnly, mixed           nats.Header
	stamp, hops, parent, state [1]string // their values
	stampText, hopsText        []byte
}

func newSender(to sink, opts Options) *sender {
	s := &sender{sink: to, clock: opts.clock, hold: opts.Hold, mixed: nats.Header{}}
	s.stampOnly = nats.Header{headerStamp: s.stamp[:]}
	return s
}

// fence makes sure that this partition may still publish, or sets err.
func (s *sender) fence(ctx context.Context) {
	if s.unfenced = 0; s.err == nil {
		s.err = s.hold(ctx)
	}
}

// room returns the longest payload that fits with an envelope that has no hops.
func (s *sender) room(env *envelope) int {
	lines := env.trace.lineBytes()
	if env.stamped {
		lines += stampLineBytes
	}
	if lines > 0 {
		lines += headerFrameBytes
	}
	return s.sink.MaxPayload() - lines
}

// send publishes a payload, and returns why that message cannot be sent.
func (s *sender) send(ctx context.Context, subject string, payload []byte, env *envelope) *failure {
	var header nats.Header
	if env.stamped {
		s.stampText = s.clock.FollowAt(0, hlc.Stamp(env.cause)).Append(s.stampText[:0])
		s.stamp[0], header = borrow(s.stampText), s.stampOnly
	}
	if env.hops == 0 && env.trace.empty() {
		return s.sendWith(ctx, subject, header, payload)
	}
	clear(s.mixed)
	if env.stamped {
		s.mixed[headerStamp] = s.stamp[:]
	}
	if env.hops > 0 {
		s.hopsText = strconv.AppendUint(s.hopsText[:0], uint64(env.hops), 10)
		s.hops[0], s.mixed[headerHops] = borrow(s.hopsText), s.hops[:]
	}
	return s.sendTraced(ctx, subject, s.mixed, payload, env.trace)
}

// sendTraced adds a trace context to a header, unless the message fits only without it.
func (s *sender) sendTraced(ctx context.Context, subject string, header nats.Header, payload []byte, t trace) *failure {
	if s.parent[0] = t.parent; t.parent != "" {
		header[headerTraceParent] = s.parent[:]
	}
	if s.state[0] = t.state; t.state != "" {
		header[headerTraceState] = s.state[:]
	}
	f := s.sendWith(ctx, subject, header, payload)
	if f == nil || t.empty() {
		return f
	}
	delete(header, headerTraceParent)
	delete(header, headerTraceState)
	return s.sendWith(ctx, subject, header, payload)
}

func (s *sender) sendWith(ctx context.Context, subject string, header nats.Header, payload []byte) *failure {
	if s.unfenced++; s.unfenced > fenceEvery {
		s.fence(ctx)
	}
	if s.err != nil {
		return nil
	}
	s.msg.Subject, s.msg.Header, s.msg.Data = subject, header, payload
	switch err := s.publish(ctx); {
	case err == nil:
	case errors.Is(err, nats.ErrMaxPayload):
		return s.tooLarge(payload)
	case errors.Is(err, nats.ErrBadSubject):
		return fault(codeBadSubject, fmt.Sprintf("NATS does not take the subject %.80q, of %d bytes", subject, len(subject)))
	default:
		s.err = err
	}
	return nil
}

// publish, when muted, still refuses what the sink did, since that made a dead letter which may not be stored yet.
func (s *sender) publish(ctx context.Context) error {
	switch {
	case !s.muted:
		return s.sink.Publish(ctx, &s.msg)
	case PayloadBytes(&s.msg) > s.sink.MaxPayload():
		return nats.ErrMaxPayload
	}
	return nil
}

// PayloadBytes returns what a message counts toward the server's max_payload.
func PayloadBytes(m *nats.Msg) int {
	size := len(m.Data)
	if len(m.Header) > 0 {
		size += headerFrameBytes
	}
	for name, values := range m.Header {
		for _, value := range values {
			size += len(name) + headerLineBytes + len(value)
		}
	}
	return size
}

func (s *sender) tooLarge(payload []byte) *failure {
	return fault(codeTooLarge, fmt.Sprintf("an output of %d bytes and its headers do not fit the server's max_payload of %d", len(payload), s.sink.MaxPayload()))
}

// flush returns once all that was sent has arrived. After a break it does not wait:
// nothing is left to send, and the bus has reported what was in doubt.
func (s *sender) flush(ctx context.Context) error {
	if err := s.sink.Flush(ctx); !errors.Is(err, nats.ErrDisconnected) {
		return err
	}
	return nil
}
