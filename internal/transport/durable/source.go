package durable

import (
	"context"
	"strconv"
	"time"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/text/nocopy"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// tickRetry is how long a source waits for a tick's entry before it asks for another.
const tickRetry = time.Second

// logSource turns the log's entries into deliveries. Only the log tells it the time.
// The log holds what the ingress has no room for, so nothing is dropped.
type logSource struct {
	journal *Journal
	entries *entryReader
	stopped chan struct{}

	frameSubject, tickSubject string
	frames                    causal.StoredReader
	filters                   [][]string // by input
	prefixes                  []string   // by input; only a copy from a user's stream has one
	clock                     *hlc.Clock // the one that stamps inputs; set for each executor

	entry    transport.Delivery // the input message that is being delivered
	inputs   []int              // those that take it
	given    int                // how many of those it has been delivered to
	frame    causal.Frame
	timer    *time.Timer
	askAgain time.Time // no tick's entry is asked for before this
}

// newLogSource works out which entries belong to which input and link.
func newLogSource(j *Journal) *logSource {
	pipeline, st, index := j.store.opts.Plan.Name, j.claim.Stage, j.claim.Index
	links := map[uint16]causal.Link{}
	for _, link := range st.LinksIn {
		links[uint16(link.Number)] = causal.Link{RecordBytes: link.Record.Size}
	}
	s := &logSource{
		journal: j, entries: j.entries, stopped: make(chan struct{}), timer: time.NewTimer(0), frames: causal.NewStoredReader(st.Wiring, links),
		frameSubject: names.Frame(pipeline, st.Name, index), tickSubject: names.Tick(pipeline, st.Name, index),
		filters: make([][]string, len(st.Inputs)), prefixes: make([]string, len(st.Inputs)),
	}
	routes := j.store.routing.layouts[st.Name].Routes
	for i := range st.Inputs {
		in := &st.Inputs[i]
		if in.Stream != "" {
			s.prefixes[i] = names.ImportPrefix(pipeline, in.Topic)
		}
		s.filters[i] = []string{storedFilter(pipeline, in, index)}
		for retired := st.Partitions; index == transport.KeylessPartition && in.Mapping != nil && retired < routes; retired++ {
			s.filters[i] = append(s.filters[i], storedFilter(pipeline, in, retired))
		}
	}
	return s
}

func (s *logSource) resume(start *transport.Start) {
	s.clock, s.inputs, s.given, s.askAgain = start.Inputs, nil, 0, time.Time{}
}

func (s *logSource) Open(ctx context.Context, partition transport.Controls) error {
	partition.AbortOnClose(ctx, s.entries.conn)
	partition.Ready()
	return nil
}

func (s *logSource) Next(d *transport.Delivery, now, tickDue ring.Time) bool {
	if s.given == len(s.inputs) {
		e := s.entries.next()
		if e == nil {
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

// findInputs reports whether any input takes s.entry.
func (s *logSource) findInputs() bool {
	m := s.entry.Msg
	stored := m.Subject
	s.inputs, s.given = s.inputs[:0], 0
	for i, filters := range s.filters {
		if !matchesAny(filters, stored) {
			continue
		}
		m.Subject = stored[len(s.prefixes[i]):] // an entry with a prefix matches no other input
		if transport.Takes(s.journal.claim.Stage, s.journal.claim.Index, i, m.Subject) {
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
			signal(s.journal.ticks.wanted)
			s.askAgain, wait = time.Now().Add(tickRetry), tickRetry
		}
		s.timer.Reset(wait)
		tick = s.timer.C
	}
	select {
	case <-s.entries.consumer.Ready():
	case <-s.entries.limitMoved:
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

// Stop ends the reading, and returns once the state is in a committed snapshot.
func (s *logSource) Stop(ctx context.Context) {
	defer close(s.stopped)
	if ctx.Err() != nil {
		return
	}
	if err := s.journal.checkpoints.drain(ctx); err != nil && ctx.Err() == nil {
		s.journal.halt(err)
	}
}

func (*logSource) Peek() []transport.Message           { return nil }
func (*logSource) Now() ring.Time                      { return 0 }
func (s *logSource) CatchUp(ctx context.Context) error { return s.journal.catchUp(ctx) }
func (s *logSource) Ended() bool                       { return lifecycle.Reached(s.stopped) }
func (s *logSource) Stats() transport.Stats            { return transport.Stats{Lag: s.entries.lag.Load()} }
