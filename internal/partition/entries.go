package partition

import (
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	// timeUnknown is the ingress's tickDue until a log has told it the time.
	timeUnknown = 0
	// tickPatience is how long the ingress waits for a tick's entry before it asks for another.
	tickPatience = time.Second
)

// entries is what an ingress needs to read a journal.
type entries struct {
	journal Journal
	from    Resumption

	frameSubject, tickSubject string
	frames                    causal.StoredReader
	filters                   [][]string // by input
	prefixes                  []string   // by input; only a copy from a user's stream has one

	seq      uint64 // of the entry in hand, or else the last
	first    uint32 // that entry's first origin
	marked   uint64 // the egress will learn that entries up to here are whole
	askAgain time.Time
}

func newEntries(opts Options) *entries {
	name, s := opts.Plan.Name, opts.Stage
	links := map[uint16]causal.Link{}
	for _, link := range s.LinksIn {
		links[uint16(link.Number)] = causal.Link{RecordBytes: link.Record.Size}
	}
	l := &entries{
		journal: opts.Journal, from: opts.resumed, seq: opts.resumed.Seq, marked: opts.resumed.Seq,
		frameSubject: FrameSubject(name, s.Name, opts.Index), tickSubject: TickSubject(name, s.Name, opts.Index),
		frames: causal.NewStoredReader(s.Wiring, links), prefixes: make([]string, len(s.Inputs)),
	}
	for i := range s.Inputs {
		filters := []string{StoredFilter(name, &s.Inputs[i], opts.Index)}
		for gone := s.Partitions; opts.Index == stray && s.Inputs[i].Mapping != nil && gone < opts.resumed.Routes; gone++ {
			filters = append(filters, StoredFilter(name, &s.Inputs[i], gone))
		}
		l.filters = append(l.filters, filters)
		if s.Inputs[i].Stream != "" {
			l.prefixes[i] = ImportPrefix(name, s.Inputs[i].Topic)
		}
	}
	return l
}

// pushEntry pushes all the origins of the entry that waits.
func (g *ingress) pushEntry(ctx context.Context) error {
	l, d := g.entries, g.waiting
	l.seq, l.first, g.waiting = d.seq, g.inlet.Origin(), delivery{}
	switch d.msg.Subject {
	case l.tickSubject:
		if told, err := strconv.ParseInt(borrow(d.msg.Data), 10, 64); err == nil {
			d.at = min(d.at, max(ring.Time(told), 1))
		}
		l.askAgain = time.Now().Add(time.Duration(g.tickDue - d.at)) // later, if the server's clock is behind
		return g.advance(ctx, d.at)
	case l.frameSubject:
		return g.pushStoredFrame(ctx, d)
	}
	d.at = max(d.at, g.now)
	subject := d.msg.Subject
	for i, filters := range l.filters {
		if !slices.ContainsFunc(filters, func(filter string) bool { return plan.Matches(filter, subject) }) {
			continue
		}
		if d.input = i; l.prefixes[i] != "" { // then no other input has it, so the egress has yet to see it
			d.msg.Subject = subject[len(l.prefixes[i]):]
		}
		if !g.reader.takes(&g.reader.stage.Inputs[i], d.msg.Subject) {
			continue
		}
		g.waiting = d
		if err := g.pushMessage(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (g *ingress) pushStoredFrame(ctx context.Context, d delivery) error {
	frame, unreadable := g.entries.frames.Read(d.msg.Data)
	if unreadable == nil {
		g.frame = frame
		g.frame.Stamp = g.clock.FollowAt(int64(d.at), frame.Stamp)
		return g.pushFrame(ctx)
	}
	if err := g.reserve(ctx); err != nil {
		return err
	}
	*g.origins.at(g.inlet.Origin()) = origin{msg: d.msg, record: d.msg.Data, last: true, failure: fault(codeBadFrame, unreadable.Error())}
	g.pushedBytes += int64(d.msg.Size())
	g.inlet.Push(&g.reader.key, 0, g.now)
	return nil
}

// place notes where in the log the next origin comes from, and sets g.skip if no kernel may see it.
func (g *ingress) place(ctx context.Context) error {
	l := g.entries
	at := RecordID{Seq: l.seq, Index: g.inlet.Origin() - l.first}
	*g.origins.placeAt(g.inlet.Origin()), g.skip = at, nil
	if g.again = at.Seq <= l.from.Stored.Seq || at.Before(g.desk.uncounted); !g.again {
		g.desk.uncounted = RecordID{Seq: at.Seq, Index: at.Index + 1}
	}
	if i := slices.IndexFunc(l.from.Skipped, func(s Skip) bool { return s.RecordID == at }); i >= 0 {
		g.skip = fault(codeExecutor, "it was skipped, because the executor failed on it alone: "+l.from.Skipped[i].Cause)
	}
	if l.from.FirstSuspect <= l.seq && l.seq <= l.from.LastSuspect {
		return g.awaitQuiet(ctx)
	}
	return nil
}

// mark pushes an origin with no results that stands for the start of the next entry, so that the position moves past the last.
func (g *ingress) mark(ctx context.Context) error {
	l := g.entries
	if l == nil || l.marked == l.seq {
		return nil
	}
	if err := g.awaitRoom(ctx); err != nil {
		return err
	}
	l.marked, *g.origins.placeAt(g.inlet.Origin()) = l.seq, RecordID{Seq: l.seq + 1}
	g.origins.at(g.inlet.Origin()).blank = true
	g.inlet.Push(&g.reader.key, 0, g.now)
	return nil
}

// askForTick has the log tell the time once a tick is due, and returns how long to wait before the next call.
func (g *ingress) askForTick() time.Duration {
	if g.tickDue == timeUnknown {
		return math.MaxInt64
	}
	l := g.entries
	if wait := max(time.Duration(int64(g.tickDue)-time.Now().UnixNano()), time.Until(l.askAgain)); wait > 0 {
		return wait
	}
	l.journal.Tick()
	l.askAgain = time.Now().Add(tickPatience)
	return tickPatience
}

// Checkpoint returns the state of a stage that has a journal, between two entries. The kernels
// wait while it is copied. The results up to there have been cut, but may not be stored yet.
func (s *Runner) Checkpoint(ctx context.Context) (c Checkpoint, _ error) {
	taken := make(chan Checkpoint, 1)
	err := s.send(ctx, func(ctx context.Context, g *ingress) error {
		c, err := g.checkpoint(ctx)
		c.Seq = g.entries.seq
		taken <- c
		return err
	})
	if err != nil {
		return c, err
	}
	return <-taken, nil
}

// held returns the places of the origins that the kernels were given and have not finished.
func (s *Runner) held() (places []RecordID) {
	table, from := s.ingress.origins, s.egress.next
	for i := range min(table.flushed.Load()-from, table.mask+1) {
		if o := table.at(from + i); !o.isMark() {
			places = append(places, *table.placeAt(from + i))
		}
	}
	return places
}
