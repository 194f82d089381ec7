package partition

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/plan"
)

// The headers by which NATS services report a failure.
const (
	headerServiceError = "Nats-Service-Error"
	headerServiceCode  = "Nats-Service-Error-Code"
)

// request gathers the answer to one message. A message's origins are consecutive, so one is enough.
type request struct {
	to      *plan.Output // nil until there is an output
	payload []byte       // the first output
	cause   uint64       // its stamp
	failure *failure     // of the first record that failed
}

// reply answers the message whose last origin is o.
func (e *egress) reply(ctx context.Context, o *origin) {
	r := &e.request
	if r.failure == nil {
		if r.failure = e.replyWithOutput(ctx, o); r.failure != nil {
			e.bury(ctx, &origin{msg: o.msg, record: o.msg.Data}, r.failure)
		}
	}
	if f := r.failure; f != nil {
		room := e.sender.sink.MaxPayload() - headerBytes(headerServiceError, headerServiceCode) - len(f.status)
		header := nats.Header{headerServiceError: {cleanLine(f.String(), min(room, maxReasonBytes))}, headerServiceCode: {f.status}}
		e.sender.sendTraced(ctx, o.msg.Reply, header, nil, e.porter.traceOf(o)) // if even this is refused, the dead letter must do
	}
	r.to, r.failure = nil, nil
}

func (e *egress) replyWithOutput(ctx context.Context, o *origin) *failure {
	r, env := &e.request, envelope{trace: e.porter.traceOf(o)}
	if r.to == nil {
		return e.sender.send(ctx, o.msg.Reply, nil, &env)
	}
	env.stamped, env.cause = r.to.Stamp, r.cause
	if f := e.sender.send(ctx, o.msg.Reply, r.payload, &env); f != nil {
		return f.at(r.to.Topic)
	}
	if r.to.Subject == nil && e.sender.err == nil { // or else it was counted on its way to the subject
		e.out++
	}
	return nil
}
