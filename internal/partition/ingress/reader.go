package ingress

import (
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/eventtime"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/partition/unpack"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// reader turns one message after another into origins: one for each of this partition's records.
type reader struct {
	stage      *plan.Stage
	index      int
	clock      *hlc.Clock
	inputs     []input
	prefetcher *prefetcher           // nil without spare cores
	watermarks *eventtime.Watermarks // set while it reads a message whose times they are to observe

	keyBuffer [ring.MaxKey]byte

	// About the message in hand.
	in       *input
	message  inflight.Origin // what its origins have in common; its Failure is that of the subject or a header
	received *nats.Msg       // as it came, perhaps packed
	stamp    uint64
	key      []byte            // of the last record, in keyBuffer or the decoder
	more     bool              // next has another origin
	whole    bool              // it is to be one origin, and not decoded
	deletes  bool              // it marks its key as deleted
	unread   bool              // it is above the input's MaxBytes or cannot be unpacked, so not even its keys are read
	foreign  bool              // its subject has another partition's key, so it is read only for its times
	verdict  eventtime.Verdict // on the last record's time,
	arrival  ring.Time         // and its place among those of equal time
	decoded  int               // its records so far, of any partition
	answerer int               // with byRecord, the partition that owns its first record; -1 until that is read
}

type input struct {
	*plan.Input
	decoder  *codec.Decoder
	slots    [][]byte // where next decodes to, one for each of Rings
	byRecord bool     // keys are in the payload, so each partition decodes every message to find its own records

	forDeletes *input // the same input with only its DeleteRings
	forKeys    *input // the same input with slots of its own, to read a request's keys in advance; nil until it is needed
}

func newInput(in *plan.Input, stage *plan.Stage) input {
	return input{Input: in, decoder: in.Codec.NewDecoder(), slots: make([][]byte, len(in.Rings)), byRecord: stage.Partitions > 1 && in.KeyInPayload && in.Lookup == nil}
}

func newReader(opts Options) reader {
	r := reader{stage: opts.Stage, index: opts.Index, clock: opts.Start.Inputs}
	for i := range opts.Stage.Inputs {
		in, deletes := newInput(&opts.Stage.Inputs[i], opts.Stage), opts.Stage.Inputs[i]
		deletes.Rings = deletes.DeleteRings
		in.forDeletes = new(newInput(&deletes, opts.Stage))
		r.inputs = append(r.inputs, in)
	}
	r.prefetcher = newPrefetcher(opts.Parallelism, r.inputs, opts.Stats)
	return r
}

// decodeToScratch is for when the rings are gone, and decoding only finds where records end.
func (r *reader) decodeToScratch() {
	for _, in := range r.inputs {
		in.allocateSlots(r.stage)
		in.forDeletes.allocateSlots(r.stage)
	}
}

func (in *input) allocateSlots(stage *plan.Stage) {
	for i, ring := range in.Rings {
		in.slots[i] = make([]byte, stage.Graph.Rings[ring].Record.Size)
	}
}

// start does what is done once for a message.
func (r *reader) start(m transport.Message) {
	r.check(m)
	r.open(m)
}

// check takes the key from the subject, and stamps the message.
func (r *reader) check(m transport.Message) {
	r.in, r.more, r.answerer, r.decoded = &r.inputs[m.Input], true, -1, 0
	r.message = inflight.Origin{Msg: m.Msg, Input: int32(m.Input), Answers: r.in.IsRequest(m.Msg.Subject, m.Msg.Reply)}
	if r.deletes = m.Msg.Header != nil && stream.IsDeleteMarker(m.Msg); r.deletes {
		r.in = r.in.forDeletes
	}
	r.unread = r.in.MaxBytes > 0 && len(m.Msg.Data) > r.in.MaxBytes
	switch {
	case r.unread:
		r.message.Failure = deadletter.BadInput(deadletter.TooLarge, fmt.Sprintf("a payload of %d bytes is above the max_input_bytes of %d", len(m.Msg.Data), r.in.MaxBytes))
	case !r.in.KeyInPayload:
		r.message.Failure = r.readKey(m.Msg.Subject)
	case r.deletes:
		r.message.Failure = deadletter.BadInput(deadletter.BadKey, "a delete has no payload to take a key from; name the key in the subject of topic "+r.in.Topic)
	}
	if r.foreign = r.in.EventTime != nil && r.isForeign(m.Msg.Subject); r.foreign {
		r.message.Answers = false
	}
	if r.message.Failure == nil {
		r.message.Failure = r.readHeader(m)
	}
	// Partitions' clocks may disagree about a stamp, so where they share a message, each refuses only its own records.
	r.whole = r.message.Failure != nil && !r.in.byRecord
}

// open gives the payload to the decoder, if it is to be read. If it was packed, the origins get the unpacked message.
func (r *reader) open(m transport.Message) {
	if r.received = m.Msg; r.whole || r.unread {
		return
	}
	if r.deletes {
		r.in.decoder.Reset(m.Msg.Data)
		return
	}
	plain, refused := unpack.Message(m.Msg, r.in.MaxBytes)
	if refused != nil {
		r.message.Failure, r.unread, r.whole = refused, true, !r.in.byRecord
	} else if r.message.Msg = plain; plain != m.Msg || !r.prefetcher.claim(m) {
		r.in.decoder.Reset(plain.Data)
	}
}

// isForeign reports that a message's subject gives it to another partition.
func (r *reader) isForeign(subject string) bool {
	return !r.in.KeyInPayload && r.in.Mapping == nil && !transport.Owns(r.stage, r.index, r.in.Input, subject)
}

func (r *reader) readKey(subject string) *deadletter.Failure {
	key, err := r.in.Subject.AppendKey(r.keyBuffer[:0], subject)
	if err != nil {
		return deadletter.BadInput(deadletter.BadKey, err.Error())
	}
	if m := r.in.Mapping; m != nil {
		if owner := r.stage.PartitionOf(key); owner != r.index {
			return deadletter.BadInput(deadletter.WrongPartition, fmt.Sprintf("key %q belongs to partition %d of %d, but came to partition %d; publish to %s, and have the server map that to %s",
				string(key), owner, r.stage.Partitions, r.index, m.From, m.To)).Unredacted() // the key is part of the subject
		}
	}
	r.key = key
	return nil
}

func (r *reader) readHeader(m transport.Message) *deadletter.Failure {
	if m.Msg.Header == nil || r.in.Lookup != nil { // partitions could disagree about a stamp, and must agree about a row
		r.stamp = uint64(r.clock.NowAt(int64(m.At)))
		return nil
	}
	var err error
	if r.in.Returns {
		if r.message.Hops, err = header.ReadHops(m.Msg.Header); err != nil {
			return deadletter.BadInput(deadletter.BadHops, err.Error())
		}
	}
	cause, _, err := header.ReadStamp(m.Msg.Header)
	if err != nil {
		return deadletter.BadInput(deadletter.BadStamp, err.Error())
	}
	merged, err := r.clock.MergeAt(int64(m.At), cause)
	if err != nil {
		return deadletter.BadInput(deadletter.ClockDrift, err.Error())
	}
	r.stamp = uint64(merged)
	return nil
}

// largeLetter is the size above which a payload that is refused whole becomes a dead letter as it came.
// Unpacked, it could be cut to fit max_payload.
const largeLetter = 64 << 10

// next fills in the message's next origin. Unless that is blank or has failed, its record is in the input's slots.
func (r *reader) next(o *inflight.Origin) {
	*o = r.message
	switch {
	case r.foreign && (r.whole || r.deletes), r.deletes && len(r.in.Rings) == 0: // no port here takes it, so nothing can be wrong with it
		o.Blank, o.Failure, r.more = true, nil, false
	case r.whole, r.unread && r.index == transport.KeylessPartition:
		o.Record, r.more = o.Msg.Data, false
	case r.deletes && o.Failure == nil:
		r.in.decoder.Delete(r.in.slots)
		o.Record, r.more = o.Msg.Data, false
	case !r.unread && r.decodeOwn(o):
		o.Record, o.Batched, r.more = r.in.decoder.Record(), r.in.decoder.Batched(), r.in.decoder.More()
		o.Envelope = r.in.decoder.Envelope()
		if r.in.OneRecord && o.Answers && o.Failure == nil && (r.more || r.decoded > 1) {
			o.Failure = deadletter.BadInput(deadletter.BadRequest, "the results of several records would not fit one answer, which one partition gives in one message; send one record in each request").Unredacted()
		}
		if o.Failure != nil && !o.Batched && o.Envelope == nil && len(o.Record) > largeLetter && r.in.Lookup == nil {
			o.Msg, o.Record = r.received, r.received.Data
		}
	default:
		o.Blank, o.Failure, r.more = true, nil, false
	}
	o.Last = !r.more
	if r.in.byRecord && max(r.answerer, transport.KeylessPartition) != r.index {
		o.Answers = false
	}
}

// decodeOwn goes on to this partition's next record, if there is one.
func (r *reader) decodeOwn(o *inflight.Origin) bool {
	for in := r.in; in.decoder.More(); {
		err := in.decoder.Next(in.slots)
		if r.decoded++; r.watermarks != nil && err == nil && o.Failure == nil {
			r.verdict, r.arrival = r.watermarks.Observe(in.decoder.Time())
		}
		if r.decoded == 1 && len(in.OnePartitionOf) > 0 && in.EventTime == nil && o.Answers && o.Failure == nil && in.decoder.More() {
			r.message.Failure = r.checkOnePartition()
			o.Failure = r.message.Failure
		}
		switch {
		case r.foreign, in.byRecord && !r.ownsRecord(err == nil):
			continue
		case o.Failure != nil:
		case err != nil:
			o.Failure = deadletter.BadInput(string(err.Code), err.Cause()).InField(err.Field)
		case in.KeyInPayload:
			r.key = in.decoder.Key()
		}
		return true
	}
	return false
}

// ownsRecord gives a bad record to the partition that answers for its message, so that the answer can say so.
func (r *reader) ownsRecord(good bool) bool {
	owner := max(r.answerer, transport.KeylessPartition)
	if good {
		owner = r.stage.PartitionOf(r.in.decoder.Key())
	}
	if r.answerer < 0 {
		r.answerer = owner
	}
	return owner == r.index
}

// checkOnePartition refuses a request whose records would go to several partitions of a stage.
// Every partition that reads the request comes to the same verdict, so no kernel sees any part of it.
func (r *reader) checkOnePartition() *deadletter.Failure {
	if r.in.forKeys == nil {
		r.in.forKeys = new(newInput(r.in.Input, r.stage))
		r.in.forKeys.allocateSlots(r.stage)
	}
	in := r.in.forKeys
	var first []byte
	for in.decoder.Reset(r.message.Msg.Data); in.decoder.More(); {
		if in.decoder.Next(in.slots) != nil {
			continue
		}
		key := in.decoder.Key()
		if first == nil {
			first = append([]byte{}, key...)
		}
		for _, stage := range in.OnePartitionOf {
			if stage.PartitionOf(key) != stage.PartitionOf(first) {
				return deadletter.BadInput(deadletter.BadRequest, "its records' keys belong to several partitions of stage "+stage.Name+
					", and no one answer would hold their results; send each key's records in a request of their own").Unredacted()
			}
		}
	}
	return nil
}
