package inflight

import (
	"encoding/binary"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/text/nocopy"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// RequestTag marks a record on a link as part of a request. A request's records all go to one partition of the next stage,
// in order, and the last of them hands that partition the duty to answer, or says that it has been done.
type RequestTag struct {
	RequestID
	Index uint32 // how many of the request's records were sent before this one

	Last     bool // no further record of the request follows
	Answered bool // with Last: an earlier stage has answered, so this one must not
	Blank    bool // with Last: the record only carries the tag, and no kernel may see it
	Batched  bool // the request was an array, or several records
}

// RequestID tells apart the requests whose records can be interleaved at a partition.
type RequestID struct {
	Address string // see [transport.Sink.Reply]
	Path    uint64 // stands for the partitions that it has passed, since callers may share an address
}

// A tag stands in a record's baggage, after its [Timing]. Durable logs and snapshots store this.
// Baggage with no tag starts with the length of a trace header, which is never tagMark.
//
//	[tagMark u16] [flags u8] [index u32] [path u64] [length of address u32] [address]
const (
	tagMark      = 0xffff
	tagHeadBytes = 2 + 1 + 4 + 8 + 4
)

func (t *RequestTag) flags() [4]*bool { return [...]*bool{&t.Last, &t.Answered, &t.Blank, &t.Batched} }

// Append adds the form that t has in baggage.
func (t *RequestTag) Append(baggage []byte) []byte {
	var flags byte
	for bit, set := range t.flags() {
		if *set {
			flags |= 1 << bit
		}
	}
	be := binary.BigEndian
	baggage = be.AppendUint64(be.AppendUint32(append(be.AppendUint16(baggage, tagMark), flags), t.Index), t.Path)
	return append(be.AppendUint32(baggage, uint32(len(t.Address))), t.Address...)
}

// ReadRequestTag returns the tag of a record on a link, and the baggage that follows its timing and its tag.
// The tag's Address points into the baggage, and is empty if the record is part of no request.
func ReadRequestTag(link *plan.Link, r *causal.Record) (t RequestTag, rest []byte) {
	if rest = r.Baggage; link.HasEventTime() {
		_, rest = ReadTiming(rest)
	}
	be := binary.BigEndian
	if len(rest) < tagHeadBytes || be.Uint16(rest) != tagMark {
		return t, rest
	}
	end := tagHeadBytes + uint64(be.Uint32(rest[15:]))
	if end > uint64(len(rest)) {
		return t, nil
	}
	for bit, set := range t.flags() {
		*set = rest[2]&(1<<bit) != 0
	}
	t.Index, t.Path, t.Address = be.Uint32(rest[3:]), be.Uint64(rest[7:]), nocopy.String(rest[tagHeadBytes:end])
	return t, rest[end:]
}

// IsBlank reports that a record on a link only ends a request.
func IsBlank(link *plan.Link, r *causal.Record) bool {
	if len(r.Baggage) < tagHeadBytes {
		return false
	}
	t, _ := ReadRequestTag(link, r)
	return t.Blank
}
