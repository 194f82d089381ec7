package causal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// A message is a MessagePack array. Any decoder reads it, but each element has one fixed
// encoding, so that a head can be written in front of finished records and is cheap to read.
//
//	[version, flags, stage str8, partition u32, fingerprint u64, from u64, to u64,
//	 stamp u64, ceiling u64, count u64, bytes u64, watermark u64, array32 of records]
const (
	version = 2

	messageCode    = 0x90 | 13
	stageAt        = 5               // after the codes of the array, the version, the flags and the name
	afterStage     = 5 + words*9 + 5 // the partition, the words and the records' array
	words          = 8               // from the fingerprint to the watermark
	fixedHeadBytes = stageAt + afterStage

	// frameOverhead is what a frame costs in credit beside its bytes: about what holding it takes.
	frameOverhead = 256
)

const (
	flagGrant    = 1 << iota // from the receiver to the sender
	flagFeedback             // of the feedback channel between the two
	flagAsk                  // answer at once
	flagStop                 // in a grant, send nothing above the ceiling; in a frame, that is understood
	flagGone                 // this incarnation will send, or take, nothing more
	flagPaused               // in a grant, the receiver has paused the channel, so credit may be long in coming
	flagDraining             // in a frame, the sender is to stop, so the channel must not stay paused

	knownFlags = 1<<iota - 1
)

// Why a message is refused.
var (
	errVersion   = errors.New("unknown frame version")
	errMalformed = errors.New("malformed frame")
	errMismatch  = errors.New("the sender runs another version of the pipeline")
)

var be = binary.BigEndian

// message is a frame, a heartbeat (a frame with no records) or a grant.
type message struct {
	flags       byte
	stage       []byte
	partition   int
	fingerprint uint64
	from, to    uint64 // incarnations; to is zero until one is known

	// In a frame, stamp is that of its records, and no lower one will follow. In a grant it is the receiver's clock.
	stamp, ceiling hlc.Stamp
	// A frame gives the records and bytes that its incarnation has sent, with its own. A grant gives
	// the records that are accounted for, and the bytes up to which the sender may start a frame.
	count, bytes uint64
	// In a frame, no record with a time below watermark follows its own. In a grant it is the one wanted, or zero.
	watermark ring.Time

	records int
	body    []byte
}

func (m *message) has(flag byte) bool { return m.flags&flag != 0 }

func (m *message) appendHead(dst []byte, stage string) []byte {
	dst = append(append(dst, messageCode, version, m.flags, msgpcode.Str8, byte(len(stage))), stage...)
	dst = be.AppendUint32(append(dst, msgpcode.Uint32), uint32(m.partition))
	for _, word := range [words]uint64{m.fingerprint, m.from, m.to, uint64(m.stamp), uint64(m.ceiling), m.count, m.bytes, uint64(m.watermark)} {
		dst = be.AppendUint64(append(dst, msgpcode.Uint64), word)
	}
	return be.AppendUint32(append(dst, msgpcode.Array32), uint32(m.records))
}

// parse reads the head. Every version starts with a short array whose first element is the version.
func (m *message) parse(p []byte) error {
	if len(p) < 2 || !msgpcode.IsFixedArray(p[0]) || p[1] > msgpcode.PosFixedNumHigh {
		return malformed("it does not start with a version")
	}
	if p[1] != version {
		return fmt.Errorf("%w %d; this worker reads version %d", errVersion, p[1], version)
	}
	if len(p) < fixedHeadBytes || len(p) < fixedHeadBytes+int(p[stageAt-1]) {
		return malformed("its head is cut short")
	}
	end := stageAt + int(p[stageAt-1])
	rest := p[end:]
	ok := p[0] == messageCode && p[2] <= knownFlags && p[3] == msgpcode.Str8 && rest[0] == msgpcode.Uint32 && rest[afterStage-5] == msgpcode.Array32
	var w [words]uint64
	for i := range w {
		ok = ok && rest[5+9*i] == msgpcode.Uint64
		w[i] = be.Uint64(rest[6+9*i:])
	}
	partition, records := be.Uint32(rest[1:]), be.Uint32(rest[afterStage-4:])
	if !ok || partition|records > math.MaxInt32 {
		return malformed("its head has an element of the wrong type")
	}
	*m = message{
		flags: p[2], stage: p[stageAt:end], partition: int(partition), fingerprint: w[0], from: w[1], to: w[2],
		stamp: hlc.Stamp(w[3]), ceiling: hlc.Stamp(w[4]), count: w[5], bytes: w[6], watermark: ring.Time(w[7]),
		records: int(records), body: rest[afterStage:],
	}
	switch {
	case m.from == 0 || m.count < uint64(records) || w[3]|w[4]|m.count|m.bytes|w[7] > math.MaxInt64: // sums must not wrap
		return malformed("its head has a number out of range")
	case m.has(flagGrant) && (records > 0 || len(m.body) > 0):
		return malformed("it is a grant, but has records")
	}
	return nil
}

// Recipient returns the incarnation that a message is meant for, or zero if it names none.
func Recipient(payload []byte) uint64 {
	var m message
	if m.parse(payload) != nil {
		return 0
	}
	return m.to
}

func malformed(why string) error { return fmt.Errorf("%w: %s", errMalformed, why) }

// A record in a frame is a MessagePack array, in which a bin is a bin8 or a bin32.
//
//	[link u16, hops u16, now i64, key bin8, data bin, baggage bin]
const (
	recordCode = 0x90 | 6
	keyAt      = 1 + 3 + 3 + 9 + 2
)

