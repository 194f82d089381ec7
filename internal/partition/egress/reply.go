package egress

import (
	"context"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/plan"
)

// request gathers the answer to one message. A message's origins are consecutive, so one is enough.
type request struct {
	to      *plan.Output        // nil until there is an output
	payload []byte              // the first output
	cause   uint64              // its stamp
	failure *deadletter.Failure // of the first record that failed
}

// reply answers the message whose last origin is o. It reports a failure as NATS services do.
func (e *Egress) reply(ctx context.Context, o *inflight.Origin) {
	r := &e.request
	if r.failure == nil {
		if r.failure = e.replyWithOutput(ctx, o); r.failure != nil {
			e.deadLetter(ctx, &inflight.Origin{Msg: o.Msg, Record: o.Msg.Data}, r.failure)
		}
	}
	if f := r.failure; f != nil {
		room := e.Sink.MaxPayload() - header.Bytes(micro.ErrorHeader, micro.ErrorCodeHeader) - len(f.Status)
		h := nats.Header{micro.ErrorHeader: {deadletter.CleanLine(f.String(), min(room, deadletter.MaxReasonBytes))}, micro.ErrorCodeHeader: {f.Status}}
		e.sender.sendTraced(ctx, o.Msg.Reply, h, nil, e.baggage.traceOf(o)) // if even this is refused, the dead letter must do
	}
	r.to, r.failure = nil, nil
}

func (e *Egress) replyWithOutput(ctx context.Context, o *inflight.Origin) *deadletter.Failure {
	r, env := &e.request, envelope{trace: e.baggage.traceOf(o)}
	if r.to == nil {
		return e.sender.send(ctx, o.Msg.Reply, nil, &env)
	}
	env.stamped, env.cause = r.to.Stamp, r.cause
	if f := e.sender.send(ctx, o.Msg.Reply, r.payload, &env); f != nil {
		return f.At(r.to.Topic)
	}
	if r.to.Subject == nil && e.sender.err == nil { // or else it was counted on its way to the subject
		e.out++
	}
	return nil
}
