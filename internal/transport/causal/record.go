package causal

import (
	"fmt"
	"math"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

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
	Now     ring.Time // when its input reached the pipeline
	Key     []byte    // at most ring.MaxText bytes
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
	if head[0] != recordCode || head[1] != msgpcode.Uint16 || head[4] != msgpcode.Uint16 || head[7] != msgpcode.Int64 ||
		head[16] != msgpcode.Bin8 || head[17] > ring.MaxText {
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
