package codec

// Envelope is what stood around a record, where its own bytes are not enough to decode it again:
// the rest of its envelope, or else only the brackets of its batch. It refers to the payload.
type Envelope struct {
	format     Format
	head, tail []byte // before and after the array of records
	saved      []byte // what Save returned; only the decoder's goroutine uses it

	reduced *Envelope // what Reduced returned
}

// enclosure says where the last record's [Envelope] lies in Decoder.buf, if it has one: from start to end, but for from to to.
type enclosure struct {
	set                  bool
	start, from, to, end int32
}

// Envelope returns that of the last record, or nil if Record is a payload by itself.
// The records of one envelope share the result, which is allocated for the first.
func (d *Decoder) Envelope() *Envelope {
	if !d.enclosure.set {
		return nil
	}
	return d.sharedEnvelope()
}

func (d *Decoder) sharedEnvelope() *Envelope {
	if e := d.enclosure; d.shared != e {
		d.shared, d.envelope = e, &Envelope{format: d.in.format, head: d.buf[e.start:e.from], tail: d.buf[e.to:e.end]}
	}
	return d.envelope
}

// Wrap returns a payload with one record in the envelope. If e is nil, that is the record itself.
func (e *Envelope) Wrap(record []byte) []byte {
	if e == nil {
		return record
	}
	batch := NewBatch(e.format)
	batch.Add(record)
	return e.AppendWith(nil, batch)
}

// AppendWith appends a payload with some records in the envelope.
func (e *Envelope) AppendWith(dst []byte, records *Batch) []byte {
	return append(append(append(dst, e.head...), records.Bytes()...), e.tail...)
}

// Size returns the most that the envelope adds to a record. It is 0 if e is nil.
func (e *Envelope) Size() int {
	if e == nil {
		return 0
	}
	return len(e.head) + maxBatchHeader + len(e.tail)
}

// A saved envelope is its format, the length of its head, and then the envelope with no records.
const savedEnvelopeHeader = 1 + 4

// Save returns the same bytes on each call, so that a snapshot stores them once. They are nil if e is.
func (e *Envelope) Save() []byte {
	if e == nil {
		return nil
	}
	if e.saved == nil {
		e.saved = e.AppendWith(le.AppendUint32([]byte{byte(e.format)}, uint32(len(e.head))), NewBatch(e.format))
	}
	return e.saved
}

// LoadEnvelope reads what [Envelope.Save] returned, and refers to it. It returns nil for anything else.
func LoadEnvelope(saved []byte) *Envelope {
	if len(saved) < savedEnvelopeHeader || int(saved[0]) >= len(formats) {
		return nil
	}
	format, rest, head := Format(saved[0]), saved[savedEnvelopeHeader:], uint64(le.Uint32(saved[1:]))
	tail := head + uint64(len(NewBatch(format).Bytes()))
	if tail > uint64(len(rest)) {
		return nil
	}
	return &Envelope{format: format, head: rest[:head], tail: rest[tail:], saved: saved}
}

// ResetIn starts on a record as Reset would on e.Wrap(record), but only for one call of Next, and for Key, Time and Keep.
// It copies nothing, and reads an envelope once for a run of its records.
func (d *Decoder) ResetIn(e *Envelope, record []byte) {
	s := d.envelopes
	if e != nil && s != nil && s.restored != e {
		if d.Reset(e.Save()[savedEnvelopeHeader:]); !d.more && s.records == 1 && s.from == len(e.head) {
			s.restored = e
		}
	}
	if e == nil || s == nil || s.restored != e { // the topic's records are not where they were
		d.Reset(e.Wrap(record))
		return
	}
	d.payload, d.buf, d.cursor = record, record, cursor{more: true}
	s.from, s.to = 0, len(record)
}
