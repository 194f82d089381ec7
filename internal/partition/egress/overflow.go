package egress

import (
	"context"
	"fmt"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/inflight"
)

// MaxLetters is how many of one message's records become dead letters of their own.
const MaxLetters = 1000

// overflow gathers a message's failed records beyond MaxLetters, to be sent many to a dead letter.
// A message's origins are consecutive, so one is enough.
type overflow struct {
	letters int // that the message has caused
	records uint64
	first   *deadletter.Failure
	payload []byte // the records, as a batch that can be sent in again
}

// deadLetterBounded publishes the dead letter of a message's record, or adds the record to the overflow.
func (e *Egress) deadLetterBounded(ctx context.Context, o *inflight.Origin) {
	f := &e.overflow
	if f.letters < MaxLetters {
		f.letters++
		e.deadLetter(ctx, o, o.Failure)
		return
	}
	limit := e.sink.MaxPayload()
	room := limit - header.Bytes(deadletter.HeaderError, deadletter.HeaderSubject) - deadletter.MaxReasonBytes - len(o.Msg.Subject) - e.baggage.traceOf(o).Bytes()
	if len(f.payload)+len(o.Record)+1 > max(room, limit/2) {
		if e.sendOverflow(ctx, o); e.sender.err != nil {
			return
		}
	}
	if f.records++; f.records == 1 {
		f.first = o.Failure
	}
	f.payload = append(append(f.payload, o.Record...), e.stage.Inputs[o.Input].Format.Terminator()...)
}

// sendOverflow publishes what is gathered of o's message, if anything.
func (e *Egress) sendOverflow(ctx context.Context, o *inflight.Origin) {
	f := &e.overflow
	if f.records == 0 {
		return
	}
	why := deadletter.Internal(deadletter.ManyFailures,
		fmt.Sprintf("after %d dead letters of one message, this holds %d more of its records; the first failed with %s", MaxLetters, f.records, f.first))
	if e.sendLetter(ctx, letter{why.String(), o.Msg.Subject, f.payload, e.baggage.traceOf(o)}, f.records); e.sender.err == nil {
		*f = overflow{letters: f.letters}
	}
}

// endOverflow follows a message's last origin.
func (e *Egress) endOverflow(ctx context.Context, o *inflight.Origin) {
	e.sendOverflow(ctx, o)
	e.overflow.letters = 0
	if e.sender.err != nil && o.Failure != nil && !o.Blank && e.overflow.records > 0 {
		e.overflow.records-- // o stays in the table, and is counted as dropped with the others there
	}
}
