package durable

import (
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/text/nocopy"
)

// batch is messages that wait to be stored atomically. They share one buffer, so adding one allocates nothing. The zero value is empty.
type batch struct {
	text    []byte // for every message in turn: its subject, its headers' names and values, and its payload
	ends    []int  // where each of those fields ends in text
	headers []int  // for every message, how many headers it has
}

func (b *batch) len() int   { return len(b.headers) }
func (b *batch) bytes() int { return len(b.text) }
func (b *batch) reset()     { b.text, b.ends, b.headers = b.text[:0], b.ends[:0], b.headers[:0] }

// add copies a message, with the first value of each header.
func (b *batch) add(m *nats.Msg) {
	b.addField(m.Subject)
	for name, values := range m.Header {
		b.addField(name)
		b.addField(values[0])
	}
	b.addField(nocopy.String(m.Data))
	b.headers = append(b.headers, len(m.Header))
}

func (b *batch) addField(text string) {
	b.text = append(b.text, text...)
	b.ends = append(b.ends, len(b.text))
}

// take moves another batch's messages to the end of b.
func (b *batch) take(from *batch) {
	if b.len() == 0 {
		*b, *from = *from, *b
		return
	}
	for _, end := range from.ends {
		b.ends = append(b.ends, len(b.text)+end)
	}
	b.text, b.headers = append(b.text, from.text...), append(b.headers, from.headers...)
	from.reset()
}
