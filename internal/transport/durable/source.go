package durable

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// logSource turns the log's entries into deliveries, which depend on nothing else. Only the log tells it the time.
// The log holds what the ingress has no room for, so nothing is dropped.
type logSource struct {
	journal   *Journal
	stage     *plan.Stage
	entries   *entryReader
	requests  *timeRequests
	readAhead *readAhead // nil unless the partition is paced
	stopped   chan struct{}

	frameSubject, tickSubject string
	requestPrefix             string
	timeSubjects              map[string]timeSubject // empty unless the stage sorts or sends watermarks
	frames                    causal.StoredReader
	filters                   [][]string // by input
	prefixes                  []string   // by input; only a copy from a user's stream has one
	clock                     *hlc.Clock // the one that stamps inputs; set for each executor

	loaded snapshot.Loaded // set for each executor

	deliveries   []transport.Delivery // those of an entry that may have several
	given        int                  // how many of them Next has given
	frame        causal.Frame
	announcement transport.Announcement
	timer        *time.Timer

	periods []time.Duration // of the ticks that wait for this stage's watermarks
	wanted  ring.Time       // the highest watermark that a later stage has asked for
}

// timeSubject says what the entries on a subject tell of the time.
type timeSubject struct {
	kind   transport.Kind // KindProgress for a sender's watermark, KindTime for a request for this stage's, or KindAnnouncement
	source int            // for KindProgress, an index into Timing.Sources
}

