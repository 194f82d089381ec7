package durable

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
)

const firstUpstreamPoll, slowestUpstreamPoll = 2 * time.Millisecond, 250 * time.Millisecond

// Tick implements [stage.Journal].
func (j *Journal) Tick() { signal(j.wantsTick) }

// tellTime stores a tick whenever the ingress asks. A zombie's is harmless: it is true all the same.
//
// Records from earlier stages bear the time of their inputs, which a tick must not overtake, or
// a backlog there would fall into one period here. So a later stage's tick says how far those have got.
func (j *Journal) tellTime(ctx context.Context) error {
	for {
		select {
		case <-j.wantsTick:
		case <-ctx.Done():
			return nil
		}
		tick := nats.Msg{Subject: partition.TickSubject(j.store.pipeline, j.partition.Stage, j.partition.Index)}
		if earlier := j.store.upstreamOf(j.planned); len(earlier) > 0 {
			until, err := j.store.watermark(j.planned).renew(ctx, j.store, earlier)
			if err != nil {
				return err
			}
			tick.Data = strconv.AppendInt(nil, until.UnixNano(), 10)
		}
		_ = j.store.bus.Publish(ctx, &tick) // the ingress asks again
	}
}

// upstreamOf returns the stages whose records can reach one without feedback, publishers first.
func (s *Store) upstreamOf(st *plan.Stage) (earlier []*plan.Stage) {
	for _, other := range slices.Backward(s.opts.Plan.Stages[:st.Number]) {
		if slices.ContainsFunc(other.LinksOut, func(l *plan.Link) bool { return !l.Feedback && (l.To == st || slices.Contains(earlier, l.To)) }) {
			earlier = slices.Insert(earlier, 0, other)
		}
	}
	return earlier
}

// watermark is a time up to which the inputs of earlier stages have all their frames for one stage in the log.
// That stage's partitions in a worker share the work of finding it.
type watermark struct {
	turn
	at    time.Time // by the server's clock
	asked time.Time // by this one's
}

func (s *Store) watermark(st *plan.Stage) *watermark {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watermarks[st.Name] == nil {
		s.watermarks[st.Name] = &watermark{turn: make(turn, 1)}
	}
	return s.watermarks[st.Name]
}

// renew returns once the watermark has reached about the time of the call.
func (w *watermark) renew(ctx context.Context, s *Store, earlier []*plan.Stage) (time.Time, error) {
	called := time.Now()
	if err := w.take(ctx); err != nil {
		return time.Time{}, err
	}
	defer w.give()
	if w.asked.After(called) {
		return w.at, nil
	}
	asked, at := time.Now(), time.Time{}
	for _, st := range earlier {
		info, err := s.describe(ctx) // anew for each, since it must handle what those before it have made
		if err != nil {
			return time.Time{}, err
		}
		if at.IsZero() {
			at = info.TimeStamp
		}
		for index := range st.Partitions {
			if err := s.awaitHandled(ctx, st, index, info.State.LastSeq); err != nil {
				return time.Time{}, err
			}
		}
	}
	w.asked, w.at = asked, at
	return at, nil
}

// awaitHandled returns once a partition, wherever it runs, has committed all its entries up to a sequence.
func (s *Store) awaitHandled(ctx context.Context, st *plan.Stage, index int, seq uint64) error {
	p, filters := Partition{st.Name, index}, s.filtersOf(st, index)
	for poll := firstUpstreamPoll; ; poll = min(2*poll, slowestUpstreamPoll) {
		h, err := s.head(ctx, p, false)
		if err != nil {
			return err
		}
		if quiet, err := s.quietUntil(ctx, filters, h.Position.Seq, seq); err != nil || quiet >= seq {
			return err
		}
		if err := pause(ctx, poll); err != nil {
			return err
		}
	}
}
