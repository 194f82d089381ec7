package durable

import (
	"context"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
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

func (s *logSource) Next(d *transport.Delivery, demand *transport.Demand) bool {
	now, tickDue := demand.Now, demand.Clock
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
func (s *logSource) Await(ctx context.Context, demand *transport.Demand, wake <-chan struct{}) {
	tickDue := demand.Clock
	var tick <-chan time.Time
	if tickDue != transport.Never && tickDue != transport.Unknown {
		wait := max(time.Until(time.Unix(0, int64(tickDue))), time.Until(s.askAgain))
		if wait <= 0 {
			lifecycle.Signal(s.journal.ticks.wanted)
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

// CatchUp returns once the results of all that the log and the stage's user streams hold now are stored.
func (s *logSource) CatchUp(ctx context.Context) error {
	j := s.journal
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(j.life, func() { cancel(errEnded) })()
	if err := j.store.imports.catchUp(ctx, j.claim.Stage); err != nil {
		return err
	}
	last, err := j.store.reader.lastSeq(ctx, j.entries.options.Filters)
	if err != nil {
		return err
	}
	return j.commits.flushThrough(ctx, last)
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

func (*logSource) Peek() []transport.Message { return nil }
func (*logSource) Now() ring.Time            { return 0 }
func (s *logSource) Ended() bool             { return lifecycle.Reached(s.stopped) }

const noLimit = math.MaxUint64

// entryReader reads one partition's entries from the log, in order, for the ingress.
type entryReader struct {
	conn       *bus.Conn
	options    streamreader.Options // all but From and OnFailure
	stop       *stopSequence
	limitMoved chan struct{} // signalled when stop or limit has changed

	consumer *streamreader.Reader // nil until start
	taken    []streamreader.Message

	limit     atomic.Uint64 // no entry above it is delivered; like stop, but for this partition alone
	delivered atomic.Uint64 // the sequence of the last entry delivered, or the base that reading started from
	atLimit   atomic.Bool   // the next entry lies above stop or limit
	unread    streamreader.Gauge
}

// start reads the entries after a sequence. If reading fails later, fail is called.
func (r *entryReader) start(ctx context.Context, after uint64, fail func(error)) (err error) {
	options := r.options
	options.From, options.OnFailure = after+1, func(err error) { fail(asStreamLoss(options.Stream, err)) }
	if r.consumer, err = streamreader.Follow(ctx, r.conn, options); err != nil {
		return asStreamLoss(options.Stream, err)
	}
	r.taken = nil
	r.unread.Held.Store(0)
	r.unread.Watch(r.consumer)
	r.delivered.Store(after)
	r.atLimit.Store(false)
	return nil
}

// close ends the reading, if it was started.
func (r *entryReader) close() {
	if r.consumer != nil {
		r.unread.Watch(nil)
		r.consumer.Close()
		r.consumer = nil
	}
}

// next returns the next entry, or nil if none waits. It is valid until the next call.
func (r *entryReader) next() *streamreader.Message {
	if len(r.taken) == 0 {
		if r.taken = r.consumer.Take(); len(r.taken) == 0 {
			return nil
		}
		r.unread.Held.Store(int64(len(r.taken)))
	}
	m := &r.taken[0]
	if limit := min(r.stop.seq.Load(), r.limit.Load()); m.Seq > limit {
		r.atLimit.Store(limit > 0)
		return nil
	}
	r.taken = r.taken[1:]
	r.delivered.Store(m.Seq)
	r.unread.Held.Store(int64(len(r.taken)))
	return m
}

// stopSequence is where a worker's partitions of one stage stop reading when it drains. They so
// stop at one position even though inputs keep coming, which a change of their number needs.
type stopSequence struct {
	seq  atomic.Uint64 // noLimit until it is chosen, and zero while it is being chosen
	once sync.Once
}

// choose makes the log's end the stop sequence, once, and returns that, or zero if the server
// did not say where the end is. Reading pauses first, so no partition can have passed it.
func (s *stopSequence) choose(ctx context.Context, r *logReader) uint64 {
	s.once.Do(func() {
		s.seq.Store(0)
		if info, err := r.describe(ctx); err == nil {
			s.seq.Store(info.State.LastSeq)
		} else {
			s.seq.Store(noLimit)
		}
	})
	if seq := s.seq.Load(); seq != noLimit {
		return seq
	}
	return 0
}

// stopSequences holds a worker's stopSequence for each stage.
type stopSequences struct {
	mu      sync.Mutex
	byStage map[string]*stopSequence
}

// of returns the one for a partition that starts now. One that has been chosen belongs to an earlier drain, and is replaced.
func (s *stopSequences) of(stage string) *stopSequence {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stop := s.byStage[stage]; stop == nil || stop.seq.Load() != noLimit {
		s.byStage[stage] = &stopSequence{}
		s.byStage[stage].seq.Store(noLimit)
	}
	return s.byStage[stage]
}

func (*logSource) Wanted(ring.Time) ring.Time      { return transport.Never }
func (*logSource) Announce(transport.Announcement) {}
func (*commitTracker) Advance(ring.Time)           {}
