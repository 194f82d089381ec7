package egress

import (
	"context"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/record/codec"
)

// request gathers the answer to one message. A message's origins are consecutive, so one is enough.
type request struct {
	to       *route              // of the first result; nil until there is one
	batch    *codec.Batch        // all the results; nil if the answer is a lone record
	payload  []byte              // the lone record
	cause    uint64              // the greatest stamp among the results
	tooLarge *deadletter.Failure // set once a result does not fit the batch
	failure  *deadletter.Failure // of the first record that failed

	held        uint64 // results that nothing but this answer carries
	lastOrigin  uint32 // of the last of those
	heldEarlier uint64 // how many of them are of origins before it
}

// readers counts the outputs, links and kernels that take a ring's records.
func (e *Egress) readers(ring int) int {
	n := len(e.Stage.Routes[ring]) + len(e.links[ring])
	for i := range e.Stage.Graph.Kernels {
		if slices.ContainsFunc(e.Stage.Graph.Kernels[i].Inputs, func(in executor.Input) bool { return in.Ring == ring }) {
			n++
		}
	}
	return n
}

// addToAnswer puts the encoded record in the answer to o's message.
func (e *Egress) addToAnswer(o *inflight.Origin, to *route, stamp uint64) {
	r := &e.request
	if r.to == nil {
		if r.to = to; o.Batched || to.Batch > 0 {
			r.batch = to.answer
			r.batch.Reset()
		}
	}
	if r.cause = max(r.cause, stamp); to.replyOnly {
		r.heldEarlier, r.lastOrigin = r.heldBefore(e.next), e.next
		r.held++
	}
	switch {
	case r.batch == nil:
		r.payload = append(r.payload[:0], e.encoded...)
	case r.tooLarge != nil:
	case to.MaxBytes > 0 && !r.batch.Fits(e.encoded, to.MaxBytes):
		r.tooLarge = answerAbove("the max_output_bytes", to.MaxBytes)
	case !r.batch.Fits(e.encoded, e.Sink.MaxPayload()):
		r.tooLarge = answerAbove("the server's max_payload", e.Sink.MaxPayload())
	default:
		r.batch.Add(e.encoded)
	}
}

func answerAbove(limit string, bytes int) *deadletter.Failure {
	return deadletter.Internal(deadletter.TooLarge, fmt.Sprintf("the answer does not fit %s of %d; raise that, or send fewer records in a request", limit, bytes))
}

// heldBefore counts the held results of the origins before the one in hand.
func (r *request) heldBefore(origin uint32) uint64 {
	if origin == r.lastOrigin {
		return r.heldEarlier
	}
	return r.held
}

// dropResults accounts for results that their answer leaves out.
func (e *Egress) dropResults(count uint64, to *route, cause string) {
	total := e.Stats.Dropped.Add(count)
	e.dropWarnings.Warn("dropping results that no answer carries", "topic", to.Topic, "cause", cause, "total", total)
}

// reply answers the message whose last origin is o. It reports a failure as NATS services do.
func (e *Egress) reply(ctx context.Context, o *inflight.Origin) {
	r := &e.request
	if r.failure == nil {
		if r.failure = e.replyWithOutput(ctx, o); r.failure != nil {
			e.deadLetter(ctx, &inflight.Origin{Msg: o.Msg, Record: o.Msg.Data}, r.failure)
		}
	} else if r.held > 0 {
		e.dropResults(r.held, r.to, "a request with a failed record is answered with the error only; send one record in each request, or give the topic a subject")
		r.held, r.heldEarlier = 0, 0
	}
	if f := r.failure; f != nil {
		room := e.Sink.MaxPayload() - header.Bytes(micro.ErrorHeader, micro.ErrorCodeHeader) - len(f.Status)
		h := nats.Header{micro.ErrorHeader: {deadletter.CleanLine(f.String(), min(room, deadletter.MaxReasonBytes))}, micro.ErrorCodeHeader: {f.Status}}
		e.sender.sendTraced(ctx, o.Msg.Reply, h, nil, e.baggage.traceOf(o)) // if even this is refused, the dead letter must do
	}
	if e.sender.err == nil { // or else Abandon counts what it holds
		*r = request{payload: r.payload}
	}
}

func (e *Egress) replyWithOutput(ctx context.Context, o *inflight.Origin) *deadletter.Failure {
	r, env := &e.request, envelope{trace: e.baggage.traceOf(o)}
	switch {
	case r.to == nil:
		return e.sender.send(ctx, o.Msg.Reply, nil, &env)
	case r.tooLarge != nil:
		return r.tooLarge.At(r.to.Topic)
	}
	payload, records := r.payload, 1
	if r.batch != nil {
		payload, records = r.batch.Bytes(), r.batch.Len()
	}
	env.stamped, env.cause = r.to.Stamp, r.cause
	if f := e.sender.send(ctx, o.Msg.Reply, payload, &env); f != nil {
		return f.At(r.to.Topic)
	}
	if r.to.Subject == nil && e.sender.err == nil { // or else they were counted on their way to the subject
		e.out += uint64(records)
	}
	return nil
}
