package partition

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
)

// The only headers of an input that are read. Gateways change the case of names, so any will do.
const (
	headerStamp       = "Ring-Hlc"
	headerHops        = "Ring-Hops"
	headerTraceParent = "traceparent"
	headerTraceState  = "tracestate"
)

const (
	// What headers add to a message's size.
	headerFrameBytes = len("NATS/1.0\r\n\r\n")
	headerLineBytes  = len(": \r\n")
	stampLineBytes   = len(headerStamp) + headerLineBytes + 16

	maxTraceBytes = 4096 // of each value; every output repeats it
)

// causeIn returns the greatest stamp in a header, or zero.
func causeIn(header nats.Header) (cause hlc.Stamp, _ *failure) {
	for name, values := range header {
		if !strings.EqualFold(name, headerStamp) {
			continue
		}
		for _, text := range values {
			stamp, err := hlc.Parse(strings.TrimSpace(text))
			if err != nil {
				return 0, refusal(codeBadStamp, fmt.Sprintf("header %s is %.40q, but %v", headerStamp, text, err))
			}
			cause = max(cause, stamp)
		}
	}
	return cause, nil
}

// hopsIn returns how often a message's causes have been fed back.
func hopsIn(header nats.Header) (uint16, *failure) {
	values := valuesOf(header, headerHops)
	if len(values) == 0 {
		return 0, nil
	}
	hops, err := strconv.ParseUint(strings.TrimSpace(values[0]), 10, 16)
	if err != nil {
		return 0, refusal(codeBadHops, fmt.Sprintf("header %s is %.40q, but must be a number from 0 to 65535", headerHops, values[0]))
	}
	return uint16(hops), nil
}

// valuesOf finds a name in any letter case. Of several spellings it takes the last in byte order, which is lower case.
func valuesOf(header nats.Header, name string) (values []string) {
	var found string
	for spelling, own := range header {
		if len(spelling) == len(name) && spelling > found && strings.EqualFold(spelling, name) {
			found, values = spelling, own
		}
	}
	return values
}

// trace is a W3C trace context. It is passed on as text, and never parsed.
type trace struct{ parent, state string }

func traceIn(header nats.Header) (t trace) {
	if values := valuesOf(header, headerTraceParent); len(values) > 0 && len(values[0]) <= maxTraceBytes {
		t.parent = values[0]
	}
	if state := strings.Join(valuesOf(header, headerTraceState), ","); len(state) <= maxTraceBytes {
		t.state = state
	}
	return t
}

func (t trace) empty() bool { return len(t.parent)+len(t.state) == 0 }

// lineBytes returns what t adds to a message that has other headers.
func (t trace) lineBytes() (size int) {
	if t.parent != "" {
		size += len(headerTraceParent) + headerLineBytes + len(t.parent)
	}
	if t.state != "" {
		size += len(headerTraceState) + headerLineBytes + len(t.state)
	}
	return size
}

// headerBytes returns what headers of these names take, beside their values.
func headerBytes(names ...string) int {
	size := headerFrameBytes
	for _, name := range names {
		size += len(name) + headerLineBytes
	}
	return size
}
