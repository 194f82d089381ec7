package durable

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/plan"
)

const minUpstreamPoll, maxUpstreamPoll = 2 * time.Millisecond, 250 * time.Millisecond

// tickWriter stores a tick in the log when an idle partition asks for the time, so that a replay sees the same time.
// Ticks need no guard: one from a superseded owner is true all the same.
//
// Records from earlier stages bear the time of their inputs. A tick must not overtake them, or a backlog
// there would fall into one period here. So a later stage's tick carries its watermark, and not the time now.
type tickWriter struct {
	conn      *bus.Conn
	subject   string
	watermark *watermark    // nil if the stage has no earlier ones
	wanted    chan struct{} // signalled to ask for a tick, which may never come
}

func (t *tickWriter) run(ctx context.Context) error {
	for {
		select {
		case <-t.wanted:
		case <-ctx.Done():
			return nil
		}
		tick := nats.Msg{Subject: t.subject}
		if t.watermark != nil {
			at, err := t.watermark.advance(ctx)
			if err != nil {
				return err
			}
			tick.Data = strconv.AppendInt(nil, at.UnixNano(), 10)
		}
		_ = t.conn.Publish(ctx, &tick) // the ingress asks again
	}
}

// watermark is a time such that earlier stages have stored, for one stage, all the frames of their inputs up to then.
// A worker's partitions of that stage share one, and so the work of advancing it.
type watermark struct {
	reader   *logReader
	routing  *routing
	upstream []*plan.Stage // those whose records can reach the stage without feedback, publishers first

	mu      *semaphore.Weighted // a lock whose wait ends with a context
	at      time.Time           // by the server's clock
	askedAt time.Time           // by this worker's
}

// newWatermarks returns one for each stage that has earlier ones, by name.
func newWatermarks(reader *logReader, r *routing) map[string]*watermark {
	watermarks := map[string]*watermark{}
	for _, st := range r.plan.Stages {
		var upstream []*plan.Stage
		for _, other := range slices.Backward(r.plan.Stages[:st.Number]) {
			if slices.ContainsFunc(other.LinksOut, func(l *plan.Link) bool { return !l.Feedback && (l.To == st || slices.Contains(upstream, l.To)) }) {
				upstream = slices.Insert(upstream, 0, other)
			}
		}
		if len(upstream) > 0 {
			watermarks[st.Name] = &watermark{reader: reader, routing: r, upstream: upstream, mu: semaphore.NewWeighted(1)}
		}
	}
	return watermarks
}

// advance returns the watermark, once that has reached about the time of the call.
func (w *watermark) advance(ctx context.Context) (time.Time, error) {
	called := time.Now()
	if err := w.mu.Acquire(ctx, 1); err != nil {
		return time.Time{}, err
	}
	defer w.mu.Release(1)
	if w.askedAt.After(called) {
		return w.at, nil
	}
	askedAt, at := time.Now(), time.Time{}
	for _, st := range w.upstream {
		info, err := w.reader.describe(ctx) // anew for each stage, since it must handle the frames that those before it have made
		if err != nil {
			return time.Time{}, err
		}
		if at.IsZero() {
			at = info.TimeStamp
		}
		for index := range st.Partitions {
			if err := w.awaitCommitted(ctx, st, index, info.State.LastSeq); err != nil {
				return time.Time{}, err
			}
		}
	}
	w.askedAt, w.at = askedAt, at
	return at, nil
}

// awaitCommitted returns once a partition, wherever it runs, has committed all its entries up to a sequence.
func (w *watermark) awaitCommitted(ctx context.Context, st *plan.Stage, index int, seq uint64) error {
	filters := w.routing.filters(st, index)
	for poll := minUpstreamPoll; ; poll = min(2*poll, maxUpstreamPoll) {
		c, err := w.reader.commit(ctx, Partition{st.Name, index}, false)
		if err != nil {
			return err
		}
		if done, err := w.reader.noMatchUntil(ctx, filters, c.Position.Seq, seq); err != nil || done >= seq {
			return err
		}
		if err := jsapi.Sleep(ctx, poll); err != nil {
			return err
		}
	}
}
