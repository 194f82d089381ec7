package durable

import (
	"context"
	"encoding/json"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// tick is the payload of an entry that tells one partition the time, which is the entry's timestamp.
// It is a stored format: JSON, or nothing for the zero value.
type tick struct {
	Started ring.Time `json:"started,omitempty"` // when the partition's owner claimed it; only for a stage with event time

	// The log has, before this entry, a copy of all that the user's stream of Topic stored before Progress.
	Topic    string    `json:"topic,omitempty"`
	Progress ring.Time `json:"progress,omitempty"`

	notAfter ring.Time // bounds the time; an earlier release stored it as a bare number
}

func parseTick(data []byte) (t tick) {
	if len(data) > 0 && json.Unmarshal(data, &t) != nil {
		return tick{notAfter: max(parseTime(data), 1)}
	}
	return t
}

// tickWriter stores in the log what a partition needs to know of the time, so that a replay sees the same.
// Its entries need no guard: one from a superseded owner is true all the same. Any may be lost, and is then asked for again.
type tickWriter struct {
	conn              *bus.Conn
	progress          *importProgress
	stage             *plan.Stage
	pipeline, subject string
	started           ring.Time // of the claim, by the server's clock

	clockWanted      chan struct{}
	progressWanted   []chan struct{} // by source; nil but for streams
	watermarksWanted chan ring.Time
}

func newTickWriter(s *Store, c Claim, started ring.Time) *tickWriter {
	sources, pipeline := c.Stage.Timing.Sources, s.opts.Plan.Name
	t := &tickWriter{
		conn: s.opts.Bus, progress: s.progress, stage: c.Stage, pipeline: pipeline, subject: names.Tick(pipeline, c.Stage.Name, c.Index), started: started,
		clockWanted: make(chan struct{}, 1), progressWanted: make([]chan struct{}, len(sources)), watermarksWanted: make(chan ring.Time, 1),
	}
	for i, source := range sources {
		if source.Streamed() {
			t.progressWanted[i] = make(chan struct{}, 1)
		}
	}
	return t
}

// requestWatermarks asks the earlier stages for a watermark, in the place of a request that has not left yet. One goroutine calls it.
func (t *tickWriter) requestWatermarks(w ring.Time) {
	select {
	case <-t.watermarksWanted:
	default:
	}
	t.watermarksWanted <- w
}

func (t *tickWriter) run(ctx context.Context) error {
	var streams sync.WaitGroup
	defer streams.Wait()
	for i, wanted := range t.progressWanted {
		if wanted != nil { // each waits alone, since a stream's backlog may take long to copy
			streams.Go(func() { t.storeProgress(ctx, t.stage.Timing.Sources[i].Input, wanted) })
		}
	}
	for earlier := earlierStages(t.stage); ; {
		select {
		case <-t.clockWanted:
			t.store(ctx, tick{})
		case w := <-t.watermarksWanted:
			requestWatermarks(ctx, t.conn, t.pipeline, earlier, w)
		case <-ctx.Done():
			return nil
		}
	}
}

func (t *tickWriter) storeProgress(ctx context.Context, in *plan.Input, wanted <-chan struct{}) {
	for {
		select {
		case <-wanted:
		case <-ctx.Done():
			return
		}
		if at, err := t.progress.await(ctx, in); err == nil { // if the failure lasts, the importer halts for it
			t.store(ctx, tick{Topic: in.Topic, Progress: at})
		}
	}
}

func (t *tickWriter) store(ctx context.Context, payload tick) {
	if t.stage.Timing.Event {
		payload.Started = t.started
	}
	storeTick(ctx, t.conn, t.subject, payload)
}

func storeTick(ctx context.Context, conn *bus.Conn, subject string, payload tick) {
	m := nats.Msg{Subject: subject}
	if payload != (tick{}) {
		m.Data, _ = json.Marshal(payload) // nothing in it can fail to encode
	}
	_ = conn.Publish(ctx, &m)
}

// requestWatermarks stores one entry for each of some stages that takes requests. To all its partitions that is a tick,
// and it holds the watermark that they are to reach.
func requestWatermarks(ctx context.Context, conn *bus.Conn, pipeline string, stages []*plan.Stage, w ring.Time) {
	for _, st := range stages {
		if takesWatermarkRequests(st) {
			_ = conn.Publish(ctx, &nats.Msg{Subject: names.WatermarkRequest(pipeline, st.Name), Data: strconv.AppendInt(nil, int64(w), 10)})
		}
	}
}