// Record is one message between kernels. The slices of one that was read point into its frame.
type Record struct {
	Link    uint16    // which of the edge's links it takes
	Hops    uint16    // the feedback edges behind it; a stage copies this from an input to its results
	Now     ring.Time // the time of its input
	Key     []byte    // at most ring.MaxKey bytes, which is all that a bin8 holds
	Data    []byte
	Baggage []byte // whatever else travels with it
}

func (r *Record) encodedBytes() int {
	return keyAt + len(r.Key) + binBytes(r.Data) + binBytes(r.Baggage)
}

func binBytes(b []byte) int {
	if len(b) <= math.MaxUint8 {
		return 2 + len(b)
	}
	return 5 + len(b)
}

// put fills p, which has encodedBytes.
func (r *Record) put(p []byte, hops uint16) {
	head := (*[keyAt]byte)(p)
	head[0], head[1], head[4], head[7], head[16] = recordCode, msgpcode.Uint16, msgpcode.Uint16, msgpcode.Int64, msgpcode.Bin8
	be.PutUint16(head[2:], r.Link)
	be.PutUint16(head[5:], hops)
	be.PutUint64(head[8:], uint64(r.Now))
	head[17] = byte(len(r.Key))
	putBin(putBin(p[keyAt+copy(p[keyAt:], r.Key):], r.Data), r.Baggage)
}

func putBin(p, b []byte) (rest []byte) {
	if len(b) <= math.MaxUint8 {
		p[0], p[1] = msgpcode.Bin8, byte(len(b))
		return p[2+copy(p[2:], b):]
	}
	p[0] = msgpcode.Bin32
	be.PutUint32(p[1:], uint32(len(b)))
	return p[5+copy(p[5:], b):]
}

// measure returns the size of the first record in p and of its data. The first is zero unless that is whole and well formed.
func measure(p []byte) (size, dataBytes int) {
	if len(p) < keyAt {
		return 0, 0
	}
	head := (*[keyAt]byte)(p)
	if head[0] != recordCode || head[1] != msgpcode.Uint16 || head[4] != msgpcode.Uint16 || head[7] != msgpcode.Int64 || head[16] != msgpcode.Bin8 {
		return 0, 0
	}
	start, end := binAt(p, keyAt+uint64(head[17]))
	if _, last := binAt(p, end); last <= uint64(len(p)) {
		return int(last), int(end - start)
	}
	return 0, 0
}

// binAt finds the contents of a bin. The end lies beyond p unless there is a whole one.
func binAt(p []byte, at uint64) (start, end uint64) {
	switch size := uint64(len(p)); {
	case at+2 <= size && p[at] == msgpcode.Bin8:
		return at + 2, at + 2 + uint64(p[at+1])
	case at+5 <= size && p[at] == msgpcode.Bin32:
		return at + 5, at + 5 + uint64(be.Uint32(p[at+1:]))
	default:
		return 0, size + 1
	}
}

// sizesByLink gives -1 for a link that is not there.
func sizesByLink(links map[uint16]Link) (sizes []int) {
	for number, link := range links {
		for len(sizes) <= int(number) {
			sizes = append(sizes, -1)
		}
		sizes[number] = link.RecordBytes
	}
	return sizes
}

// checkRecords makes sure that a frame is taken whole or not at all.
func checkRecords(body []byte, records int, sizes []int) error {
	for i := range records {
		size, dataBytes := measure(body)
		if size == 0 {
			return malformed(fmt.Sprintf("record %d of %d is cut short or has an element of the wrong type", i+1, records))
		}
		if link := int(be.Uint16(body[2:])); link >= len(sizes) || sizes[link] != dataBytes {
			return fmt.Errorf("%w: this partition takes no record of %d bytes on link %d", errMismatch, dataBytes, link)
		}
		body = body[size:]
	}
	if len(body) > 0 {
		return malformed("bytes follow its last record")
	}
	return nil
}

// Frame is some records of one channel. Each has a link of that channel, and that link's size.
type Frame struct {
	Peer    Address
	Records int
	Stamp   hlc.Stamp // from Endpoint.Next, a fresh one of the receiver's clock, above the sender's
	Late    bool      // an effect of these records may have been released already, so no kernel may see them

	body []byte // has passed checkRecords, or was written here
}

// More reports whether Next has another record.
func (f *Frame) More() bool { return len(f.body) > 0 }

// Next reads the next record, if there is one. The record's slices stay valid.
func (f *Frame) Next(r *Record) bool {
	p := f.body
	if len(p) == 0 {
		return false
	}
	head := (*[keyAt]byte)(p)
	r.Link, r.Hops, r.Now = be.Uint16(head[2:]), be.Uint16(head[5:]), ring.Time(be.Uint64(head[8:]))
	keyEnd := keyAt + uint64(head[17])
	dataStart, dataEnd := binAt(p, keyEnd)
	baggageStart, end := binAt(p, dataEnd)
	r.Key, r.Data, r.Baggage, f.body = p[keyAt:keyEnd], p[dataStart:dataEnd], p[baggageStart:end], p[end:]
	return true
}

// Cut takes up to most records off the front of a frame on which Next has not been called.
func (f *Frame) Cut(most int) (front Frame) {
	if front = *f; f.Records <= most {
		f.Records, f.body = 0, nil
		return front
	}
	var r Record
	for range most {
		f.Next(&r)
	}
	f.Records -= most
	front.Records, front.body = most, front.body[:len(front.body)-len(f.body)]
	return front
}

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
