package codec

import (
	"slices"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Decoder takes the records out of one message after another. It serves one goroutine.
//
//	d.Reset(payload)
//	for d.More() {
//		if err := d.Next(slots); err != nil {
//			deadLetter(d.Record(), err)
//		}
//	}
type Decoder struct {
	in      *Input
	payload []byte // the message as it came
	buf     []byte // the text or bytes to parse
	cursor

	slots        [][]byte // one for each kernel's record type (InputSpec.Views), then one for the key and the time
	kept         [][]byte // the value of each of Input.keep; nil if absent
	memberStates []memberState
	// order has an entry for each object's start, and then for each of its members. It says which member came next there
	// the last time, as a distance from the one that is declared next. It is only a hint for MessagePack floats, and changes no result.
	order    []int32
	absences []int  // for each view, how many of its AnyOf fields the record lacks; nil if no view has any
	scratch  []byte // a string without its escapes
	folded   []byte // a name, as appendFolded writes it
	digits   []byte // a number rewritten in JSON's grammar
	proto    protoScanner
	ahead    decodedAhead

	envelopes *envelopeScan // nil without InputSpec.Records
	shared    enclosure     // of envelope; not set until Envelope has been called for this message
	envelope  *Envelope

	readsOtherwise bool // see [Input.ReadsOtherwise]
}

// cursor is a decoder's position among a message's records.
type cursor struct {
	more       bool
	pos        int  // where the next record starts
	records    int  // how many Next has returned
	start, end int  // of the last record
	batched    bool // the last record is only a part of its message
	enclosure  enclosure

	inArray    bool
	arrayStart int  // where the array opens
	first      bool // the next record is the array's first
	left       int  // MsgPack: records still to come in the array
	unbalanced bool // JSON: brackets did not match up, so recovery no longer trusts them

	brackets []bracket // JSON: all of the message's, once a broken record has needed them
}

// NewDecoder returns a decoder with no message.
func (in *Input) NewDecoder() *Decoder {
	d := &Decoder{
		in:           in,
		slots:        make([][]byte, len(in.sizes)+1),
		kept:         make([][]byte, len(in.keep)),
		memberStates: make([]memberState, in.members),
		order:        make([]int32, in.members),
	}
	if in.anyOf != nil {
		d.absences = make([]int, len(in.sizes))
	}
	if in.records != nil {
		d.envelopes = newEnvelopeScan(in)
	}
	d.slots[len(in.sizes)] = make([]byte, in.extraSize)
	return d
}

// Reset starts on a message. The decoder refers to payload and never changes it.
func (d *Decoder) Reset(payload []byte) {
	d.payload, d.buf = payload, payload
	d.cursor, d.shared.set = cursor{more: true}, false
	d.ahead.outcomes, d.ahead.taken = d.ahead.outcomes[:0], 0
	d.in.reader.start(d)
}

// More reports whether the message holds another record, good or bad.
// An empty payload is one bad record; only empty arrays hold none.
func (d *Decoder) More() bool { return d.more }

// Next decodes one record into slots, one for each of InputSpec.Views and at least as long as its type.
// It sets every byte of each record. After a failure the slots hold rubbish, and the decoder is at the next record.
func (d *Decoder) Next(slots [][]byte) *Error {
	if d.ahead.taken < len(d.ahead.outcomes) {
		return d.nextDecodedAhead(slots)
	}
	return d.decode(slots)
}

func (d *Decoder) decode(slots [][]byte) *Error {
	d.start, d.batched = d.pos, d.inArray || d.records > 0
	if d.records++; d.records > maxRecords {
		return d.refuseRest(refuse(OverLimit, "a message holds at most %d records; these are the rest", maxRecords))
	}
	for i, size := range d.in.sizes {
		slot := slots[i][:size]
		clear(slot)
		d.slots[i] = slot
	}
	if len(d.kept) > 0 {
		clear(d.kept)
	}
	return d.in.reader.next(d)
}

// Delete is Next for a message that says that its key was deleted. It takes a slot only
// for each view that has a Deleted field. Keep then finds no fields.
func (d *Decoder) Delete(slots [][]byte) {
	for i, record := range d.in.deletions {
		copy(slots[i], record)
	}
	clear(d.kept)
}

// refuseRest refuses the rest of the message as one record.
func (d *Decoder) refuseRest(err *Error) *Error {
	d.end, d.more, d.enclosure = len(d.buf), false, enclosure{}
	return err
}

// Batched reports whether the last record came in an array, or with others.
func (d *Decoder) Batched() bool { return d.batched || d.more }

// Record returns the bytes of the last record, good or bad: its part of a batch, or else the whole payload.
// They stay valid for as long as the payload does. To be decoded again, they may need their [Decoder.Envelope].
func (d *Decoder) Record() []byte {
	if !d.Batched() {
		return d.payload
	}
	return d.buf[d.start:d.end]
}

// Key returns the last good record's key, of at most 255 bytes, if the spec names one. It is valid until the next call of Next.
func (d *Decoder) Key() []byte {
	slot := d.slots[len(d.slots)-1]
	return slot[1:][:slot[0]]
}

// Time returns the last good record's event time. The spec must name one. It is valid until the next call of Next; a delete has none.
func (d *Decoder) Time() ring.Time { return ring.Time(le.Uint64(d.slots[len(d.slots)-1][keySize:])) }

// Keep stores the last good record's kept fields in k, reusing k's memory. They refer to the payload.
func (d *Decoder) Keep(k *Kept) {
	k.from, k.values = d.in, append(k.values[:0], d.kept...)
}

// Kept is the fields that outputs copy from one input record. The zero value holds none.
type Kept struct {
	from   *Input
	values [][]byte // for each of from.keep, its value as the input wrote it; for Raw, the whole record
}

// Clear empties k and lets go of its payload, but not of its own memory.
func (k *Kept) Clear() {
	clear(k.values)
	k.from, k.values = nil, k.values[:0]
}

// find returns the index of a field that the record had, or -1.
func (k *Kept) find(field string) int {
	if k == nil {
		return -1
	}
	for i, value := range k.values {
		if value != nil && k.from.keep[i] == field {
			return i
		}
	}
	return -1
}

// decodedAhead holds the records that [Decoder.DecodeAhead] has decoded and Next has yet to return.
type decodedAhead struct {
	outcomes []outcome
	taken    int      // how many of them Next has returned
	read     int      // the bytes of those in records
	records  []byte   // for each outcome, every view's record, and then the time and the key, with its length
	kept     [][]byte // for each outcome, Decoder.kept
	slots    [][]byte
}

// outcome is the result of decoding one record: its error, and the cursor after it.
type outcome struct {
	after cursor
	err   *Error
}

// DecodeAhead does the work of the coming calls of Next, as far as their records fit in about so
// many bytes. Call it right after Reset. It changes no result, so another goroutine may prepare a
// decoder in this way and hand it over.
func (d *Decoder) DecodeAhead(bytes int) {
	const outcomeBytes = 128
	a, start, key := &d.ahead, d.cursor, d.slots[len(d.in.sizes)]
	a.read, a.records, a.kept = 0, a.records[:0], a.kept[:0]
	most := len(key) // that one outcome adds to records
	for _, size := range d.in.sizes {
		most += size
	}
	for d.more && len(a.records)+len(a.outcomes)*outcomeBytes < bytes {
		a.records = slices.Grow(a.records, most)
		a.slots = a.slots[:0]
		for _, size := range d.in.sizes {
			a.records = a.records[:len(a.records)+size]
			a.slots = append(a.slots, a.records[len(a.records)-size:])
		}
		err := d.decode(a.slots)
		a.records = append(append(a.records, key[keySize:]...), key[:1+int(key[0])]...)
		a.outcomes, a.kept = append(a.outcomes, outcome{d.cursor, err}), append(a.kept, d.kept...)
	}
	d.cursor = start
}

// nextDecodedAhead is Next for a record that was decoded ahead. It restores the cursor too, so that decoding can go on after the last.
func (d *Decoder) nextDecodedAhead(slots [][]byte) *Error {
	a := &d.ahead
	record, o := a.records[a.read:], &a.outcomes[a.taken]
	for i, size := range d.in.sizes {
		record = record[copy(slots[i][:size], record):]
	}
	key := d.slots[len(d.in.sizes)]
	record = record[copy(key[keySize:], record):]
	a.read = len(a.records) - len(record) + copy(key, record[:1+int(record[0])])
	copy(d.kept, a.kept[a.taken*len(d.kept):])
	d.cursor = o.after
	a.taken++
	return o.err
}