// newLogSource works out which entries belong to which input and link.
func newLogSource(j *Journal) *logSource {
	pipeline, st, index := j.store.opts.Plan.Name, j.claim.Stage, j.claim.Index
	links := map[uint16]causal.Link{}
	for _, link := range st.LinksIn {
		links[uint16(link.Number)] = causal.Link{RecordBytes: link.Record.Size}
	}
	s := &logSource{
		journal: j, stage: st, entries: j.entries, requests: newTimeRequests(st, j.ticks), stopped: make(chan struct{}), timer: time.NewTimer(0),
		frameSubject: names.Frame(pipeline, st.Name, index), tickSubject: names.Tick(pipeline, st.Name, index), timeSubjects: map[string]timeSubject{},
		frames: causal.NewStoredReader(st.Wiring, links), filters: make([][]string, len(st.Inputs)), prefixes: make([]string, len(st.Inputs)),
		periods: awaitedTickPeriods(st), requestPrefix: names.RequestPrefix(pipeline),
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
	for i, source := range st.Timing.Sources {
		if source.Sender != nil {
			s.timeSubjects[names.Watermark(pipeline, source.Sender.Name, source.Partition)] = timeSubject{transport.KindProgress, i}
		}
	}
	for _, heard := range st.Timing.Hears {
		s.timeSubjects[names.StoredAnnouncements(pipeline, heard.Name)] = timeSubject{kind: transport.KindAnnouncement}
	}
	if takesWatermarkRequests(st) {
		s.timeSubjects[names.WatermarkRequest(pipeline, st.Name)] = timeSubject{kind: transport.KindTime}
		s.wanted = j.ticks.started // an earlier owner may have read a request, and not met it
	}
	return s
}

func (s *logSource) resume(start *transport.Start) {
	s.clock, s.loaded, s.deliveries, s.given = start.Inputs, start.Loaded, nil, 0
	if s.requests.reset(); s.readAhead != nil {
		s.readAhead.reset()
	}
}

func (s *logSource) Open(ctx context.Context, partition transport.Controls) error {
	partition.AbortOnClose(ctx, s.entries.conn)
	s.journal.restart = partition.Restart
	partition.Ready()
	return nil
}

// Next ignores Demand.Paused, since one input of the log cannot be paused. The writers pace themselves.
func (s *logSource) Next(d *transport.Delivery, demand *transport.Demand) bool {
	if s.given == len(s.deliveries) {
		if s.journal.stale.waiting.Load() || s.readAhead != nil && !s.readAhead.mayRead() {
			return false
		}
		e := s.entries.next()
		if e == nil {
			return false
		}
		if s.readAhead != nil {
			s.readAhead.noteEntry(e.Seq, len(e.Msg.Data))
		}
		d.Msg, d.At, d.Seq = e.Msg, ring.Time(e.At.UnixNano()), e.Seq
		d.Clock, s.deliveries, s.given = d.At, s.deliveries[:0], 0
		s.requests.noteEntry(d.At, demand, len(s.entries.taken) == 0)
		switch e.Msg.Subject {
		case s.tickSubject:
			s.readTick(d)
		case s.frameSubject:
			s.readFrame(d)
		default:
			if subject, ok := s.timeSubjects[e.Msg.Subject]; ok {
				s.readTime(d, subject)
			} else {
				s.readInput(d, demand.Now)
			}
		}
		if len(s.deliveries) == 0 {
			return true
		}
	}
	*d = s.deliveries[s.given]
	s.given++
	d.More = s.given < len(s.deliveries)
	return true
}

// add appends a copy of an entry's delivery, and returns it.
func (s *logSource) add(entry *transport.Delivery, kind transport.Kind) *transport.Delivery {
	s.deliveries = append(s.deliveries, *entry)
	d := &s.deliveries[len(s.deliveries)-1]
	d.Kind = kind
	return d
}

// readInput adds a delivery for each input that takes a message.
func (s *logSource) readInput(d *transport.Delivery, now ring.Time) {
	m, subject, sorts := d.Msg, d.Msg.Subject, s.stage.Timing.Sorts()
	if !s.stage.Timing.Event {
		d.At = max(d.At, now)
	}
	if taken, ok := strings.CutPrefix(subject, s.requestPrefix); ok {
		subject = taken
		takeAddress(m)
	}
	for i, filters := range s.filters {
		if in := &s.stage.Inputs[i]; !plan.MatchesAny(filters, subject) || in.LoadsLookups() && !isNewUpdate(m, in, s.loaded) {
			continue
		} else if in.LoadsLookups() && m.Header.Get(headerCut) != "" {
			s.journal.stale.stop()
			return
		}
		m.Subject = subject[len(s.prefixes[i]):] // an entry with a prefix matches no other input
		if sorts && s.prefixes[i] != "" {
			d.Stored = takeStoredTime(m, d.At)
		}
		if transport.Takes(s.stage, s.journal.claim.Index, i, m.Subject) {
			s.add(d, transport.KindMessage).Input = i
		} else if d.Stored != 0 {
			s.addProgress(d, s.stage.SourceOf(i), d.Stored)
		}
	}
}

func (s *logSource) addProgress(entry *transport.Delivery, source int, at ring.Time) {
	if source >= 0 {
		d := s.add(entry, transport.KindProgress)
		d.Source, d.At = source, at
	}
}

// readTick adds what a tick says: when its owner started, how far a stream has been copied, and last the time.
func (s *logSource) readTick(d *transport.Delivery) {
	t := parseTick(d.Msg.Data)
	if t.notAfter != 0 {
		d.At = min(d.At, t.notAfter)
		d.Clock = d.At
	}
	if t.Started != 0 && s.stage.Timing.Event {
		start := s.add(d, transport.KindStart)
		start.At, start.Clock = t.Started, 0
	}
	if i := sourceOfTopic(s.stage, t.Topic); i >= 0 {
		s.addProgress(d, i, t.Progress)
		s.requests.progress[i].answered(t.Progress)
	}
	if s.add(d, transport.KindTime); t.Topic == "" {
		s.requests.clock.answered(d.At)
	}
}

// readTime reads an entry of timeSubjects. One that cannot be read says nothing.
func (s *logSource) readTime(d *transport.Delivery, subject timeSubject) {
	switch subject.kind {
	case transport.KindProgress:
		// A watermark from before the sender's keys were moved does not cover the keys that the partition has now.
		if w, partitions := parseWatermark(d.Msg.Data); partitions == s.stage.Timing.Sources[subject.source].Sender.Partitions {
			d.Kind, d.Source, d.At = transport.KindProgress, subject.source, w
		}
	case transport.KindAnnouncement:
		if s.announcement = (transport.Announcement{}); json.Unmarshal(d.Msg.Data, &s.announcement) == nil {
			d.Kind, d.Announcement = transport.KindAnnouncement, &s.announcement
		}
	default:
		d.Kind, s.wanted = transport.KindTime, max(s.wanted, parseTime(d.Msg.Data))
	}
}

func (s *logSource) readFrame(d *transport.Delivery) {
	if s.frame, d.Err = s.frames.Read(d.Msg.Data); d.Err != nil {
		d.Kind = transport.KindBadFrame
		return
	}
	s.frame.Stamp = s.clock.FollowAt(int64(d.At), s.frame.Stamp)
	d.Kind, d.Frame = transport.KindFrame, &s.frame
}

// Await has the log tell what is demanded once that is due, so that a replay learns it at the same place.
func (s *logSource) Await(ctx context.Context, demand *transport.Demand, wake <-chan struct{}) {
	var due <-chan time.Time
	if wait := s.requests.send(demand); wait != forever {
		s.timer.Reset(wait)
		due = s.timer.C
	}
	select {
	case <-s.entries.consumer.Ready():
	case <-s.entries.limitMoved:
	case <-s.stopped:
	case <-due:
	case <-wake:
	case <-ctx.Done():
	}
}

// Wanted takes the ticks of later stages from the plan, so those need not ask for them.
func (s *logSource) Wanted(above ring.Time) ring.Time {
	wanted := transport.Never
	if s.wanted > above {
		wanted = s.wanted
	}
	for _, period := range s.periods {
		if p := ring.Time(period); above < transport.Never-p {
			wanted = min(wanted, above-above%p+p)
		}
	}
	return wanted
}

func (s *logSource) Announce(a transport.Announcement) { s.journal.announcements.Add(a) }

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
	if err := j.store.opts.Intake.flush(ctx); err != nil {
		return err
	}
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
	_ = s.journal.announcements.Flush(ctx) // or else the others hear with the next message
}

func (*logSource) Peek() []transport.Message { return nil }
func (*logSource) Now() ring.Time            { return 0 }
func (s *logSource) Ended() bool             { return lifecycle.Reached(s.stopped) }
