package durable

import (
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// maxCopySubjectBytes leaves room for the rest of a protocol line, which ends at 4,096.
const maxCopySubjectBytes = 4000

// logCopy returns what the log stores for a message of a user's stream, in at most limit bytes:
// one that an ingress reads as it would the original or, if that does not fit, a dead letter.
func logCopy(p *plan.Plan, prefix string, m *nats.Msg, limit int) (stored nats.Msg, dead bool) {
	stored = nats.Msg{Subject: prefix + m.Subject, Header: headersRead(m), Data: m.Data}
	var cause string
	switch size := header.MessageBytes(&stored); {
	case size > limit:
		cause = fmt.Sprintf("its copy in the pipeline's log would have %d bytes, and max_payload leaves room for %d", size, limit)
	case len(stored.Subject) > maxCopySubjectBytes:
		cause = fmt.Sprintf("its subject in the pipeline's log would have %d bytes, and at most %d fit", len(stored.Subject), maxCopySubjectBytes)
	default:
		return stored, false
	}
	stored.Subject = p.DeadSubject
	stored.Header, stored.Data = deadletter.Message(deadletter.BadInput(deadletter.TooLarge, cause).String(), m.Subject, m.Data, limit)
	return stored, true
}

// headersRead returns one value for each header that an ingress reads, and so none that would instruct the server.
func headersRead(m *nats.Msg) (read nats.Header) {
	if len(m.Header) == 0 {
		return nil
	}
	keep := func(name, value string) {
		if read == nil {
			read = nats.Header{}
		}
		read[name] = []string{value}
	}
	if _, text, err := header.ReadStamp(m.Header); text != "" || err != nil {
		keep(header.Stamp, text)
	}
	if hops := header.Values(m.Header, header.Hops); len(hops) > 0 {
		keep(header.Hops, hops[0])
	}
	t := header.ReadTrace(m.Header)
	if t.Parent != "" {
		keep(header.TraceParent, t.Parent)
	}
	if t.State != "" {
		keep(header.TraceState, t.State)
	}
	if stream.IsDeleteMarker(m) {
		keep(stream.HeaderOperation, "DEL")
	}
	return read
}
