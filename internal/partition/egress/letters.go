package egress

import (
	"context"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// letter is a dead letter before it is cut to size.
type letter struct {
	why      *deadletter.Failure
	subject  string
	payload  []byte
	encoding string // of a payload that was never unpacked
	trace    header.Trace

	reached   bool     // the payload is an input's, and may have reached a kernel
	handledBy []string // if so, the kernels that would have their effect twice if it were sent in again
}

func kernelFailure(f *executor.Fault) *deadletter.Failure {
	failure := deadletter.Internal
	if f.Code == shm.FaultFailed || f.Code == shm.FaultLongKey || f.IsRefusal() {
		failure = deadletter.BadInput
	}
	why := failure(f.Describe())
	why.Redacted, why.Kernels = f.Redacted(), []string{f.Kernel.Name}
	return why
}

// fail notes a failure. A record is one dead letter however often it fails, so that
// sending dead letters in again repeats no record. A tick is one for each failure.
func (e *Egress) fail(ctx context.Context, o *inflight.Origin, key []byte, f *deadletter.Failure) {
	switch {
	case o.IsTick():
		f.Cause = fmt.Sprintf("%s, in a tick, for key %q", f.Cause, key)
		e.deadLetter(ctx, o, f)
	case o.Failure == nil:
		o.Failure = f
	default:
		o.Failure.Add(f)
	}
}

// deadLetter publishes an origin's dead letter.
func (e *Egress) deadLetter(ctx context.Context, o *inflight.Origin, f *deadletter.Failure) {
	l := letter{payload: e.envelopeOf(o).Wrap(o.Record), trace: e.baggage.traceOf(o)}
	if r := o.Linked; r != nil { // it has no subject and no payload of its own
		keyed := *f
		keyed.Cause = fmt.Sprintf("%s, for key %q from topic %s", f.Cause, r.Key, e.Plan.Links[r.Link].Topic)
		f, l.subject, l.payload = &keyed, names.Link(e.Plan.Name, e.Stage.Name, e.Index), nil
		if !o.Blank {
			l.payload = e.linkedAsJSON(r)
		}
	} else if o.Msg != nil {
		l.subject, l.encoding, l.handledBy = o.Msg.Subject, header.ReadEncoding(o.Msg.Header), e.handledBy(o)
		l.reached = len(l.handledBy)+len(f.Kernels)+len(f.Topics) > 0
	}
	l.why = f
	e.sendLetter(ctx, l, 1)
}

// envelopeOf returns the envelope for a record's dead letter. It loses the values that the pipeline does not read if
// it leaves too little room for records, or if it is large and each record would repeat it, since sorted ones share no letter.
func (e *Egress) envelopeOf(o *inflight.Origin) *codec.Envelope {
	if o.Envelope == nil || o.Failure != nil && o.Failure.Code == deadletter.BadFrame { // the stage may have lost its input
		return o.Envelope
	}
	above := e.Sink.MaxPayload() / 2
	if o.Sorted {
		above = min(above, codec.LargeEnvelope)
	}
	return o.Envelope.Reduced(e.Stage.Inputs[o.Input].Codec, above)
}

// handledBy returns the kernels in which the failed record of an input's message may have had a lasting effect.
func (e *Egress) handledBy(o *inflight.Origin) []string {
	switch {
	case o.Failure == nil: // only its reply failed
		return e.Plan.HandledBy(o.Msg.Subject, nil, plan.Failures{})
	case o.Failure.Code == deadletter.BadFrame || o.Input == inflight.NoInput: // it came by no input that the stage has
		return nil
	}
	return e.Plan.HandledBy(o.Msg.Subject, &e.Stage.Inputs[o.Input], plan.Failures{Kernels: o.Failure.Kernels, Topics: o.Failure.Topics})
}

// linkedAsJSON returns a record with the fields kept from its input. One that cannot be encoded is returned as it is.
func (e *Egress) linkedAsJSON(r *causal.Record) []byte {
	encoders := e.letterEncoders
	if encoders[r.Link] == nil {
		spec := codec.OutputSpec{Type: e.Plan.Links[r.Link].Record}
		out := mustCompile(codec.NewOutput(spec))
		for _, field := range e.Plan.Kept { // each that does not collide with another
			wider := spec
			wider.Keep = append(slices.Clip(spec.Keep), field)
			if o, err := codec.NewOutput(wider); err == nil {
				spec, out = wider, o
			}
		}
		encoders[r.Link] = out.NewEncoder()
	}
	text, err := encoders[r.Link].Append(nil, r.Data, e.baggage.unpack(r))
	if err != nil {
		return r.Data
	}
	return text
}

// sendLetter publishes a dead letter that stands for some records.
func (e *Egress) sendLetter(ctx context.Context, l letter, records uint64) {
	for {
		limit := e.Sink.MaxPayload()
		h, payload := deadletter.EncodedMessage(l.why.String(), l.subject, l.payload, l.encoding, limit)
		if l.reached {
			deadletter.AddHandledBy(h, payload, l.handledBy, limit-l.trace.Bytes())
		}
		refused := e.sender.sendTraced(ctx, e.Plan.DeadSubject, h, payload, l.trace)
		switch {
		case e.sender.err != nil || e.Sink.Replaying():
		case refused == nil:
			reason, subject := h.Get(deadletter.HeaderError), h.Get(deadletter.HeaderSubject)
			if !e.ShowPayloads {
				reason, payload = deadletter.CleanLine(l.why.RedactedReason(), deadletter.MaxReasonBytes), nil
			}
			e.Stats.NoteLetter(reason, subject, payload)
			total := e.Stats.Dead.Add(records)
			e.warnings.Warn("dead letter", "reason", reason, "subject", subject, "total", total, "sent_to", e.Plan.DeadSubject)
		case e.Sink.MaxPayload() != limit:
			continue // another server has taken over
		default:
			e.warnings.Warn("dropping a dead letter that cannot be sent", "reason", refused.String())
			e.Stats.Dropped.Add(records)
		}
		return
	}
}

// MaxLetters is how many of one message's records become dead letters of their own.
const MaxLetters = 1000

// maxEnvelopeBytes ends those letters sooner if the envelopes that they repeat are large.
const maxEnvelopeBytes = MaxLetters * codec.LargeEnvelope

// overflow gathers a message's failed records beyond MaxLetters, to be sent many to a dead letter.
// A message's origins are consecutive, so one is enough. A record that was sorted by time always has a letter of its own.
type overflow struct {
	letters       int // that the message has caused
	envelopeBytes int // in those letters

	records uint64
	first   *deadletter.Failure
	payload []byte // the records, as a batch that can be sent in again

	// The latest records, while they share an envelope. That is written once for them all.
	envelope *codec.Envelope
	enclosed *codec.Batch

	handledBy []string // of any of them; sorted
}

// deadLetterBounded publishes the dead letter of a message's record, or adds the record to the overflow.
func (e *Egress) deadLetterBounded(ctx context.Context, o *inflight.Origin) {
	f, envelope := &e.overflow, e.envelopeOf(o)
	if f.letters < MaxLetters && f.envelopeBytes < maxEnvelopeBytes {
		f.letters, f.envelopeBytes = f.letters+1, f.envelopeBytes+envelope.Size()
		e.deadLetter(ctx, o, o.Failure)
		return
	}
	limit, format := e.Sink.MaxPayload(), e.Stage.Inputs[o.Input].Format
	room := limit - header.Bytes(deadletter.HeaderError, deadletter.HeaderSubject) - deadletter.MaxReasonBytes - len(o.Msg.Subject) - e.baggage.traceOf(o).Bytes()
	if f.envelope != envelope {
		f.closeEnvelope(format)
	}
	size := len(f.payload) + len(o.Record) + 1
	if f.envelope != nil {
		size += len(f.enclosed.Joined()) + 1
	}
	if size > max(max(room, limit/2)-envelope.Size(), limit/8) { // an envelope that leaves no room must not cause a letter for each record
		if e.sendOverflow(ctx, o); e.sender.err != nil {
			return
		}
	}
	if f.records++; f.records == 1 {
		f.first = o.Failure
	}
	f.handledBy = slices.Compact(slices.Sorted(slices.Values(append(f.handledBy, e.handledBy(o)...))))
	if envelope == nil {
		f.payload = append(append(f.payload, o.Record...), format.Terminator()...)
		return
	}
	if f.envelope == nil {
		f.envelope, f.enclosed = envelope, codec.NewBatch(format)
	}
	f.enclosed.Add(o.Record)
}

// closeEnvelope moves the enclosed records to the payload.
func (f *overflow) closeEnvelope(format codec.Format) {
	if f.envelope != nil {
		f.payload, f.envelope = append(f.envelope.AppendWith(f.payload, f.enclosed), format.Terminator()...), nil
	}
}

// sendOverflow publishes what is gathered of o's message, if anything.
func (e *Egress) sendOverflow(ctx context.Context, o *inflight.Origin) {
	f := &e.overflow
	if f.records == 0 {
		return
	}
	f.closeEnvelope(e.Stage.Inputs[o.Input].Format)
	why := deadletter.Internal(deadletter.ManyFailures,
		fmt.Sprintf("after %d dead letters of one message, this holds %d more of its records; the first failed with %s", f.letters, f.records, f.first))
	why.Redacted = "the first failed with " + f.first.RedactedReason()
	if e.sendLetter(ctx, letter{why, o.Msg.Subject, f.payload, "", e.baggage.traceOf(o), true, f.handledBy}, f.records); e.sender.err == nil {
		*f = overflow{letters: f.letters, envelopeBytes: f.envelopeBytes}
	}
}

// endOverflow follows a message's last origin.
func (e *Egress) endOverflow(ctx context.Context, o *inflight.Origin) {
	e.sendOverflow(ctx, o)
	e.overflow.letters, e.overflow.envelopeBytes = 0, 0
	if e.sender.err != nil && o.Failure != nil && !o.Blank && e.overflow.records > 0 {
		e.overflow.records-- // o stays in the table, and is counted as dropped with the others there
	}
}
