package causal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/ringbus/ringbus/hlc"
)

// A message is a MessagePack array. Any decoder reads it, but each element has one fixed
// encoding, so that a head can be written in front of finished records and is cheap to read.
//
//	[version, flags, stage str8, partition u32, fingerprint u64, from u64, to u64,
//	 stamp u64, ceiling u64, count u64, bytes u64, array32 of records]
const (
	version = 1

	messageCode    = 0x90 | 12
	stageAt        = 5               // after the codes of the array, the version, the flags and the name
	afterStage     = 5 + words*9 + 5 // the partition, the words and the records' array
	words          = 7               // from the fingerprint to the bytes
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

	records int
	body    []byte
}

func (m *message) has(flag byte) bool { return m.flags&flag != 0 }

func (m *message) appendHead(dst []byte, stage string) []byte {
	dst = append(append(dst, messageCode, version, m.flags, msgpcode.Str8, byte(len(stage))), stage...)
	dst = be.AppendUint32(append(dst, msgpcode.Uint32), uint32(m.partition))
	for _, word := range [words]uint64{m.fingerprint, m.from, m.to, uint64(m.stamp), uint64(m.ceiling), m.count, m.bytes} {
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
		stamp: hlc.Stamp(w[3]), ceiling: hlc.Stamp(w[4]), count: w[5], bytes: w[6], records: int(records), body: rest[afterStage:],
	}
	switch {
	case m.from == 0 || m.count < uint64(records) || w[3]|w[4]|m.count|m.bytes > math.MaxInt64: // sums must not wrap
		return malformed("its head has a number out of range")
	case m.has(flagGrant) && (records > 0 || len(m.body) > 0):
		return malformed("it is a grant, but has records")
	}
	return nil
}

func malformed(why string) error { return fmt.Errorf("%w: %s", errMalformed, why) }
