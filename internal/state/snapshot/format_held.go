package snapshot

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"reflect"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	// minHeldBytes is the least that one held record takes: a byte for each of its numbers.
	minHeldBytes = 9
	// maxEnvelopes bounds how many envelopes the writer remembers. One that it has forgotten is written again.
	maxEnvelopes = 1 << 14

	flagWhole, flagBatched = 1, 2
)

// envelope is what the records of one message or frame share. It is stored once for them all.
type envelope struct {
	topic, subject, reply, wiring string
	header                        nats.Header
	baggage                       []byte
}

// envelopeID tells envelopes apart without reading their headers and baggage, which records share by reference.
type envelopeID struct {
	topic, subject, reply, wiring string
	header                        uintptr // maps that outlive their function are on the heap, and do not move
	baggage                       *byte
	baggageBytes                  int
}

func envelopeIDOf(h *Held) envelopeID {
	id := envelopeID{topic: h.Topic, subject: h.Subject, reply: h.Reply, wiring: h.Wiring, baggageBytes: len(h.Baggage)}
	if len(h.Header) > 0 {
		id.header = reflect.ValueOf(h.Header).Pointer()
	}
	if len(h.Baggage) > 0 {
		id.baggage = &h.Baggage[0]
	}
	return id
}

// writeHeld writes records in blocks, so that neither it nor a reader needs one buffer for them all.
func writeHeld(w io.Writer, held []Held) error {
	var (
		block   = make([]byte, 4)
		last    = &Held{}
		numbers = map[envelopeID]uint64{} // from 1, in the order written
		written uint64
		lastID  envelopeID
		number  uint64
	)
	for i := range held {
		h := &held[i]
		if id := envelopeIDOf(h); i == 0 || id != lastID {
			lastID, number = id, numbers[id]
		}
		if number > 0 {
			block = binary.AppendUvarint(block, written+1-number)
		} else {
			if len(numbers) == maxEnvelopes {
				clear(numbers)
			}
			written++
			number, numbers[lastID] = written, written
			block = appendEnvelope(append(block, 0), h)
		}
		if block, last = appendRecord(block, h, last), h; len(block) < blockBytes && i < len(held)-1 {
			continue
		}
		binary.LittleEndian.PutUint32(block, uint32(len(block)-4))
		if _, err := w.Write(block); err != nil {
			return err
		}
		block = block[:4]
	}
	return nil
}

func appendSized[T string | []byte](dst []byte, value T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(value))), value...)
}

func appendEnvelope(dst []byte, h *Held) []byte {
	for _, text := range [...]string{h.Topic, h.Subject, h.Reply, h.Wiring} {
		dst = appendSized(dst, text)
	}
	dst = binary.AppendUvarint(appendSized(dst, h.Baggage), uint64(len(h.Header)))
	names := make([]string, 0, 8)
	for name := range h.Header {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range names {
		dst = binary.AppendUvarint(appendSized(dst, name), uint64(len(h.Header[name])))
		for _, value := range h.Header[name] {
			dst = appendSized(dst, value)
		}
	}
	return dst
}

func appendRecord(dst []byte, h, last *Held) []byte {
	for _, change := range [...]int64{int64(h.Time - last.Time), int64(h.Arrival - last.Arrival), int64(h.At - last.At), h.Bytes - last.Bytes} {
		dst = binary.AppendVarint(dst, change)
	}
	flags := uint64(h.Hops) << 2
	if h.Whole {
		flags |= flagWhole
	}
	if h.Batched {
		flags |= flagBatched
	}
	dst = binary.AppendUvarint(binary.AppendUvarint(dst, flags), uint64(h.Link))
	return appendSized(appendSized(dst, h.Key), h.Data)
}

// held reads what writeHeld wrote. The records' bytes point into their blocks.
func (b body) held(count uint32) ([]Held, error) {
	if count == 0 {
		return nil, nil
	}
	if err := b.mayHave(minHeldBytes * int64(count)); err != nil {
		return nil, err
	}
	held, last := make([]Held, count), &Held{}
	var r heldReader
	for i := range held {
		if len(r.block) == 0 {
			var err error
			if r.block, err = b.sized(); err != nil {
				return nil, err
			}
		}
		if r.record(&held[i], last); r.failed {
			return nil, errors.New("one breaks off, or has a number that is out of range")
		}
		last = &held[i]
	}
	if len(r.block) > 0 {
		return nil, errors.New("there are more than its header says")
	}
	return held, nil
}

// heldReader takes values from the front of a block. Once it has failed, it gives only zeros.
type heldReader struct {
	block     []byte
	envelopes []envelope
	failed    bool
}

func (r *heldReader) record(h, last *Held) {
	back := int(r.number(uint64(len(r.envelopes))))
	if back == 0 {
		r.envelopes, back = append(r.envelopes, r.envelope()), 1
	}
	e := &r.envelopes[len(r.envelopes)-back]
	h.Topic, h.Subject, h.Reply, h.Wiring, h.Header, h.Baggage = e.topic, e.subject, e.reply, e.wiring, e.header, e.baggage
	h.Time, h.Arrival, h.At = last.Time+ring.Time(r.change()), last.Arrival+ring.Time(r.change()), last.At+ring.Time(r.change())
	h.Bytes = last.Bytes + r.change()
	flags := r.number(math.MaxUint16<<2 | flagWhole | flagBatched)
	h.Hops, h.Whole, h.Batched = uint16(flags>>2), flags&flagWhole != 0, flags&flagBatched != 0
	h.Link, h.Key, h.Data = uint16(r.number(math.MaxUint16)), r.bytes(), r.bytes()
}

func (r *heldReader) envelope() envelope {
	e := envelope{topic: string(r.bytes()), subject: string(r.bytes()), reply: string(r.bytes()), wiring: string(r.bytes()), baggage: r.bytes()}
	for names := r.count(); names > 0 && !r.failed; names-- {
		if e.header == nil {
			e.header = nats.Header{}
		}
		name := string(r.bytes())
		var values []string
		for n := r.count(); n > 0 && !r.failed; n-- {
			values = append(values, string(r.bytes()))
		}
		e.header[name] = values
	}
	return e
}

func (r *heldReader) number(limit uint64) uint64 {
	value, size := binary.Uvarint(r.block)
	if size <= 0 || value > limit {
		r.block, r.failed = nil, true
		return 0
	}
	r.block = r.block[size:]
	return value
}

// change reads a signed number, as [binary.AppendVarint] writes it.
func (r *heldReader) change() int64 {
	zigzag := r.number(math.MaxUint64)
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

// count reads a number of things that each take at least a byte of the block.
func (r *heldReader) count() int {
	n := r.number(math.MaxUint64)
	if n > uint64(len(r.block)) {
		r.block, r.failed = nil, true
		return 0
	}
	return int(n)
}

func (r *heldReader) bytes() (value []byte) {
	if n := r.count(); n > 0 {
		value, r.block = r.block[:n:n], r.block[n:]
	}
	return value
}
