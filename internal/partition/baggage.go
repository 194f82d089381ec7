package partition

import (
	"encoding/binary"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// Baggage is what an output needs of its input, and so travels with each record over a link.
// It is empty, or else:
//
//	[length of traceparent u16] [length of tracestate u16] [traceparent] [tracestate] [kept fields]
//
// Kept fields, if any, are a codec's number and then a payload in that codec. It is
// the input's own, so values stay verbatim. Each is named by its place in Plan.Kept.
const baggageHead = 4

// porter packs and unpacks baggage for the egress.
type porter struct {
	inputs []plan.Input
	packs  [codec.Raw]keptCodec // by format; unset if no output keeps fields

	traced   *nats.Msg // the message that had trace, since its records come in a row
	trace    trace
	packed   []byte
	unpacked codec.Kept
}

type keptCodec struct {
	encoder *codec.Encoder
	decoder *codec.Decoder
}

func newPorter(opts Options) porter {
	p, kept := porter{inputs: opts.Stage.Inputs}, opts.Plan.Kept
	if len(kept) == 0 || len(opts.Plan.Links) == 0 {
		return p
	}
	places := map[string]string{}
	for i, field := range kept {
		places[field] = strconv.Itoa(i)
	}
	for _, format := range []codec.Format{codec.JSON, codec.MsgPack} {
		out := mustCompile(codec.NewOutput(codec.OutputSpec{Format: format, Type: &schema.Type{Kind: schema.Struct}, Fields: places, Keep: kept}))
		in := mustCompile(codec.NewInput(codec.InputSpec{Format: format, Fields: places, Keep: kept}))
		p.packs[format] = keptCodec{out.NewEncoder(), in.NewDecoder()}
	}
	return p
}

// mustCompile is for a spec in which every field has a place of its own, which no codec refuses.
func mustCompile[T any](compiled T, err error) T {
	if err != nil {
		panic(err)
	}
	return compiled
}

// traceOf returns the trace context that an origin's results carry.
func (p *porter) traceOf(o *origin) trace {
	switch {
	case o.linked != nil:
		t, _ := splitBaggage(o.linked.Baggage)
		return t
	case o.msg == nil || o.msg.Header == nil:
		return trace{}
	case o.msg != p.traced:
		p.traced, p.trace = o.msg, traceIn(o.msg.Header)
	}
	return p.trace
}

// pack returns the baggage for an origin's result, which is valid until the next call.
// own is the fields kept from the origin's record, if it came in a message.
func (p *porter) pack(o *origin, own *codec.Kept, keeps bool) ([]byte, *codec.Error) {
	if o.linked != nil {
		all := o.linked.Baggage
		if _, kept := splitBaggage(all); !keeps {
			return all[:len(all)-len(kept)], nil
		}
		return all, nil
	}
	t := p.traceOf(o)
	if keeps = keeps && o.msg != nil && p.inputs[o.input].Keeps; !keeps && t.empty() {
		return nil, nil
	}
	p.packed = binary.BigEndian.AppendUint16(p.packed[:0], uint16(len(t.parent)))
	p.packed = binary.BigEndian.AppendUint16(p.packed, uint16(len(t.state)))
	p.packed = append(append(p.packed, t.parent...), t.state...)
	var err *codec.Error
	if keeps {
		format := min(p.inputs[o.input].Format, codec.MsgPack) // which holds every raw value exactly
		p.packed, err = p.packs[format].encoder.Append(append(p.packed, byte(format)), nil, own)
	}
	return p.packed, err
}

// unpack returns the kept fields in some baggage, or nil. They are valid until the next call.
func (p *porter) unpack(baggage []byte) *codec.Kept {
	_, kept := splitBaggage(baggage)
	if len(kept) == 0 || int(kept[0]) >= len(p.packs) || p.packs[kept[0]].decoder == nil {
		return nil
	}
	d := p.packs[kept[0]].decoder
	if d.Reset(kept[1:]); !d.More() || d.Next(nil) != nil {
		return nil
	}
	d.Keep(&p.unpacked)
	return &p.unpacked
}

func splitBaggage(b []byte) (_ trace, kept []byte) {
	if len(b) < baggageHead {
		return trace{}, nil
	}
	parentEnd := baggageHead + int(binary.BigEndian.Uint16(b))
	stateEnd := parentEnd + int(binary.BigEndian.Uint16(b[2:]))
	if stateEnd > len(b) {
		return trace{}, nil
	}
	return trace{borrow(b[baggageHead:parentEnd]), borrow(b[parentEnd:stateEnd])}, b[stateEnd:]
}
