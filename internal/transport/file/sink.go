package file

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	maxPayload       = 64 << 20 // the most that a NATS server can be set to
	maxFeedbackBytes = 64 << 20 // that wait for one stage
	maxReadBack      = 1 << 20  // messages that do
	writeBytes       = 64 << 10
	letterBytes      = 400 // of a dead letter's record; its line says where the rest is
)

// output is what all stages write to, each in its turn.
type output struct {
	to      io.Writer
	lines   []byte
	results uint64
	letters []letter
}

// letter is a dead letter that waits for the end of its round.
type letter struct {
	at             place
	stage          *plan.Stage // nil if no stage has seen the record
	reason, record string
}

func newLetter(at place, reason string, record []byte) letter {
	return letter{at: at, reason: deadletter.CleanLine(reason, deadletter.MaxReasonBytes), record: deadletter.CleanLine(string(record[:min(len(record), 2*letterBytes)]), letterBytes)}
}

func (o *output) add(m *nats.Msg) error {
	o.lines = codec.AppendJSONText(append(o.lines, `{"subject":`...), []byte(m.Subject))
	o.lines = append(append(append(o.lines, `,"payload":`...), m.Data...), "}\n"...)
	if o.results++; len(o.lines) < writeBytes {
		return nil
	}
	return o.flush()
}

func (o *output) flush() (err error) {
	if len(o.lines) > 0 {
		_, err = o.to.Write(o.lines)
		o.lines = o.lines[:0]
	}
	return err
}

// sink writes a stage's results, and keeps what it sends to other stages for their turns.
type sink struct {
	run       *Run
	stage     *plan.Stage
	at        place // of the origin in hand
	watermark ring.Time
	data      []byte
}

var _ transport.Tracer = (*sink)(nil)

func (s *sink) Trace(msg *nats.Msg, linked *causal.Record) { s.at = placeOf(msg, linked) }

func (s *sink) Publish(_ context.Context, m *nats.Msg) error {
	o := &s.run.output
	if m.Subject == s.run.Plan.DeadSubject {
		l := newLetter(s.at, m.Header.Get(deadletter.HeaderError), m.Data)
		l.stage = s.stage
		o.letters = append(o.letters, l)
		return nil
	}
	if m.Header != nil && m.Header.Get(header.Hops) != "" {
		if err := s.readBack(m); err != nil {
			return err
		}
	}
	return o.add(m)
}

// readBack gives a result of a feedback topic to the inputs that would get it from NATS.
func (s *sink) readBack(m *nats.Msg) error {
	copied := &nats.Msg{
		Subject: strings.Clone(m.Subject), Reply: string(s.at.append(nil)), Data: bytes.Clone(m.Data),
		Header: nats.Header{header.Hops: {strings.Clone(m.Header.Get(header.Hops))}},
	}
	for _, to := range s.run.stages {
		for i := range to.Inputs {
			if plan.Matches(to.Inputs[i].Subject.Filter(), m.Subject) {
				to.readBack = append(to.readBack, transport.Message{Msg: copied, Input: i, At: s.run.now})
			}
		}
		if len(to.readBack) > maxReadBack {
			return fmt.Errorf("one record has fed back over %d others at once; lower the max_hops of the topic that has the subject %s", maxReadBack, m.Subject)
		}
	}
	return nil
}

func (s *sink) Forward(_ context.Context, link *plan.Link, _ hlc.Stamp, r *causal.Record) error {
	to, sent := &s.run.stages[link.To.Number].inboxes[s.stage.Number], *r
	if link.Feedback {
		if int(r.Hops) >= link.MaxHops {
			return fmt.Errorf("%w, which is %d", causal.ErrHopLimit, link.MaxHops)
		}
		if sent.Hops++; to.records.SizeWith(r) > maxFeedbackBytes {
			return causal.ErrFeedbackFull
		}
	}
	s.data = s.at.append(append(s.data[:0], r.Data...))
	sent.Data = s.data
	to.records.Add(&sent)
	to.places = append(to.places, s.at)
	return nil
}

func (s *sink) Advance(watermark ring.Time) { s.watermark = watermark }

// Reply is never called, since no line is a request.
func (s *sink) Reply(ctx context.Context, m *nats.Msg) error { return s.Publish(ctx, m) }

// Nothing is stored, and a write waits by itself.
func (*sink) AwaitRoom(context.Context) ([]causal.Frame, error)     { return nil, nil }
func (*sink) AwaitDelivery(context.Context) ([]causal.Frame, error) { return nil, nil }
func (*sink) Begin(transport.RecordID) bool                         { return true }
func (*sink) Step(context.Context, int, int, func(context.Context)) {}
func (*sink) Cut(context.Context) error                             { return nil }
func (*sink) Replaying() bool                                       { return false }
func (*sink) CheckSubject([]byte) error                             { return nil }
func (*sink) MaxPayload() int                                       { return maxPayload }
func (*sink) BeginDrain(context.Context)                            {}
func (*sink) Flush(context.Context) error                           { return nil }
func (*sink) FlushFrames(context.Context) error                     { return nil }
