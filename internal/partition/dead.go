package partition

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"unicode"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

const (
	headerError   = "Ring-Error"
	headerSubject = "Ring-Subject"

	maxReasonBytes = 1024
)

// The codes of failures that are neither a codec's nor a kernel's.
const (
	codeBadKey         = "bad_key"
	codeBadStamp       = "bad_stamp"
	codeBadHops        = "bad_hops"
	codeClockDrift     = "clock_drift"
	codeWrongPartition = "wrong_partition"
	codeBadSubject     = "bad_subject"
	codeTooLarge       = "too_large"
	codeLate           = "late"
	codeBadFrame       = "bad_frame"
	codeHopLimit       = "hop_limit"
	codeFeedbackFull   = "feedback_full"
	codeUndelivered    = "undelivered"
	codeManyFailures   = "too_many_failures"
	codeExecutor       = "executor_failed"
)

// failure is why a record becomes a dead letter.
type failure struct {
	code, cause string
	status      string // for a reply, as in HTTP
	others      int    // further failures of the same record
}

// refusal blames the input.
func refusal(code, cause string) *failure { return &failure{code: code, cause: cause, status: "400"} }

// fault blames the pipeline.
func fault(code, cause string) *failure { return &failure{code: code, cause: cause, status: "500"} }

func kernelFailure(f *executor.Fault) *failure {
	if f.Code == shm.FaultFailed {
		return refusal(f.Describe())
	}
	return fault(f.Describe())
}

// at returns a copy that names the output where it happened.
func (f failure) at(topic string) *failure {
	f.cause = "topic " + topic + ": " + f.cause
	return &f
}

func (f *failure) String() string {
	if f.others > 0 {
		return fmt.Sprintf("%s: %s (and %d more)", f.code, f.cause, f.others)
	}
	return f.code + ": " + f.cause
}

// letter is a dead letter before it is cut to size.
type letter struct {
	reason, subject string
	payload         []byte
	trace           trace
}

// letters writes the dead letters of records that travel by links, and so have no payload of their own.
type letters struct {
	plan     *plan.Plan
	inbox    string
	encoders map[uint16]*codec.Encoder // by link, made when first needed
}

func newLetters(opts Options) letters {
	return letters{opts.Plan, inboxSubject(opts.Plan, causal.Address{Stage: opts.Stage.Name, Partition: opts.Index}), map[uint16]*codec.Encoder{}}
}

// asJSON returns a record with the fields kept from its input. One that cannot be encoded is returned as it is.
func (l letters) asJSON(r *causal.Record, kept *codec.Kept) []byte {
	if l.encoders[r.Link] == nil {
		spec := codec.OutputSpec{Type: l.plan.Links[r.Link].Record}
		out := mustCompile(codec.NewOutput(spec))
		for _, field := range l.plan.Kept { // each that does not collide with another
			wider := spec
			wider.Keep = append(slices.Clip(spec.Keep), field)
			if o, err := codec.NewOutput(wider); err == nil {
				spec, out = wider, o
			}
		}
		l.encoders[r.Link] = out.NewEncoder()
	}
	text, err := l.encoders[r.Link].Append(nil, r.Data, kept)
	if err != nil {
		return r.Data
	}
	return text
}

// bury publishes an origin's dead letter.
func (e *egress) bury(ctx context.Context, o *origin, f *failure) {
	l := letter{payload: o.record, trace: e.porter.traceOf(o)}
	if r := o.linked; r != nil {
		placed := *f
		placed.cause = fmt.Sprintf("%s, for key %q from topic %s", f.cause, r.Key, e.plan.Links[r.Link].Topic)
		f, l.subject, l.payload = &placed, e.letters.inbox, e.letters.asJSON(r, e.porter.unpack(r.Baggage))
	} else if o.msg != nil {
		l.subject = o.msg.Subject
	}
	l.reason = f.String()
	e.post(ctx, l, 1)
}

// post publishes a dead letter that stands for some records.
func (e *egress) post(ctx context.Context, l letter, records uint64) {
	for {
		limit := e.sender.sink.MaxPayload()
		header, payload := deadLetter(l.reason, l.subject, l.payload, limit)
		refused := e.sender.sendTraced(ctx, e.plan.DeadSubject, header, payload, l.trace)
		switch {
		case e.sender.err != nil || e.sender.muted:
		case refused == nil:
			e.counters.noteLetter(header.Get(headerError), header.Get(headerSubject), payload)
			e.warning.warn("dead letter", slog.String("reason", header.Get(headerError)), slog.String("subject", header.Get(headerSubject)),
				slog.Uint64("total", e.counters.dead.Add(records)), slog.String("sent_to", e.plan.DeadSubject))
		case e.sender.sink.MaxPayload() != limit:
			continue // another server has taken over
		default:
			e.warning.warn("dropping a dead letter that cannot be sent", slog.String("reason", refused.String()))
			e.counters.dropped.Add(records)
		}
		return
	}
}

// deadLetter returns a message of at most limit bytes, if the names of its headers and a few words fit in that.
func deadLetter(reason, subject string, record []byte, limit int) (nats.Header, []byte) {
	room := limit - headerBytes(headerError, headerSubject)
	reason, subject = cleanLine(reason, maxReasonBytes), cleanLine(subject, room)
	if len(reason)+len(subject)+len(record) > room {
		note := fmt.Sprintf(" (cut to fit max_payload; the record had %d bytes)", len(record))
		room -= len(note)
		subject = cleanLine(subject, room/2)
		reason = cleanLine(reason, room-len(subject))
		record = record[:min(len(record), max(room-len(subject)-len(reason), 0))]
		reason += note
	}
	return nats.Header{headerError: {reason}, headerSubject: {subject}}, record
}

// cleanLine returns text as one line of valid UTF-8 with no control characters, of at most limit bytes.
func cleanLine(text string, limit int) string {
	text = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || r == '\u2028' || r == '\u2029' {
			return ' '
		}
		return r
	}, text)
	if len(text) <= limit {
		return text
	}
	const ellipsis = "..."
	if limit < len(ellipsis) {
		return ""
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}
