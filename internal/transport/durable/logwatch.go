package durable

import (
	"context"
	"strings"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/provision"
)

const (
	// requestsKey is the stream's metadata that lists the subjects on which workers are to take requests, with spaces between.
	// It changes together with the stream's own subjects, so no message is stored by both.
	requestsKey = "ringbus.requests"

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
