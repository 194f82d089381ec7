package ingress

import (
	"slices"
	"sync"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// About what holding takes, beside payloads and decoded records. A replay depends on these, since max_held does.
const (
	heldMessageBytes = 512
	heldRecordBytes  = 96
	heldLinkedBytes  = 160
	heldKeyBytes     = 64 // for a key from the payload; one of more than ring.MaxText bytes counts in full besides
)

// heldRecord is one record of a heldMessage.
type heldRecord struct {
	message *heldMessage
	index   int
}

// heldMessage is the held records of one message or frame. Any of them keeps its whole
// payload in memory, so all its bytes count toward max_held until the last has left.
type heldMessage struct {
	transport.Message // Msg is nil for a frame
	whole             bool
	left              int // records that are still held
	saved             int // of those, how many save has passed
	bytes             int64

	// Of a message that is decoded.
	origin    inflight.Origin // what its records' origins have in common
	keys      []byte          // the subject's key, or else each record's in turn
	keyEnds   []int32         // of each record's; empty if the key is not in the payload
	stride    int
	decoded   []byte // for each record, its form for each of the input's rings
	payloads  [][]byte
	envelopes []*codec.Envelope // up to the last record that has one
	kept      []codec.Kept

	linked []causal.Record
}

var heldMessages = sync.Pool{New: func() any { return new(heldMessage) }}

func newHeldMessage(m *transport.Message) *heldMessage {
	held := heldMessages.Get().(*heldMessage)
	if m != nil {
		held.Message = *m
	}
	return held
}

// free keeps the buffers for another message, unless they are mostly unused: max_held counts only what is used.
func (m *heldMessage) free() {
	if cap(m.decoded) > 4*len(m.decoded)+heldMessageBytes+m.stride || cap(m.keys) > 4*len(m.keys)+heldMessageBytes || cap(m.linked) > 4*len(m.linked)+16 {
		return
	}
	clear(m.payloads)
	clear(m.linked)
	for i := range m.kept {
		m.kept[i].Clear()
	}
	*m = heldMessage{keys: m.keys[:0], keyEnds: m.keyEnds[:0], decoded: m.decoded[:0], payloads: m.payloads[:0], kept: m.kept[:0], linked: m.linked[:0]}
	heldMessages.Put(m)
}

// reserve has an input decode its next record into m.
func (m *heldMessage) reserve(in *input, g *executor.Graph) {
	if m.stride == 0 {
		for _, ring := range in.Rings {
			m.stride += g.Rings[ring].Record.Size
		}
	}
	m.decoded = slices.Grow(m.decoded, m.stride)
	rest := m.decoded[len(m.decoded):][:m.stride]
	for i, ring := range in.Rings {
		size := g.Rings[ring].Record.Size
		in.slots[i], rest = rest[:size], rest[size:]
	}
}

// add keeps the record that a reader has just decoded.
func (m *heldMessage) add(r *reader, o *inflight.Origin) heldRecord {
	m.decoded, m.payloads = m.decoded[:len(m.decoded)+m.stride], append(m.payloads, o.Record)
	if r.in.KeyInPayload {
		m.keys = append(m.keys, r.key...)
		m.keyEnds = append(m.keyEnds, int32(len(m.keys)))
		if m.bytes += heldKeyBytes; len(r.key) > ring.MaxText {
			m.bytes += int64(len(r.key))
		}
	} else if m.left == 0 {
		m.keys = append(m.keys, r.key...)
	}
	if o.Envelope != nil {
		m.envelopes = append(append(m.envelopes, make([]*codec.Envelope, m.left-len(m.envelopes))...), o.Envelope)
	}
	if r.in.Keeps {
		m.kept = slices.Grow(m.kept, 1)[:m.left+1]
		r.in.decoder.Keep(&m.kept[m.left])
	}
	m.left++
	return heldRecord{m, m.left - 1}
}

func (m *heldMessage) addLinked(r *causal.Record) heldRecord {
	m.linked, m.bytes = append(m.linked, *r), m.bytes+int64(len(r.Key)+inflight.LinkedBytes(r)+heldLinkedBytes)
	m.left++
	return heldRecord{m, m.left - 1}
}

// keyOf returns the key of a decoded record.
func (m *heldMessage) keyOf(index int) []byte {
	switch {
	case len(m.keyEnds) == 0:
		return m.keys
	case index == 0:
		return m.keys[:m.keyEnds[0]]
	}
	return m.keys[m.keyEnds[index-1]:m.keyEnds[index]]
}

func (m *heldMessage) envelopeOf(index int) *codec.Envelope {
	if index >= len(m.envelopes) {
		return nil
	}
	return m.envelopes[index]
}

// originOf returns the origin of a decoded record.
func (m *heldMessage) originOf(index int) inflight.Origin {
	o := m.origin
	o.Record, o.Envelope, o.Last, o.Sorted = m.payloads[index], m.envelopeOf(index), m.left == 1, true
	return o
}

// charge counts a message toward max_held, once it has all its records.
func (s *sorting) charge(m *heldMessage) {
	if m.left == 0 {
		m.free()
		return
	}
	if m.bytes += heldMessageBytes; m.Msg != nil {
		// Not Msg.Size, which includes the subject for acknowledging a delivery. That differs in a replay.
		m.bytes += int64(len(m.Msg.Subject) + header.MessageBytes(m.Msg) + len(m.decoded) + m.left*heldRecordBytes)
	}
	s.Charge(m.bytes)
}
