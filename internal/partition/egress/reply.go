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

// answer gathers a request's results on a reply topic.
type answer struct {
	to       *route       // of the first result; nil until there is one
	isBatch  bool         // it is all the results, in batch, and not a lone record, in payload
	batch    *codec.Batch // reused, as payload is
	format   codec.Format // of batch
	payload  []byte
	cause    uint64              // the greatest stamp among the results
	tooLarge *deadletter.Failure // set once a result does not fit the batch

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

// addToAnswer puts the encoded record in a request's answer.
func (e *Egress) addToAnswer(r *request, to *route, stamp uint64) {
	if r.to == nil {
		if r.to, r.isBatch = to, r.Batched && !to.codec.HoldsOneRecord() || to.Batch > 0; r.isBatch {
			if r.batch == nil || r.format != to.Format {
				r.batch, r.format = codec.NewBatch(to.Format), to.Format
			}
			r.batch.Reset()
		}
	}
	if r.cause = max(r.cause, stamp); to.replyOnly {
		r.heldEarlier, r.lastOrigin = r.heldBefore(e.next), e.next
		r.held++
	}
	switch {
	case !r.isBatch:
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
func (r *answer) heldBefore(origin uint32) uint64 {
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

// dropAnswer accounts for the results of an answer that is not sent.
func (e *Egress) dropAnswer(r *request, cause string) {
	if r.held > 0 {
		e.dropResults(r.held, r.to, cause)
		r.held, r.heldEarlier = 0, 0
	}
}

// reply answers the request whose last origin is o. It reports a failure as NATS services do.
func (e *Egress) reply(ctx context.Context, o *inflight.Origin, r *request) {
	if r.failure != nil {
		e.dropAnswer(r, "a request with a failed record is answered with the error only; send one record in each request, or give the topic a subject")
	} else if r.failure = e.replyWithOutput(ctx, o, r); r.failure != nil {
		whole := o
		if o.Msg != nil {
			whole = &inflight.Origin{Msg: o.Msg, Record: o.Msg.Data}
		}
		e.deadLetter(ctx, whole, r.failure)
	}
	if f := r.failure; f != nil {
		room := e.Sink.MaxPayload() - header.Bytes(micro.ErrorHeader, micro.ErrorCodeHeader) - len(f.Status)
		h := nats.Header{micro.ErrorHeader: {deadletter.CleanLine(f.String(), min(room, deadletter.MaxReasonBytes))}, micro.ErrorCodeHeader: {f.Status}}
		e.sender.replying = true
		e.sender.sendTraced(ctx, r.Address, h, nil, e.baggage.traceOf(o)) // if even this is refused, the dead letter must do
		e.sender.replying = false
	}
}

func (e *Egress) replyWithOutput(ctx context.Context, o *inflight.Origin, r *request) *deadletter.Failure {
	e.sender.replying = true
	defer func() { e.sender.replying = false }()
	env := envelope{trace: e.baggage.traceOf(o)}
	switch {
	case r.to == nil:
		return e.sender.send(ctx, r.Address, nil, &env)
	case r.tooLarge != nil:
		return r.tooLarge.At(r.to.Topic)
	}
	payload, records := r.payload, 1
	if r.isBatch {
		payload, records = r.batch.Bytes(), r.batch.Len()
	}
	env.stamped, env.cause = r.to.Stamp, r.cause
	if f := e.sender.send(ctx, r.Address, payload, &env); f != nil {
		return f.At(r.to.Topic)
	}
	if r.to.Subject == nil && e.sender.err == nil { // or else they were counted on their way to the subject
		e.out += uint64(records)
	}
	return nil
}
