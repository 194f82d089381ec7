package durable

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	// About what a partition counts toward max_held for a message or a frame, and for each record, beside their bytes.
	heldMessageBytes, heldRecordBytes = 512, 160

	maxSpans = 64 // about how many a pacer keeps

	pacerCheckPeriod  = time.Second // between the checks of a waiting writer that are dearer than reading a commit
	pacerWarningAfter = 10 * time.Second
)

// span is some records that a sender or an importer has written. Commits store it.
type span struct {
	// Time is the writer's watermark once they are written, or their latest time if that is lower.
	Time ring.Time `json:"time"`
	// Arrival is the later of their arrival and their time. A silent input holds them back for its lateness from then.
	Arrival ring.Time `json:"arrival"`
	Bytes   int64     `json:"bytes"` // about what they count toward max_held
}

func (s *span) merge(other span) {
	s.Time, s.Arrival, s.Bytes = max(s.Time, other.Time), max(s.Arrival, other.Arrival), s.Bytes+other.Bytes
}

// pacer pauses a sender or an importer that is ahead of its peers, the other time sources that its records wait for.
// A partition cannot pause one input of the log, so this is what keeps it within max_held. One goroutine uses a pacer.
//
// The writer waits while more than its limit of bytes lies beyond the slowest peer's watermark. That cannot deadlock:
//
//   - A span's time is at most a watermark that the writer stores without waiting. So a writer waits only for a peer
//     with a lower watermark than its own, no cycle can form, and the lowest of all never waits.
//   - A peer that does not wait reaches the span's time, which is no later than some record's. If it has input to read, it reads on.
//     A stream with none holds a span only as silence would. A sender with none follows the clock when it is asked to,
//     or with event time passes all that has been announced, and the ticks of the stages that it meets.
//   - An importer also waits for room in the log, which a waiting sender may keep from being trimmed. That sender then goes on.
//
// So only an absent peer holds a writer without bound.
type pacer struct {
	store *Store
	log   *slog.Logger
	peers []*peer
	limit int64

	spans []span // oldest first; peers are looked up only when these pass the limit, so they may have passed some
	bytes int64  // of spans
}

// newPacer returns nil for a writer that has no peers among the time sources of the stages that hold its records.
func newPacer(s *Store, log *slog.Logger, self plan.TimeSource, holders []*plan.Stage) *pacer {
	p := &pacer{store: s, log: log, peers: peersOf(self, holders)}
	if len(p.peers) == 0 {
		return nil
	}
	for _, st := range holders { // the other half of max_held is for what is in flight, and within lateness
		if limit := max(st.Timing.MaxHeld/2/int64(len(st.Timing.Sources)), 1); p.limit == 0 || limit < p.limit {
			p.limit = limit
		}
	}
	return p
}

// resume takes up what the last commit says of the writer's spans. The writer may then take one step, and so announce its input again.
func (p *pacer) resume(stored span) {
	stored.Bytes = min(stored.Bytes, p.limit)
	p.spans, p.bytes = []span{stored}, stored.Bytes
}

func (p *pacer) add(s span) {
	if n := len(p.spans); n > 0 && p.spans[n-1].Bytes <= p.limit/maxSpans {
		p.spans[n-1].merge(s)
	} else {
		p.spans = append(p.spans, s)
	}
	p.bytes += s.Bytes
}

// total returns all spans as one, for a commit.
func (p *pacer) total() (all span) {
	for _, s := range p.spans {
		all.merge(s)
	}
	return all
}

// mayBeAhead reports whether the writer must call wait before it writes more.
func (p *pacer) mayBeAhead() bool { return p.slowest() != nil }

// slowest drops spans that all peers are known to have passed, down to the limit. If that is not enough, it returns a peer that is behind.
func (p *pacer) slowest() *peer {
	for p.bytes > p.limit {
		if i := slices.IndexFunc(p.peers, func(other *peer) bool { return !other.hasPassed(p.spans[0]) }); i >= 0 {
			return p.peers[i]
		}
		p.bytes -= p.spans[0].Bytes
		p.spans = slices.Delete(p.spans, 0, 1)
	}
	return nil
}

// wait returns once the writer is not ahead, or giveUp says so. That is asked after each look at a peer that is still behind.
func (p *pacer) wait(ctx context.Context, giveUp func(behind *peer) (bool, error)) error {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var watched []*peer
	began, warned, poll := time.Now(), false, minPoll
	for behind := p.slowest(); behind != nil; behind = p.slowest() {
		if err := behind.lookUp(ctx, p.store.reader); err != nil {
			return err
		}
		if p.slowest() != behind {
			continue
		}
		if stop, err := giveUp(behind); stop || err != nil {
			return err
		}
		if needed := p.total().Time; !slices.Contains(watched, behind) {
			watched = append(watched, behind)
			watchers.Go(func() { behind.watch(ctx, p.store, needed) })
		}
		if !warned && time.Since(began) > pacerWarningAfter {
			warned = true
			p.log.Warn("pausing until another source has caught up, to keep within max_held", "waiting_for", behind.String())
		}
		if err := jsapi.Sleep(ctx, poll); err != nil {
			return err
		}
		poll = min(poll+poll/2, maxPoll)
	}
	return nil
}
