package durable

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/text/nocopy"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// tickRetry is how long a source waits for a tick's entry before it asks for another.
const tickRetry = time.Second

// storedFilter returns what one partition reads of the log for an input.
func storedFilter(pipeline string, in *plan.Input, index int) string {
	if in.Stream != "" {
		return names.ImportPrefix(pipeline, in.Topic) + ">"
	}
	return in.Filter(index)
}

// logSource turns the log's entries into deliveries. Only the log tells it the time.
// The log holds what the ingress has no room for, so nothing is dropped.
type logSource struct {
	journal  *Journal
	conn     *bus.Conn
	pipeline string
	stage    *plan.Stage
	index    int
	stopped  chan struct{}

	frameSubject, tickSubject string
	frames                    causal.StoredReader
	prefixes                  []string // by input; only a copy from a user's stream has one

	// Set for each executor.
	clock   *hlc.Clock // the one that stamps inputs
	filters [][]string // by input

	entry    transport.Delivery // the message entry in hand
	inputs   []int              // those that it is for, of which it has been given to the first few
	given    int
	frame    causal.Frame
	timer    *time.Timer
	askAgain time.Time // no tick's entry is asked for before this
}

func newLogSource(j *Journal, conn *bus.Conn, p *plan.Plan, stage *plan.Stage, index int) *logSource {
	links := map[uint16]causal.Link{}
	for _, link := range stage.LinksIn {
		links[uint16(link.Number)] = causal.Link{RecordBytes: link.Record.Size}
	}
	s := &logSource{
		journal: j, conn: conn, pipeline: p.Name, stage: stage, index: index, stopped: make(chan struct{}), timer: time.NewTimer(0),
		frameSubject: names.Frame(p.Name, stage.Name, index), tickSubject: names.Tick(p.Name, stage.Name, index),
		frames: causal.NewStoredReader(stage.Wiring, links), prefixes: make([]string, len(stage.Inputs)),
	}
	for i, in := range stage.Inputs {
		if in.Stream != "" {
			s.prefixes[i] = names.ImportPrefix(p.Name, in.Topic)
		}
	}
	return s
}

func (s *logSource) resume(start *transport.Start) {
	s.clock, s.filters, s.inputs, s.given, s.askAgain = start.Inputs, nil, nil, 0, time.Time{}
	for i := range s.stage.Inputs {
		in := &s.stage.Inputs[i]
		filters := []string{storedFilter(s.pipeline, in, s.index)}
		for gone := s.stage.Partitions; s.index == transport.KeylessPartition && in.Mapping != nil && gone < start.Routes; gone++ {
			filters = append(filters, storedFilter(s.pipeline, in, gone))
		}
		s.filters = append(s.filters, filters)
	}
}

func (s *logSource) Open(ctx context.Context, partition transport.Controls) error {
	partition.AbortOnClose(ctx, s.conn)
	partition.Ready()
	return nil
}

func (s *logSource) Next(d *transport.Delivery, now, tickDue ring.Time) bool {
	if s.given == len(s.inputs) {
		e, found := s.journal.Next()
		if !found {
			return false
		}
		d.Msg, d.At, d.Seq = e.Msg, ring.Time(e.At.UnixNano()), e.Seq
		switch e.Msg.Subject {
		case s.tickSubject:
			s.readTick(d, tickDue)
			return true
		case s.frameSubject:
			s.readFrame(d)
			return true
		}
		d.At = max(d.At, now)
		if s.entry = *d; !s.findInputs() {
			return true
		}
	}
	*d = s.entry
	d.Kind, d.Input = transport.KindMessage, s.inputs[s.given]
	s.given++
	d.More = s.given < len(s.inputs)
	return true
}

// findInputs reports whether any input takes the entry in hand.
func (s *logSource) findInputs() bool {
	m := s.entry.Msg
	stored := m.Subject
	s.inputs, s.given = s.inputs[:0], 0
	for i, filters := range s.filters {
		if !slices.ContainsFunc(filters, func(filter string) bool { return plan.Matches(filter, stored) }) {
			continue
		}
		m.Subject = stored[len(s.prefixes[i]):] // an entry with a prefix matches no other input
		if transport.Takes(s.stage, s.index, i, m.Subject) {
			s.inputs = append(s.inputs, i)
		}
	}
	return len(s.inputs) > 0
}

// readTick takes the earlier of the time at which the entry was stored and the one that it holds.
func (s *logSource) readTick(d *transport.Delivery, tickDue ring.Time) {
	if told, err := strconv.ParseInt(nocopy.String(d.Msg.Data), 10, 64); err == nil {
		d.At = min(d.At, max(ring.Time(told), 1))
	}
	d.Kind = transport.KindTime
	s.askAgain = time.Now().Add(time.Duration(tickDue - d.At)) // later, if the server's clock is behind
}

func (s *logSource) readFrame(d *transport.Delivery) {
	if s.frame, d.Err = s.frames.Read(d.Msg.Data); d.Err != nil {
		d.Kind = transport.KindBadFrame
		return
	}
	s.frame.Stamp = s.clock.FollowAt(int64(d.At), s.frame.Stamp)
	d.Kind, d.Frame = transport.KindFrame, &s.frame
}

// Await has the log tell the time once a tick is due, so that a replay ticks at the same place.
func (s *logSource) Await(ctx context.Context, tickDue ring.Time, wake <-chan struct{}) {
	var tick <-chan time.Time
	if tickDue != transport.TickNever && tickDue != transport.TickUnknown {
		wait := max(time.Until(time.Unix(0, int64(tickDue))), time.Until(s.askAgain))
		if wait <= 0 {
			s.journal.Tick()
			s.askAgain, wait = time.Now().Add(tickRetry), tickRetry
		}
		s.timer.Reset(wait)
		tick = s.timer.C
	}
	select {
	case <-s.journal.Ready():
	case <-s.stopped:
	case <-tick:
	case <-wake:
	case <-ctx.Done():
	}
}

func (*logSource) Buffer(ctx context.Context, wake <-chan struct{}) {
	select {
	case <-wake:
	case <-ctx.Done():
	}
}

func (s *logSource) Stop(ctx context.Context) {
	s.journal.Stop(ctx)
	close(s.stopped)
}

func (*logSource) Peek() []transport.Message           { return nil }
func (*logSource) Now() ring.Time                      { return 0 }
func (s *logSource) CatchUp(ctx context.Context) error { return s.journal.CatchUp(ctx) }
func (s *logSource) Ended() bool                       { return lifecycle.Reached(s.stopped) }
func (s *logSource) Stats() transport.Stats            { return transport.Stats{Lag: s.journal.Lag()} }
