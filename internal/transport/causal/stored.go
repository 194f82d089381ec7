package causal

import (
	"fmt"
	"slices"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/ringbus/ringbus/hlc"
)

// A stored frame is one in a durable pipeline's log. The log orders it and loses nothing, so it needs no credit
// and no counts. Later releases must read this format. Its records are those of any frame.
//
//	[version, wiring str8 of 16 bytes, stamp u64, array32 of records]
const (
	storedVersion = 1
	storedCode    = 0x90 | 4

	wiringAt, wiringBytes = 4, 16
	storedStampAt         = wiringAt + wiringBytes + 1
	storedCountAt         = storedStampAt + 8 + 1
	storedHeadBytes       = storedCountAt + 4
)

// StoredWriter builds one stored frame at a time. The zero value is empty.
type StoredWriter struct {
	payload []byte // room for the head, then the records
	records uint32
}

// Empty reports whether no record was added since the last Seal.
func (w *StoredWriter) Empty() bool { return w.records == 0 }

// SizeWith returns the bytes of the frame, were r added.
func (w *StoredWriter) SizeWith(r *Record) int {
	return max(len(w.payload), storedHeadBytes) + r.encodedBytes()
}

// Add copies a record.
func (w *StoredWriter) Add(r *Record) {
	at, end := max(len(w.payload), storedHeadBytes), w.SizeWith(r)
	w.payload = slices.Grow(w.payload, end-len(w.payload))[:end]
	r.put(w.payload[at:], r.Hops)
	w.records++
}

// Seal empties a writer that has records, and returns the frame, which is valid until the next Add.
// wiring is the receiver's digest of its links.
func (w *StoredWriter) Seal(wiring string, stamp hlc.Stamp) []byte {
	frame := w.payload
	head := append(append(frame[:0], storedCode, storedVersion, msgpcode.Str8, wiringBytes), wiring[:wiringBytes]...)
	head = be.AppendUint64(append(head, msgpcode.Uint64), uint64(stamp))
	be.AppendUint32(append(head, msgpcode.Array32), w.records)
	w.payload, w.records = frame[:0], 0
	return frame
}

// StoredReader reads the stored frames of one stage.
type StoredReader struct {
	wiring string
	sizes  []int
}

// NewStoredReader takes the stage's digest of the links that end there, and those links by number.
func NewStoredReader(wiring string, links map[uint16]Link) StoredReader {
	return StoredReader{wiring, sizesByLink(links)}
}

// Read checks a whole frame. Its Stamp is the sender's, and it has no Peer.
func (s StoredReader) Read(p []byte) (Frame, error) {
	switch {
	case len(p) >= 2 && p[0] == storedCode && p[1] != storedVersion:
		return Frame{}, fmt.Errorf("%w %d; this worker reads version %d", errVersion, p[1], storedVersion)
	case len(p) < storedHeadBytes || p[0] != storedCode || p[2] != msgpcode.Str8 || p[3] != wiringBytes ||
		p[storedStampAt-1] != msgpcode.Uint64 || p[storedStampAt] > 0x7f || p[storedCountAt-1] != msgpcode.Array32:
		return Frame{}, malformed("its head is cut short or has an element of the wrong type")
	case string(p[wiringAt:][:wiringBytes]) != s.wiring:
		return Frame{}, fmt.Errorf("%w: its records are laid out for other links", errMismatch)
	}
	f := Frame{Records: int(be.Uint32(p[storedCountAt:])), Stamp: hlc.Stamp(be.Uint64(p[storedStampAt:])), body: p[storedHeadBytes:]}
	if err := checkRecords(f.body, f.Records, s.sizes); err != nil {
		return Frame{}, err
	}
	return f, nil
}
