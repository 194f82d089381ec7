package durable

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/provision"
)

const (
	// requestsKey is the stream's metadata that lists the subjects on which workers are to take requests, with spaces between.
	// The stream has none of those subjects itself, or a message would be stored twice.
	requestsKey = "ringbus.requests"
	// endingKey is set while subjects pass from that list to the stream.
	endingKey = "ringbus.requests_ending"

	watchPeriod  = time.Second
	watchTimeout = 2 * time.Second
	staleAfter   = watchPeriod + watchTimeout
)

// logState is what an [Intake] must know of the log. A worker that takes requests may have no [Store] to ask.
type logState struct {
	at         time.Time // when it was asked for
	requests   []string
	closed     bool // it is full, and its remaining room is for results
	replicated bool
	maxBytes   int64
	maxMsgSize int
}

func (s *logState) fresh(now time.Time) bool { return now.Sub(s.at) < staleAfter }

// endRequests comes before the stream stores a subject on which requests were taken. A worker that is being replaced may still take them.
// So it takes the subject off the list, and waits until every worker has either read that, or stopped appending for want of a fresh state.
func (p *provisioner) endRequests(ctx context.Context) error {
	info, err := p.reader.describe(ctx)
	if err != nil {
		return err
	}
	c := info.Config
	listed := strings.Fields(c.Metadata[requestsKey])
	if ending := overlapping(listed, slices.Concat(p.inputs, p.storage.Results)); len(ending) > 0 {
		c.Metadata = provision.WithEntry(provision.WithEntry(c.Metadata, requestsKey, strings.Join(without(listed, ending), " ")), endingKey, "true")
		if err := p.update(ctx, c); err != nil {
			return err
		}
	}
	if c.Metadata[endingKey] == "" {
		return nil
	}
	return jsapi.Sleep(ctx, staleAfter)
}

// logWatch reads the log's state periodically, and when it is woken.
type logWatch struct {
	reader *logReader
	wake   chan struct{}
	states chan logState
}

func newLogWatch(reader *logReader) *logWatch {
	return &logWatch{reader: reader, wake: make(chan struct{}, 1), states: make(chan logState)}
}

func (w *logWatch) run(ctx context.Context) {
	for ctx.Err() == nil {
		state, err := w.read(ctx)
		pause := watchPeriod
		if err != nil || len(state.requests) == 0 { // there is an outage, or the first worker is starting
			pause = beatPeriod
		}
		if err == nil {
			select {
			case w.states <- state:
			case <-ctx.Done():
			}
		}
		select {
		case <-time.After(pause):
		case <-w.wake:
		case <-ctx.Done():
		}
	}
}

func (w *logWatch) read(ctx context.Context) (logState, error) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	stream, err := w.reader.api.Stream(ctx, w.reader.stream)
	if err != nil {
		return logState{}, err
	}
	c := stream.CachedInfo().Config
	return logState{
		at: began, requests: strings.Fields(c.Metadata[requestsKey]), closed: provision.IsClosed(c),
		replicated: c.Replicas > 1, maxBytes: c.MaxBytes, maxMsgSize: int(c.MaxMsgSize),
	}, nil
}
