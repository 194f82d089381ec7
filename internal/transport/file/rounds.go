package file

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// clockInterval is how often the clock moves on while a pipe is silent.
const clockInterval = 20 * time.Millisecond

// span is some consecutive lines of a topic.
type span struct {
	topic    *topicReader
	messages []nats.Msg
}

// readAll runs rounds until every file has ended. A round has the lines that can be taken without a further chunk.
func (r *Run) readAll(ctx context.Context) error {
	var clock <-chan time.Time
	if r.live && slices.ContainsFunc(r.stages, (*stage).followsClock) {
		ticker := time.NewTicker(clockInterval)
		defer ticker.Stop()
		clock = ticker.C
	}
	lineByLine := slices.ContainsFunc(r.stages, (*stage).takesEffectsOnArrival) // so those of each line come before the next
	var lines []span
	var err error
	mayStart := slices.ContainsFunc(r.Plan.Stages, func(s *plan.Stage) bool { return s.Timing.Event })
	for t := r.nextTopic(); t != nil && err == nil; t = r.nextTopic() {
		switch {
		case mayStart && (t.phase == phaseReference || t.phase == phaseUntimed):
			mayStart, err = false, r.startEventTime(ctx)
		case t.taken == len(t.current.messages):
			if err = r.round(ctx, lines); err == nil {
				lines, err = lines[:0], r.awaitChunk(ctx, t, clock)
			}
		case lineByLine:
			err = r.settle(ctx, []span{r.take(t, 1)})
		case t.times != nil:
			lines = append(lines, r.take(t, 1))
		default:
			lines = append(lines, r.take(t, len(t.current.messages)-t.taken))
		}
	}
	return err
}

func (r *Run) take(t *topicReader, lines int) span {
	taken := span{t, t.current.messages[t.taken:][:lines]}
	if t.taken += lines; t.times != nil && lines > 0 {
		*t.latest = max(*t.latest, t.current.times[t.taken-1])
	}
	r.taken += uint64(lines)
	return taken
}

// awaitChunk returns once a topic has its next chunk or has ended, or the clock has moved.
func (r *Run) awaitChunk(ctx context.Context, t *topicReader, clock <-chan time.Time) error {
	if !slices.ContainsFunc(r.Plan.Stages, func(s *plan.Stage) bool { return s.Timing.Sorts() }) { // or its records may be held
		t.recycle(t.current)
	}
	t.current, t.taken = chunk{}, 0
	select {
	case c, more := <-t.nextChunks():
		if t.current, t.ended = c, !more; t.ended && t.err != nil {
			return t.err
		}
	case <-clock:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if r.live {
		r.now = max(r.now, ring.Time(time.Now().UnixNano()))
	}
	// A step of time is a round of its own, so that every stage has taken it before the records come.
	err := r.round(ctx, nil)
	r.output.letters, r.taken = append(r.output.letters, t.current.refused...), r.taken+uint64(len(t.current.refused))
	return err
}

// nextTopic returns the topic to read, or nil if all have ended. It moves the watermark of those that have ended up to that topic's.
func (r *Run) nextTopic() (next *topicReader) {
	for _, t := range r.topics {
		switch {
		case t.ended:
		case t.phase != phaseEventTime:
			return t
		case next == nil || t.watermark() < next.watermark() || t.name == next.name && t.nextTime() < next.nextTime():
			next = t
		}
	}
	if next != nil {
		r.watermark = max(r.watermark, next.watermark())
	}
	return next
}

// round takes some lines through the pipeline, brings it up to the clock and the watermark, and reports what came of that.
func (r *Run) round(ctx context.Context, lines []span) error {
	if err := r.settle(ctx, lines); err != nil {
		return err
	}
	return r.report()
}

// settle gives each stage a turn with some lines and the present time, and further turns until no feedback waits.
func (r *Run) settle(ctx context.Context, lines []span) error {
	for busy := true; busy; lines = nil {
		busy = false
		for _, s := range r.stages {
			worked, err := s.takeTurn(ctx, lines)
			if busy = busy || worked; err != nil {
				return err
			}
		}
	}
	return nil
}

// report writes the results and the dead letters so far. No stage may be in its turn.
func (r *Run) report() error {
	o := &r.output
	err := o.flush()
	r.in.Store(r.taken)
	r.out.Store(o.results)
	slices.SortStableFunc(o.letters, func(x, y letter) int { return cmp.Compare(x.at, y.at) })
	// Each stage that reads a bad line refuses it.
	for _, l := range slices.CompactFunc(o.letters, func(x, y letter) bool { return x.stage != y.stage && x.at == y.at && x.reason == y.reason }) {
		dead := DeadLetter{Line: l.at.line(), Reason: l.reason, Record: l.record}
		if l.at != 0 {
			dead.File = r.files[l.at.file()].name
		}
		r.dead.Add(1)
		if err := r.DeadLetter(dead); err != nil {
			return err
		}
	}
	o.letters = nil
	return err
}
