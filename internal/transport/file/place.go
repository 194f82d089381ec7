package file

import (
	"encoding/binary"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/transport/causal"
)

// place is the line of a file that a record comes of: an index into Run.files, and below it the line's number. That of a tick is zero.
//
// A message has its place where a request has its address, in Reply. A record between stages has it after its Data.
type place uint64

const (
	placeBytes = 8
	lineBits   = 44
)

func placeAt(file, line int) place { return place(file)<<lineBits | place(line) }

func (p place) file() int { return int(p >> lineBits) }
func (p place) line() int { return int(p & (1<<lineBits - 1)) }

func (p place) append(dst []byte) []byte { return binary.LittleEndian.AppendUint64(dst, uint64(p)) }

// placeOf takes a message, a record from another stage, or neither.
func placeOf(msg *nats.Msg, linked *causal.Record) place {
	switch {
	case msg != nil:
		return place(binary.LittleEndian.Uint64([]byte(msg.Reply)))
	case linked != nil:
		return place(binary.LittleEndian.Uint64(linked.Data[len(linked.Data)-placeBytes:]))
	}
	return 0
}
