package egress

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"golang.org/x/time/rate"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/text/nocopy"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// letter is a dead letter before it is cut to size.
type letter struct {
	reason, subject string
	payload         []byte
	trace           header.Trace
}

// letterWriter is what an egress needs only for dead letters.
type letterWriter struct {
	log      *slog.Logger
	warnings *rate.Sometimes

	// A record from another stage has no subject and no payload of its own.
	inbox    string                    // the subject that its dead letter names
	encoders map[uint16]*codec.Encoder // by link, made when first needed
}

func kernelFailure(f *executor.Fault) *deadletter.Failure {
	if f.Code == shm.FaultFailed {
		return deadletter.BadInput(f.Describe())
	}
	return deadletter.Internal(f.Describe())
}

// fail notes a failure. A record is one dead letter however often it fails, so that
// sending dead letters in again repeats no record. A tick is one for each failure.
func (e *Egress) fail(ctx context.Context, o *inflight.Origin, key *ring.Text, f *deadletter.Failure) {
	switch {
	case o.IsTick():
		f.Cause = fmt.Sprintf("%s, in a tick, for key %q", f.Cause, nocopy.Bytes(key))
		e.deadLetter(ctx, o, f)
	case o.Failure == nil:
		o.Failure = f
	default:
		o.Failure.Others++
	}
}

// deadLetter publishes an origin's dead letter.
func (e *Egress) deadLetter(ctx context.Context, o *inflight.Origin, f *deadletter.Failure) {
	l := letter{payload: o.Record, trace: e.baggage.traceOf(o)}
	if r := o.Linked; r != nil {
		keyed := *f
		keyed.Cause = fmt.Sprintf("%s, for key %q from topic %s", f.Cause, r.Key, e.plan.Links[r.Link].Topic)
		f, l.subject, l.payload = &keyed, e.letters.inbox, e.linkedAsJSON(r)
	} else if o.Msg != nil {
		l.subject = o.Msg.Subject
	}
	l.reason = f.String()
	e.sendLetter(ctx, l, 1)
}

// linkedAsJSON returns a record with the fields kept from its input. One that cannot be encoded is returned as it is.
func (e *Egress) linkedAsJSON(r *causal.Record) []byte {
	encoders := e.letters.encoders
	if encoders[r.Link] == nil {
		spec := codec.OutputSpec{Type: e.plan.Links[r.Link].Record}
		out := mustCompile(codec.NewOutput(spec))
		for _, field := range e.plan.Kept { // each that does not collide with another
			wider := spec
			wider.Keep = append(slices.Clip(spec.Keep), field)
			if o, err := codec.NewOutput(wider); err == nil {
				spec, out = wider, o
			}
		}
		encoders[r.Link] = out.NewEncoder()
	}
	text, err := encoders[r.Link].Append(nil, r.Data, e.baggage.unpack(r.Baggage))
	if err != nil {
		return r.Data
	}
	return text
}

// sendLetter publishes a dead letter that stands for some records.
func (e *Egress) sendLetter(ctx context.Context, l letter, records uint64) {
	for w := &e.letters; ; {
		limit := e.sink.MaxPayload()
		h, payload := deadletter.Message(l.reason, l.subject, l.payload, limit)
		refused := e.sender.sendTraced(ctx, e.plan.DeadSubject, h, payload, l.trace)
		switch {
		case e.sender.err != nil || e.sink.Replaying():
		case refused == nil:
			reason, subject := h.Get(deadletter.HeaderError), h.Get(deadletter.HeaderSubject)
			e.stats.NoteLetter(reason, subject, payload)
			total := e.stats.Dead.Add(records)
			w.warnings.Do(func() {
				w.log.Warn("dead letter", "reason", reason, "subject", subject, "total", total, "sent_to", e.plan.DeadSubject)
			})
		case e.sink.MaxPayload() != limit:
			continue // another server has taken over
		default:
			w.warnings.Do(func() { w.log.Warn("dropping a dead letter that cannot be sent", "reason", refused.String()) })
			e.stats.Dropped.Add(records)
		}
		return
	}
}
