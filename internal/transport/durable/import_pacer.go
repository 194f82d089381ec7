package durable

import (
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/partition/unpack"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// importPacer paces the copies of an input. It works out the input's watermark as an ingress will.
type importPacer struct {
	*pacer
	in                  *plan.Input
	watermark, raisedAt ring.Time

	// Only for an input with event time.
	decoder     *codec.Decoder
	slots       [][]byte
	recordBytes int // what holding one takes, beside its payload
}

// newImportPacer returns nil for an input that has no peers.
func (s *Store) newImportPacer(topic string, stored *importCommit) *importPacer {
	holders := stagesThatSort(s.opts.Plan, topic)
	if len(holders) == 0 {
		return nil
	}
	self := holders[0].Timing.Sources[sourceOfTopic(holders[0], topic)]
	p := &importPacer{pacer: newPacer(s, s.opts.Log.With("topic", topic), self, holders), in: self.Input, watermark: stored.Watermark, raisedAt: stored.RaisedAt}
	if p.pacer == nil {
		return nil
	}
	if p.resume(stored.Ahead); p.in.EventTime == nil {
		return p
	}
	p.decoder, p.recordBytes = p.in.Codec.NewDecoder(), heldRecordBytes
	for _, r := range p.in.Rings {
		size := holders[0].Graph.Rings[r].Record.Size
		p.slots, p.recordBytes = append(p.slots, make([]byte, size)), p.recordBytes+size
	}
	return p
}

// noteCopy is called for each message that is copied.
func (p *importPacer) noteCopy(m *streamreader.Message) {
	stored := ring.Time(m.At.UnixNano())
	latest, bytes := stored, heldMessageBytes+m.Msg.Size()
	if p.decoder != nil {
		var more int
		latest, more = p.decode(m, stored)
		bytes += more
	}
	if watermark := min(latest, stored) - latenessOf(p.in); watermark > p.watermark {
		p.watermark, p.raisedAt = watermark, stored
	}
	p.add(span{Time: p.watermark, Arrival: max(stored, latest), Bytes: int64(bytes)})
}

// decode returns the latest time of a message's good records, and what holding them takes beside the message as it came.
func (p *importPacer) decode(m *streamreader.Message, stored ring.Time) (latest ring.Time, bytes int) {
	if stream.IsDeleteMarker(m.Msg) || p.isRefused(m.Msg) {
		return 0, 0
	}
	plain, refused := unpack.Message(m.Msg, p.in.MaxBytes)
	if refused != nil {
		return 0, 0
	}
	bytes = len(plain.Data) - len(m.Msg.Data)
	horizon := stored + latenessOf(p.in) + ring.Time(p.store.opts.Plan.MaxDrift)
	for p.decoder.Reset(plain.Data); p.decoder.More(); {
		if p.decoder.Next(p.slots) == nil && p.decoder.Time() <= horizon {
			latest, bytes = max(latest, p.decoder.Time()), bytes+p.recordBytes
		}
	}
	return latest, bytes
}

// isRefused reports that an ingress reads no time from a message, because of its size, its key or its stamp.
func (p *importPacer) isRefused(m *nats.Msg) bool {
	var key [ring.MaxKey]byte
	if _, err := p.in.Subject.AppendKey(key[:0], m.Subject); err != nil && !p.in.KeyInPayload {
		return true
	}
	_, _, err := header.ReadStamp(m.Header)
	return err != nil || p.in.MaxBytes > 0 && len(m.Data) > p.in.MaxBytes
}
