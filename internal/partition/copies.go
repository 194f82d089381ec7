package partition

import (
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// maxCopySubjectBytes leaves room for the rest of a protocol line, which ends at 4,096.
const maxCopySubjectBytes = 4000

// Copy returns what a durable pipeline's log stores for a message of a user's stream, in at most limit bytes:
// one that an ingress reads as it would the original or, if that does not fit, a dead letter.
// It has one value for each header, and none that would instruct the server.
func Copy(p *plan.Plan, prefix string, m *nats.Msg, limit int) (stored nats.Msg, dead bool) {
	stored = nats.Msg{Subject: prefix + m.Subject, Header: headersRead(m), Data: m.Data}
	var why *failure
	switch size := PayloadBytes(&stored); {
	case size > limit:
		why = refusal(codeTooLarge, fmt.Sprintf("its copy in the pipeline's log would have %d bytes, and max_payload leaves room for %d", size, limit))
	case len(stored.Subject) > maxCopySubjectBytes:
		why = refusal(codeTooLarge, fmt.Sprintf("its subject in the pipeline's log would have %d bytes, and at most %d fit", len(stored.Subject), maxCopySubjectBytes))
	default:
		return stored, false
	}
	stored.Subject = p.DeadSubject
	stored.Header, stored.Data = deadLetter(why.String(), m.Subject, m.Data, limit)
	return stored, true
}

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
	if stamp, ok := decisiveStamp(m.Header); ok {
		keep(headerStamp, stamp)
	}
	if hops := valuesOf(m.Header, headerHops); len(hops) > 0 {
		keep(headerHops, hops[0])
	}
	t := traceIn(m.Header)
	if t.parent != "" {
		keep(headerTraceParent, t.parent)
	}
	if t.state != "" {
		keep(headerTraceState, t.state)
	}
	if stream.Deletes(m) {
		keep(stream.HeaderOperation, "DEL")
	}
	return read
}

// decisiveStamp returns the value that causeIn goes by: one that is no stamp, or else the greatest.
func decisiveStamp(header nats.Header) (decisive string, ok bool) {
	var greatest hlc.Stamp
	for name, values := range header {
		if !strings.EqualFold(name, headerStamp) {
			continue
		}
		for _, text := range values {
			stamp, err := hlc.Parse(strings.TrimSpace(text))
			if err != nil {
				return text, true
			}
			if stamp >= greatest {
				greatest, decisive, ok = stamp, text, true
			}
		}
	}
	return decisive, ok
}
