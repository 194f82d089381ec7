package file

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// turn is all that a stage takes at one time.
type turn struct {
	now      ring.Time
	readBack []transport.Message
	spans    []span       // of any topics
	topic    *topicReader // of the span in hand
	lines    []nats.Msg   // the rest of that span
	inputs   []int        // each takes every line
	taken    int          // how many of them have had the first line
	sent     []sent
	steps    []transport.Delivery // of time, which follow the records that they cover
}

// sent is records from another stage.
type sent struct {
	frame  causal.Frame
	places []place
}

// source gives a stage its turns. It has input only while give waits.
type source struct {
	stage    *plan.Stage
	clock    *hlc.Clock
	opened   chan struct{}
	controls transport.Controls // set before opened is closed
	turns    chan *turn

	// The ingress uses these during a turn.
	turn   *turn
	frame  causal.Frame
	latest []ring.Time // by input, the latest event time
}

func newSource(stage *plan.Stage) *source {
	// No delivery is later than this physical time, so a barrier waits for them all. Stamps follow the deliveries' own times.
	clock := hlc.New(func() int64 { return math.MaxInt64 - int64(time.Hour) }, 0)
	return &source{stage: stage, clock: clock, opened: make(chan struct{}), turns: make(chan *turn, 1), latest: make([]ring.Time, len(stage.Inputs))}
}

// give returns once the sink has all the results of a turn.
func (s *source) give(ctx context.Context, t *turn) error {
	select {
	case <-s.opened:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	s.turns <- t
	err := s.controls.Barrier(ctx)
	return cmp.Or(context.Cause(ctx), err) // a barrier also passes if the partition has failed
}

func (s *source) Open(_ context.Context, partition transport.Controls) error {
	s.controls = partition
	close(s.opened)
	partition.Ready()
	return nil
}

func (s *source) Next(d *transport.Delivery, _ *transport.Demand) bool {
	for s.turn == nil || !s.next(s.turn, d) {
		select {
		case s.turn = <-s.turns:
		default:
			s.turn = nil
			return false
		}
	}
	return true
}

// next gives records by their lines: a line itself, and then what each earlier stage made of it. So a cause comes before its effects.
func (s *source) next(t *turn, d *transport.Delivery) bool {
	for ; len(t.lines) == 0 && len(t.spans) > 0; t.spans = t.spans[1:] {
		if t.inputs = t.spans[0].topic.inputs[s.stage.Number]; len(t.inputs) > 0 {
			t.topic, t.lines = t.spans[0].topic, t.spans[0].messages
		}
	}
	first, bound := t.firstSent()
	switch {
	case len(t.readBack) > 0:
		d.Kind, d.Message, t.readBack = transport.KindMessage, t.readBack[0], t.readBack[1:]
	case len(t.lines) > 0 && (first == nil || placeOf(&t.lines[0], nil) <= first.places[0]):
		d.Kind, d.Msg, d.Input, d.At = transport.KindMessage, &t.lines[0], t.inputs[t.taken], t.now
		d.Order = ring.Time(placeOf(d.Msg, nil))
		if t.taken++; t.taken == len(t.inputs) {
			t.lines, t.taken = t.lines[1:], 0
		}
	case first != nil:
		if len(t.lines) > 0 {
			bound = min(bound, placeOf(&t.lines[0], nil))
		}
		n := 1
		for n < min(len(first.places), recordsPerFrame) && first.places[n] < bound {
			n++
		}
		s.frame, first.places = first.frame.Cut(n), first.places[n:]
		s.frame.Stamp = s.clock.NowAt(int64(t.now))
		d.Kind, d.Frame = transport.KindFrame, &s.frame
	case len(t.steps) > 0:
		*d, t.steps = t.steps[0], t.steps[1:]
	default:
		if t.topic != nil {
			t.topic.prefetch()
		}
		return false
	}
	return true
}

// recordsPerFrame bounds a delivery, since the ingress limits the records in flight only between two.
const recordsPerFrame = 64

// firstSent returns the sender whose next record has the earliest line, or nil, and the earliest line of the other senders.
func (t *turn) firstSent() (first *sent, others place) {
	others = math.MaxUint64
	for i := range t.sent {
		switch from := &t.sent[i]; {
		case len(from.places) == 0:
		case first == nil:
			first = from
		case from.places[0] < first.places[0]:
			first, others = from, first.places[0]
		default:
			others = min(others, from.places[0])
		}
	}
	return first, others
}

func (s *source) Announce(a transport.Announcement) {
	for i := range s.latest {
		if s.stage.Inputs[i].Topic == a.Topic {
			s.latest[i] = a.Latest
		}
	}
}

// Await needs no signal of its own, since the barrier that follows each turn wakes the ingress.
func (s *source) Await(ctx context.Context, _ *transport.Demand, wake <-chan struct{}) {
	s.Buffer(ctx, wake)
}

func (*source) Buffer(ctx context.Context, wake <-chan struct{}) {
	select {
	case <-wake:
	case <-ctx.Done():
	}
}

func (s *source) CatchUp(ctx context.Context) error { return s.controls.Barrier(ctx) }

// Time moves only by deliveries, and a run ends between two turns, so it needs no drain.
func (*source) Now() ring.Time             { return 0 }
func (*source) Wanted(ring.Time) ring.Time { return transport.Never }
func (*source) Peek() []transport.Message  { return nil }
func (*source) Stop(context.Context)       {}
func (*source) Ended() bool                { return false }
func (*source) Stats() transport.Stats     { return transport.Stats{} }
