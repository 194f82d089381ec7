// Package header reads the few headers of an input that Ringbus acts on, and says what headers add to a message's size.
// Gateways change the letter case of names, so any case is read.
package header

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
)

// The headers that are read, as Ringbus writes them.
const (
	Stamp       = "Ring-Hlc"
	Hops        = "Ring-Hops"
	TraceParent = "traceparent"
	TraceState  = "tracestate"
)

// What headers add to a message's size.
const (
	BlockBytes = len("NATS/1.0\r\n\r\n") // once, if there are any
	StampBytes = len(Stamp) + lineBytes + 16

	lineBytes = len(": \r\n")
)

// ReadStamp returns the greatest stamp in h and its text, or zero and "". If a value is no stamp, it returns that text.
func ReadStamp(h nats.Header) (greatest hlc.Stamp, text string, _ error) {
	for name, values := range h {
		if !strings.EqualFold(name, Stamp) {
			continue
		}
		for _, value := range values {
			stamp, err := hlc.Parse(strings.TrimSpace(value))
			if err != nil {
				return 0, value, fmt.Errorf("header %s is %.40q, but %w", Stamp, value, err)
			}
			if stamp >= greatest {
				greatest, text = stamp, value
			}
		}
	}
	return greatest, text, nil
}

// ReadHops returns how often a message's causes have been fed back.
func ReadHops(h nats.Header) (uint16, error) {
	values := Values(h, Hops)
	if len(values) == 0 {
		return 0, nil
	}
	hops, err := strconv.ParseUint(strings.TrimSpace(values[0]), 10, 16)
	if err != nil {
		return 0, fmt.Errorf("header %s is %.40q, but must be a number from 0 to 65535", Hops, values[0])
	}
	return uint16(hops), nil
}

// Values finds a name in any letter case. Of several spellings it takes the last in byte order, which is lower case.
func Values(h nats.Header, name string) (values []string) {
	var found string
	for spelling, own := range h {
		if len(spelling) == len(name) && spelling > found && strings.EqualFold(spelling, name) {
			found, values = spelling, own
		}
	}
	return values
}

// Bytes returns what headers of these names add to a message, beside their values.
func Bytes(names ...string) int {
	size := BlockBytes
	for _, name := range names {
		size += len(name) + lineBytes
	}
	return size
}

// MessageBytes returns what a message counts toward the server's max_payload.
func MessageBytes(m *nats.Msg) int {
	size := len(m.Data)
	if len(m.Header) > 0 {
		size += BlockBytes
	}
	for name, values := range m.Header {
		for _, value := range values {
			size += len(name) + lineBytes + len(value)
		}
	}
	return size
}
