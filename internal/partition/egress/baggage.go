package egress

import (
	"encoding/binary"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/text/nocopy"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// Baggage is what an output needs of its input, and so travels with each record over a link.
// It is empty, or else:
//
//	[length of traceparent u16] [length of tracestate u16] [traceparent] [tracestate] [kept fields]
//
// Kept fields, if any, are a format's number and then a payload in that format, which is
// the input's carrier. Each field is named by its index in Plan.Kept.
// On a link with event time, an [inflight.Timing] stands before all this, and then an [inflight.RequestTag] if the record is part of a request.
const baggageHead = 4

// baggageCodec packs and unpacks baggage.
type baggageCodec struct {
	inputs []plan.Input
	links  []*plan.Link
	packs  []keptCodec // by format; empty if no output keeps fields

	traced   *nats.Msg // the message whose trace context is cached, since its records come in a row
	trace    header.Trace
	packed   []byte
	unpacked codec.Kept
}

type keptCodec struct {
	encoder *codec.Encoder
	decoder *codec.Decoder
}

func newBaggageCodec(pipeline *plan.Plan, stage *plan.Stage) baggageCodec {
	p, kept := baggageCodec{inputs: stage.Inputs, links: pipeline.Links}, pipeline.Kept
	if len(kept) == 0 || len(pipeline.Links) == 0 {
		return p
	}
	places := map[string]string{}
	for i, field := range kept {
		places[field] = strconv.Itoa(i)
	}
	for _, format := range codec.Carriers() {
		out := mustCompile(codec.NewOutput(codec.OutputSpec{Format: format, Type: &schema.Type{Kind: schema.Struct}, Fields: places, Keep: kept, Verbatim: true}))
		in := mustCompile(codec.NewInput(codec.InputSpec{Format: format, Fields: places, Keep: kept}))
		p.packs = append(p.packs, keptCodec{out.NewEncoder(), in.NewDecoder()})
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
func (p *baggageCodec) traceOf(o *inflight.Origin) header.Trace {
	switch {
	case o.Linked != nil:
		t, _ := splitBaggage(p.of(o.Linked))
		return t.IfValid() // an earlier release did not check it
	case o.Msg == nil || o.Msg.Header == nil:
		return header.Trace{}
	case o.Msg != p.traced:
		p.traced, p.trace = o.Msg, header.ReadTrace(o.Msg.Header)
	}
	return p.trace
}

// pack returns the baggage for an origin's result, which is valid until the next call.
// own is the fields kept from the origin's record, if it came in a message.
func (p *baggageCodec) pack(o *inflight.Origin, own *codec.Kept, keeps bool) ([]byte, *codec.Error) {
	if o.Linked != nil {
		all := p.of(o.Linked)
		if _, kept := splitBaggage(all); !keeps {
			return all[:len(all)-len(kept)], nil
		}
		return all, nil
	}
	t := p.traceOf(o)
	if keeps = keeps && o.Msg != nil && o.Input != inflight.NoInput && p.inputs[o.Input].Keeps; !keeps && t.Empty() {
		return nil, nil
	}
	p.packed = binary.BigEndian.AppendUint16(p.packed[:0], uint16(len(t.Parent)))
	p.packed = binary.BigEndian.AppendUint16(p.packed, uint16(len(t.State)))
	p.packed = append(append(p.packed, t.Parent...), t.State...)
	var err *codec.Error
	if keeps {
		format := p.inputs[o.Input].Format.Carrier()
		p.packed, err = p.packs[format].encoder.Append(append(p.packed, byte(format)), nil, own)
	}
	return p.packed, err
}

// of returns a record's baggage, without its timing and its request's tag.
func (p *baggageCodec) of(r *causal.Record) []byte {
	if len(r.Baggage) == 0 {
		return nil
	}
	_, rest := inflight.ReadRequestTag(p.links[r.Link], r)
	return rest
}

// unpack returns the kept fields in a record's baggage, or nil. They are valid until the next call.
func (p *baggageCodec) unpack(r *causal.Record) *codec.Kept {
	_, kept := splitBaggage(p.of(r))
	if len(kept) == 0 || int(kept[0]) >= len(p.packs) {
		return nil
	}
	d := p.packs[kept[0]].decoder
	if d.Reset(kept[1:]); !d.More() || d.Next(nil) != nil {
		return nil
	}
	d.Keep(&p.unpacked)
	return &p.unpacked
}

func splitBaggage(b []byte) (_ header.Trace, kept []byte) {
	if len(b) < baggageHead {
		return header.Trace{}, nil
	}
	parentEnd := baggageHead + int(binary.BigEndian.Uint16(b))
	stateEnd := parentEnd + int(binary.BigEndian.Uint16(b[2:]))
	if stateEnd > len(b) {
		return header.Trace{}, nil
	}
	return header.Trace{Parent: nocopy.String(b[baggageHead:parentEnd]), State: nocopy.String(b[parentEnd:stateEnd])}, b[stateEnd:]
}
