package ingress

import (
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/eventtime"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// save returns the sorter's state. It shares payloads with the sorter, but nothing that is reused.
func (s *sorting) save() snapshot.Sorter {
	stage := s.g.Stage
	records, _ := s.Held()
	saved := snapshot.Sorter{Held: append(make([]snapshot.Held, 0, records), s.unread...)}
	if stage.Timing.Sorts() {
		saved.Watermarks = s.Save()
	}
	var keys []byte
	for at, held := range s.All() {
		m, h := held.message, snapshot.Held{Time: at.Time, Arrival: at.Arrival, At: held.message.At}
		if m.saved++; m.saved == m.left { // so that a replay frees the bytes with the same record
			h.Bytes, m.saved = m.bytes, 0
		}
		if m.Msg == nil {
			r := &m.linked[held.index]
			h.Key, h.Hops, h.Data, h.Wiring, h.Link, h.Baggage, h.At = r.Key, r.Hops, r.Data, stage.Wiring, r.Link, r.Baggage, r.Now
			saved.Held = append(saved.Held, h)
			continue
		}
		in := &stage.Inputs[m.Input]
		if h.Topic, h.Subject, h.Header, h.Whole, h.Data = in.Topic, m.Msg.Subject, m.Msg.Header, m.whole, m.Msg.Data; m.whole || m.origin.Answers {
			h.Reply = m.Msg.Reply
		}
		if !m.whole {
			start := len(keys)
			keys = append(keys, m.keyOf(held.index)...)
			h.Key, h.Hops, h.Data, h.Batched = keys[start:], m.origin.Hops, m.payloads[held.index], m.origin.Batched
			h.Baggage = m.envelopeOf(held.index).Save()
		}
		saved.Held = append(saved.Held, h)
	}
	return saved
}

// restore holds again what was saved. It reads no header, since the clock has followed their stamps already.
func (s *sorting) restore(saved snapshot.Sorter) {
	if saved.Watermarks != nil && s.g.Stage.Timing.Sorts() {
		if err := s.Restore(saved.Watermarks); err != nil {
			s.g.Log.Warn("cannot read the saved watermarks, so they start again", "cause", err)
		}
	}
	envelopes := savedEnvelopes{}
	for i := range saved.Held {
		h := &saved.Held[i]
		at, envelope := eventtime.Position{Time: h.Time, Arrival: h.Arrival}, envelopes.of(h)
		var why *deadletter.Failure
		if h.Topic == "" {
			why = s.restoreLinked(h, at)
		} else {
			why = s.restoreMessage(h, envelope, at)
		}
		if why != nil {
			msg := &nats.Msg{Subject: h.Subject, Header: h.Header, Data: h.Data}
			s.refused, s.unread = append(s.refused, inflight.Origin{Msg: msg, Record: h.Data, Envelope: envelope, Last: true, Failure: why}), append(s.unread, *h)
		}
	}
}

// savedEnvelopes lets the records that shared an envelope share it again. A snapshot gives them the same bytes.
type savedEnvelopes map[*byte]*codec.Envelope

func (all savedEnvelopes) of(h *snapshot.Held) *codec.Envelope {
	if h.Topic == "" || len(h.Baggage) == 0 {
		return nil
	}
	id := &h.Baggage[0]
	if all[id] == nil {
		all[id] = codec.LoadEnvelope(h.Baggage)
	}
	return all[id]
}

func (s *sorting) restoreLinked(h *snapshot.Held, at eventtime.Position) *deadletter.Failure {
	stage := s.g.Stage
	i := slices.IndexFunc(stage.LinksIn, func(link *plan.Link) bool { return link.Number == int(h.Link) && link.Record.Size == len(h.Data) })
	if i < 0 || h.Wiring != stage.Wiring || len(h.Key) > ring.MaxKey {
		return deadletter.Internal(deadletter.BadFrame, "it was held for its time, and the records between stages have changed since").Unredacted()
	}
	m, r := newHeldMessage(nil), causal.Record{Link: h.Link, Hops: h.Hops, Now: h.At, Key: h.Key, Data: h.Data, Baggage: h.Baggage}
	at.Stage = uint8(stage.LinksIn[i].From.Number + 1)
	s.holdSaved(s.runOf(&r), at, m.addLinked(&r), h)
	return nil
}

func (s *sorting) restoreMessage(h *snapshot.Held, envelope *codec.Envelope, at eventtime.Position) *deadletter.Failure {
	stage, r := s.g.Stage, &s.g.reader
	input := slices.IndexFunc(stage.Inputs, func(in plan.Input) bool { return in.Topic == h.Topic })
	if input < 0 || len(h.Key) > ring.MaxKey {
		return deadletter.Internal(deadletter.BadFrame, fmt.Sprintf("it was held for its time, and stage %s no longer reads topic %s", stage.Name, h.Topic)).Unredacted()
	}
	msg := &nats.Msg{Subject: h.Subject, Reply: h.Reply, Header: h.Header, Data: h.Data}
	m := newHeldMessage(&transport.Message{Msg: msg, Input: input, At: h.At})
	held := heldRecord{message: m}
	if m.whole = h.Whole; m.whole {
		m.left = 1
	} else {
		r.in = &r.inputs[input]
		m.origin = inflight.Origin{Msg: msg, Record: h.Data, Envelope: envelope, Input: int32(input), Hops: h.Hops, Batched: h.Batched, Answers: r.in.IsRequest(h.Subject, h.Reply)}
		m.reserve(r.in, stage.Graph)
		if r.in.decoder.ResetIn(envelope, h.Data); !r.in.decoder.More() {
			return deadletter.Internal(deadletter.BadFrame, "it was held for its time, and is no record in the topic's present codec").Unredacted()
		}
		if err := r.in.decoder.Next(r.in.slots); err != nil {
			return deadletter.BadInput(string(err.Code), err.Cause()).InField(err.Field)
		}
		r.key = h.Key
		held = m.add(r, &m.origin)
	}
	if source := s.inputSources[input]; source >= 0 && stage.Timing.Event && h.Time != eventtime.Untimed {
		s.Cover(source, h.Time, h.At)
	}
	s.holdSaved(input, at, held, h)
	return nil
}

func (s *sorting) holdSaved(run int, at eventtime.Position, held heldRecord, h *snapshot.Held) {
	held.message.bytes = h.Bytes
	s.Hold(run, at, held)
	s.Charge(h.Bytes)
}

// yieldUnpushed takes the records that were refused and, if asked, those that are held. A whole message is one origin.
func (s *sorting) yieldUnpushed(yield func(*inflight.Origin) bool, andHeld bool) bool {
	refused := s.refused
	s.refused, s.unread = nil, nil
	for i := range refused {
		if !yield(&refused[i]) {
			return false
		}
	}
	if !andHeld {
		return true
	}
	defer s.Clear()
	for _, held := range s.All() {
		m := held.message
		var o inflight.Origin
		switch {
		case m.Msg == nil:
			o.Linked = &m.linked[held.index]
		case m.whole:
			s.g.in++
			o = inflight.Origin{Msg: m.Msg, Record: m.Msg.Data, Input: int32(m.Input), Last: true, Answers: s.g.Stage.Inputs[m.Input].IsRequest(m.Msg.Subject, m.Msg.Reply)}
		default:
			o = m.originOf(held.index)
		}
		if m.left--; !yield(&o) {
			return false
		}
	}
	return true
}
