package ingress

import (
	"context"
	"slices"
	"sync"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/partition/eventtime"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/text/nocopy"
	"github.com/ringbus/ringbus/internal/text/quantity"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// About what holding takes, beside payloads and decoded records. A replay depends on these, since max_held does.
const (
	heldMessageBytes = 512
	heldRecordBytes  = 96
	heldLinkedBytes  = 160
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
	origin   inflight.Origin // what its records' origins have in common
	key      ring.Text       // if it is not in the payload
	stride   int
	decoded  []byte // for each record, its form for each of the input's rings, and then its key if that is in the payload
	payloads [][]byte
	kept     []codec.Kept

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
	if cap(m.decoded) > 4*len(m.decoded)+heldMessageBytes+m.stride || cap(m.linked) > 4*len(m.linked)+16 {
		return
	}
	clear(m.payloads)
	clear(m.linked)
	for i := range m.kept {
		m.kept[i].Clear()
	}
	*m = heldMessage{decoded: m.decoded[:0], payloads: m.payloads[:0], kept: m.kept[:0], linked: m.linked[:0]}
	heldMessages.Put(m)
}

// reserve has an input decode its next record into m.
func (m *heldMessage) reserve(in *input, g *executor.Graph) {
	if m.stride == 0 {
		for _, ring := range in.Rings {
			m.stride += g.Rings[ring].Record.Size
		}
		if in.KeyInPayload {
			m.stride += ring.MaxText + 1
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
	if key := nocopy.Bytes(&r.key); r.in.KeyInPayload {
		room := m.decoded[len(m.decoded)-ring.MaxText-1:]
		room[0] = byte(copy(room[1:], key))
	} else if m.left == 0 {
		m.key = r.key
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

// keyOf returns the key of a decoded record. It may set m.key.
func (m *heldMessage) keyOf(index int, inPayload bool) *ring.Text {
	if inPayload {
		room := m.decoded[(index+1)*m.stride-ring.MaxText-1:]
		m.key = ring.TextOf(nocopy.String(room[1:][:room[0]]))
	}
	return &m.key
}

// originOf returns the origin of a decoded record.
func (m *heldMessage) originOf(index int) inflight.Origin {
	o := m.origin
	o.Record, o.Last, o.Sorted = m.payloads[index], m.left == 1, true
	return o
}

// charge counts a message toward max_held, once it has all its records.
func (s *sorting) charge(m *heldMessage) {
	if m.left == 0 {
		m.free()
		return
	}
	if m.bytes += heldMessageBytes; m.Msg != nil {
		m.bytes += int64(m.Msg.Size() + len(m.decoded) + m.left*heldRecordBytes)
	}
	s.Charge(m.bytes)
}

// releaser pushes what the sorter releases.
type releaser struct {
	*sorting
	ctx      context.Context // of the call of Release
	pushed   int
	warnings jsapi.Throttle
}

// recordsPerFlightCheck is how many released records go between two checks of the bounds on what is in flight.
const recordsPerFlightCheck = 16

func (r *releaser) PushTicks(until ring.Time) error { return r.g.pushTicks(r.ctx, until) }

func (r *releaser) PushHeld(held heldRecord, at eventtime.Position, early bool) (freed int64, _ error) {
	g, m := r.g, held.message
	if g.reader.more { // the last message was cut off
		return 0, r.ctx.Err()
	}
	timing := inflight.Timing{At: m.At, Arrival: at.Arrival, Untimed: at.Time == eventtime.Untimed}
	if m.whole {
		g.timing = timing
		if err := g.pushMessage(r.ctx, &m.Message); m.Msg != nil { // after any later error, the reader has the rest
			return 0, err
		}
	} else if err := r.pushRecord(held, timing); err != nil {
		return 0, err
	}
	if early && !g.replay.counted {
		r.noteEarly()
	}
	if m.left--; m.left == 0 {
		freed = m.bytes
		m.free()
	}
	return freed, nil
}

func (r *releaser) pushRecord(held heldRecord, timing inflight.Timing) error {
	g, m := r.g, held.message
	if r.pushed++; r.pushed%recordsPerFlightCheck == 0 {
		if err := g.awaitFlightRoom(r.ctx); err != nil {
			return err
		}
	}
	if err := g.reserve(r.ctx); err != nil {
		return err
	}
	// The clock has followed the stamps of all that is held, so its last reading is at or above each.
	origin, stamp := g.Inlet.Origin(), uint64(g.Start.Inputs.Last())
	if m.Msg == nil {
		record := &m.linked[held.index]
		if timing.At = record.Now; g.Links[record.Link].HasEventTime() {
			sent, _ := inflight.ReadTiming(record.Baggage)
			timing.At, timing.HandleLate = sent.At, sent.HandleLate
		}
		g.Table.SetTiming(origin, timing)
		g.pushLinked(record, stamp, nil)
		return nil
	}
	in, o := &g.Stage.Inputs[m.Input], g.Table.At(origin)
	timing.HandleLate = in.EventTime != nil && in.EventTime.HandleLate
	g.Table.SetTiming(origin, timing)
	if *o = m.originOf(held.index); o.Last {
		g.pushedBytes += int64(m.Msg.Size())
	}
	g.work += len(o.Record) + recordWork
	if o.Failure = g.replay.skip; o.Failure != nil {
		g.Inlet.Push(&m.key, stamp, g.time.Now())
		return nil
	}
	decoded := m.decoded[held.index*m.stride:]
	for _, ring := range in.Rings {
		decoded = decoded[copy(g.Inlet.Record(ring), decoded):]
	}
	if in.Keeps {
		kept := g.Table.Kept(origin)
		*kept, m.kept[held.index] = m.kept[held.index], *kept
	}
	g.Inlet.Push(m.keyOf(held.index, in.KeyInPayload), stamp, g.time.Now(), in.Rings...)
	return nil
}

func (r *releaser) noteEarly() {
	if total := r.status.early.Add(1); total%1024 == 1 { // a warning reads the clock
		r.warnings.Warn("handling records before their watermark, to keep within max_held; earlier ones that follow will be late",
			"max_held", quantity.FormatBytes(r.g.Stage.Timing.MaxHeld), "waiting_for", r.slowestName(), "total", total)
	}
}

func (s *sorting) slowestName() string {
	if i := s.Slowest(); i >= 0 {
		return s.g.Stage.Timing.Sources[i].String()
	}
	return "senders that are all absent"
}
