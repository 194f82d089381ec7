package worker_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/worker"
)

// slowResumption holds up partition 1 as it logs that it resumes, until it is released.
type slowResumption struct {
	slog.Handler
	attrs             []slog.Attr
	resumed, released chan struct{}
}

func (h slowResumption) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = append(attrs, h.attrs...)
	return h
}

func (h slowResumption) Handle(_ context.Context, r slog.Record) error {
	for _, a := range h.attrs {
		if a.Key == "partition" && r.Message == "resuming from the last clean stop" {
			if h.resumed <- struct{}{}; a.Value.Int64() == 1 {
				<-h.released
			}
		}
	}
	return nil
}

func TestARequestHasNoResponderUntilAllPartitionsHaveStarted(t *testing.T) {
	t.Parallel()
	s, e := newShopkeeper(t), enriching{partitions: 2, use: "unenriched"}
	must(t, s.start(e).Close())
	log := slowResumption{Handler: slog.NewTextHandler(&bytes.Buffer{}, nil), resumed: make(chan struct{}, 2), released: make(chan struct{})}
	started := make(chan *worker.Worker)
	go func() { started <- s.worker(e.String(), worker.Options{Log: slog.New(log)}) }()
	<-log.resumed
	<-log.resumed
	for i := 0; i < 100 && !t.Failed(); i++ { // far more round trips than partition 0 needs to subscribe
		if _, err := s.client.Request("buy.a", []byte(`{"shop":"a"}`), timeout); !errors.Is(err, nats.ErrNoResponders) {
			t.Errorf("got %v", err)
		}
	}
	close(log.released)
	<-started
	s.wantRisk("a", -1)
}
