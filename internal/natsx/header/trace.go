package header

import (
	"strings"

	"github.com/nats-io/nats.go"
)

// maxTraceBytes bounds each value of a trace context, since every output repeats it.
const maxTraceBytes = 4096

// Trace is a W3C trace context. It is passed on as text.
type Trace struct{ Parent, State string }

// ReadTrace returns nothing unless h has exactly one traceparent, and that is valid. It leaves out a tracestate that is too long.
func ReadTrace(h nats.Header) Trace {
	parents := Values(h, TraceParent)
	if len(parents) != 1 {
		return Trace{}
	}
	t := Trace{Parent: strings.Trim(parents[0], " \t")}
	if state := strings.Join(Values(h, TraceState), ","); len(state) <= maxTraceBytes {
		t.State = state
	}
	return t.IfValid()
}

// IfValid returns t if its traceparent follows W3C Trace Context, and otherwise nothing.
func (t Trace) IfValid() Trace {
	const form = "00-00000000000000000000000000000000-0000000000000000-00" // version, trace ID, parent ID, flags
	p := t.Parent
	if len(p) < len(form) || len(p) > maxTraceBytes {
		return Trace{}
	}
	for i := range len(form) {
		isHex := '0' <= p[i] && p[i] <= '9' || 'a' <= p[i] && p[i] <= 'f'
		if form[i] == '-' && p[i] != '-' || form[i] == '0' && !isHex {
			return Trace{}
		}
	}
	version, more := p[:2], p[len(form):]
	if version == "ff" || p[3:35] == form[3:35] || p[36:52] == form[36:52] {
		return Trace{}
	}
	if more != "" && (version == "00" || more[0] != '-') { // only a later version may add fields
		return Trace{}
	}
	return t
}

// Empty reports whether t adds no header.
func (t Trace) Empty() bool { return len(t.Parent)+len(t.State) == 0 }

// Bytes returns what t adds to a message that has other headers.
func (t Trace) Bytes() (size int) {
	if t.Parent != "" {
		size += len(TraceParent) + lineBytes + len(t.Parent)
	}
	if t.State != "" {
		size += len(TraceState) + lineBytes + len(t.State)
	}
	return size
}
