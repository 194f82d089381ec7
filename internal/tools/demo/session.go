// Package demo runs a pipeline with a client attached, all in one process: the
// show behind "worker demo", and the session that the examples share with it.
package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker"
)

// inboxSize is the most results that may wait for their handlers.
const inboxSize = 1 << 14

// Session is a NATS server on a free loopback port, a worker that runs a
// pipeline on it, and a client. Handlers run one at a time, in the order in
// which their messages arrive. The first error is kept for [Session.Close].
type Session struct {
	Conn   *nats.Conn
	Worker *worker.Worker

	server  *bus.Server
	data    string // JetStream's temporary folder, if the pipeline needs one
	dead    string // the subject of dead letters
	inbox   chan *nats.Msg
	handled chan struct{} // closed once inbox is closed and empty

	mu       sync.Mutex
	handlers map[*nats.Subscription]func(*nats.Msg)
	err      error
}

// Bucket is a KV bucket that a pipeline reads, with the JSON that each key starts with.
type Bucket struct {
	Name   string
	Values map[string]string
}

func (b Bucket) create(ctx context.Context, conn *nats.Conn) error {
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	bucket, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: b.Name})
	for key, value := range b.Values {
		if err == nil {
			_, err = bucket.PutString(ctx, key, value)
		}
	}
	return err
}

// Open fills the buckets, and starts a pipeline. The caller must close the session.
func Open(ctx context.Context, p *plan.Plan, backend worker.Backend, buckets ...Bucket) (_ *Session, err error) {
	var data string
	if p.Storage != nil || len(buckets) > 0 {
		if data, err = os.MkdirTemp("", "ringbus-example-"); err != nil {
			return nil, err
		}
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	server, err := bus.Serve("127.0.0.1:0", &bus.ServerOptions{Log: log, Data: data})
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(data))
	}
	s := &Session{
		server:   server,
		data:     data,
		dead:     p.DeadSubject,
		inbox:    make(chan *nats.Msg, inboxSize),
		handled:  make(chan struct{}),
		handlers: map[*nats.Subscription]func(*nats.Msg){},
	}
	s.Conn, err = nats.Connect(server.URL(), nats.NoReconnect(),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { s.Fail(err) }))
	for _, b := range buckets {
		if err == nil {
			err = b.create(ctx, s.Conn)
		}
	}
	if err == nil {
		s.Worker, err = worker.Start(ctx, p, worker.Options{Server: server.URL(), Backend: backend, Log: log})
	}
	if err != nil {
		s.Conn.Close()
		server.Close()
		return nil, errors.Join(err, os.RemoveAll(data))
	}
	go s.dispatch()
	return s, nil
}

func (s *Session) dispatch() {
	defer close(s.handled)
	for m := range s.inbox {
		s.mu.Lock()
		handle := s.handlers[m.Sub]
		s.mu.Unlock()
		handle(m)
	}
}

func (s *Session) subscribe(subject string, handle func(*nats.Msg)) {
	s.mu.Lock()
	subscription, err := s.Conn.ChanSubscribe(subject, s.inbox)
	s.handlers[subscription] = handle
	s.mu.Unlock()
	s.Fail(err)
}

// Fail keeps err for Close, unless it is nil or another came first.
func (s *Session) Fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = err
	}
}

// On calls handle for each JSON record on a subject that ends in the wildcard *,
// with the token that stands there.
func On[Record any](s *Session, subject string, handle func(key string, record Record)) {
	s.subscribe(subject, func(m *nats.Msg) {
		var record Record
		if err := json.Unmarshal(m.Data, &record); err != nil {
			s.Fail(fmt.Errorf("%s: %w", m.Subject, err))
			return
		}
		handle(strings.TrimPrefix(m.Subject, strings.TrimSuffix(subject, "*")), record)
	})
}

// OnDead calls handle for each dead letter.
func (s *Session) OnDead(handle func(subject, reason string, payload []byte)) {
	s.subscribe(s.dead, func(m *nats.Msg) {
		handle(m.Header.Get("Ring-Subject"), m.Header.Get("Ring-Error"), m.Data)
	})
}

// Publish sends a record, or a slice of them, as JSON.
func Publish[Record any](s *Session, subject string, record Record) {
	payload, err := json.Marshal(record)
	if err == nil {
		err = s.Conn.Publish(subject, payload)
	}
	s.Fail(err)
}

// Request sends a record as JSON, and returns its answer.
func Request[Answer, Record any](s *Session, subject string, record Record) (answer Answer) {
	payload, err := json.Marshal(record)
	var m *nats.Msg
	if err == nil {
		m, err = s.Conn.Request(subject, payload, time.Minute)
	}
	if err == nil {
		err = json.Unmarshal(m.Data, &answer)
	}
	s.Fail(err)
	return answer
}

// Close returns once all that was published has been through the pipeline and
// every result has been handled.
func (s *Session) Close() error {
	sent := s.Conn.Flush()
	drained := s.Worker.Close()
	received := s.Conn.Flush()
	s.Conn.Close()
	close(s.inbox)
	<-s.handled
	s.server.Close()

	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(s.err, sent, drained, received, os.RemoveAll(s.data))
}
