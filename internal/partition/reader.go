package partition

import (
	"fmt"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// share says which messages and records are one partition's.
//
// Unless the server routes an input, every partition of the stage gets every message. All come to
// the same verdict by the bytes alone, so exactly one handles, counts and answers each thing.
type share struct {
	stage *plan.Stage
	index int
}

// stray is the partition that takes what has no readable key.
const stray = 0

// byRecord reports that each partition must decode an input's messages to find its records.
func (s share) byRecord(in *plan.Input) bool { return s.stage.Partitions > 1 && in.KeyInPayload }

// takes reports whether a message may hold anything for this partition.
func (s share) takes(in *plan.Input, subject string) bool {
	if s.stage.Partitions == 1 || in.KeyInPayload || in.Mapping != nil {
		return true
	}
	var buffer [ring.MaxText]byte
	key, err := in.Subject.AppendKey(buffer[:0], subject)
	if err != nil {
		return s.index == stray
	}
	return s.index == s.stage.PartitionOf(key)
}

// reader makes origins of one message after another.
type reader struct {
	share
	clock   *hlc.Clock
	inputs  []input
	helpers *decodeHelpers // nil if it has none

	in       *input
	message  origin // what its origins have in common; its failure is that of the subject or a header
	stamp    uint64
	key      ring.Text // of the last record
	more     bool      // next has another origin
	whole    bool      // the message is to be one origin, and not decoded
	deletes  bool      // it marks its key as deleted
	tooLarge bool      // it is above the input's MaxBytes, so not even its keys are read
	home     int       // byRecord, the owner of its first record; -1 until that is read
}

type input struct {
	*plan.Input
	decoder  *codec.Decoder
	slots    [][]byte // where next decodes to, one for each of Rings
	byRecord bool
}

func newReader(opts Options) reader {
	r := reader{share: share{opts.Stage, opts.Index}, clock: opts.clock}
	for i := range opts.Stage.Inputs {
		in := &opts.Stage.Inputs[i]
		r.inputs = append(r.inputs, input{Input: in, decoder: in.Codec.NewDecoder(), slots: make([][]byte, len(in.Rings)), byRecord: r.byRecord(in)})
	}
	r.helpers = newDecodeHelpers(opts.spread, r.inputs)
	return r
}

// start does what is done once for a message: it takes the key from the subject, and stamps the message.
func (r *reader) start(d delivery) {
	r.in, r.more, r.home = &r.inputs[d.input], true, -1
	r.message = origin{msg: d.msg, input: int32(d.input), answers: r.in.Replies && d.msg.Reply != ""}
	r.deletes = d.msg.Header != nil && stream.Deletes(d.msg)
	r.tooLarge = r.in.MaxBytes > 0 && len(d.msg.Data) > r.in.MaxBytes
	switch {
	case r.tooLarge:
		r.message.failure = refusal(codeTooLarge, fmt.Sprintf("a payload of %d bytes is above the max_input_bytes of %d", len(d.msg.Data), r.in.MaxBytes))
	case !r.in.KeyInPayload:
		r.message.failure = r.readKey(d.msg.Subject)
	case r.deletes:
		r.message.failure = refusal(codeBadKey, "a delete has no payload to take a key from; name the key in the subject of topic "+r.in.Topic)
	}
	if r.message.failure == nil {
		r.message.failure = r.readHeader(d)
	}
	// Partitions' clocks may disagree about a stamp, so where they share a message, each refuses only its own records.
	if r.whole = r.message.failure != nil && !r.in.byRecord; !r.whole && !r.tooLarge && !r.helpers.claim(d) {
		r.in.decoder.Reset(d.msg.Data)
	}
}

func (r *reader) readKey(subject string) *failure {
	var buffer [ring.MaxText]byte
	key, err := r.in.Subject.AppendKey(buffer[:0], subject)
	if err != nil {
		return refusal(codeBadKey, err.Error())
	}
	if m := r.in.Mapping; m != nil {
		if owner := r.stage.PartitionOf(key); owner != r.index {
			return refusal(codeWrongPartition, fmt.Sprintf("key %q belongs to partition %d of %d, but came to partition %d; publish to %s, and have the server map that to %s",
				string(key), owner, r.stage.Partitions, r.index, m.From, m.To))
		}
	}
	r.key = ring.TextOf(borrow(key))
	return nil
}

func (r *reader) readHeader(d delivery) (f *failure) {
	if d.msg.Header == nil {
		r.stamp = uint64(r.clock.NowAt(int64(d.at)))
		return nil
	}
	if r.in.Returns {
		if r.message.hops, f = hopsIn(d.msg.Header); f != nil {
			return f
		}
	}
	cause, f := causeIn(d.msg.Header)
	if f != nil {
		return f
	}
	merged, err := r.clock.MergeAt(int64(d.at), cause)
	if err != nil {
		return refusal(codeClockDrift, err.Error())
	}
	r.stamp = uint64(merged)
	return nil
}

// next fills in the message's next origin. Unless that is blank or has failed, its record is in the input's slots.
func (r *reader) next(o *origin) {
	*o = r.message
	switch {
	case r.whole, r.tooLarge && r.index == stray:
		o.record, r.more = o.msg.Data, false
	case r.deletes && o.failure == nil:
		r.in.decoder.Delete(r.in.slots)
		o.record, r.more = o.msg.Data, false
	case !r.tooLarge && r.decodeOwn(o):
		o.record, r.more = r.in.decoder.Record(), r.in.decoder.More()
	default:
		o.blank, o.failure, r.more = true, nil, false
	}
	o.last = !r.more
	if r.in.byRecord && max(r.home, stray) != r.index {
		o.answers = false
	}
}

// decodeOwn goes on to this partition's next record, if there is one.
func (r *reader) decodeOwn(o *origin) bool {
	for in := r.in; in.decoder.More(); {
		err := in.decoder.Next(in.slots)
		switch {
		case in.byRecord && !r.ownsRecord(err == nil):
			continue
		case o.failure != nil:
		case err != nil:
			o.failure = refusal(string(err.Code), err.Cause())
		case in.KeyInPayload:
			r.key = ring.TextOf(borrow(in.decoder.Key()))
		}
		return true
	}
	return false
}

// ownsRecord gives a bad record to the partition that answers for its message, so that the answer can say so.
func (r *reader) ownsRecord(good bool) bool {
	owner := max(r.home, stray)
	if good {
		owner = r.stage.PartitionOf(r.in.decoder.Key())
	}
	if r.home < 0 {
		r.home = owner
	}
	return owner == r.index
}
