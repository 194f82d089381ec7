package control

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/ringbus/ringbus/bus"
)

const (
	protocolVersion = "1.0.0"

	// An endpoint handles activeRequests at once. It drops those that wait beyond pendingRequests or pendingBytes.
	activeRequests  = 64
	pendingRequests = 256
	pendingBytes    = 1 << 20

	// An account at its limit of connections may never let this one in, so it asks less and less often.
	reconnectStep    = 100 * time.Millisecond
	longestReconnect = 5 * time.Second
)

// Service is a worker's side of the protocol.
type Service struct {
	Pipeline, Name string
	Log            *slog.Logger

	// Handle is called with requests that have passed Check, several at once. It must return soon after ctx ends.
	Handle func(ctx context.Context, verb Verb, r Request) (Response, error)
	// Tap gives at most maxBytes of lines, and must not wait. It returns nil and nil to leave a request unanswered.
	Tap func(r TapRequest, maxBytes int) (*TapBatch, error)
	// Answers is false while the worker is not one of the pipeline's, before or after a replacement. Nil means always.
	Answers func() bool
}

// Serve answers requests until stop is called. If it cannot, it says so once in the log, and the worker goes on.
//
// It opens a connection of its own, with the options of like. So a request never queues behind
// records, and a permission that control lacks is not mistaken for one that the pipeline needs.
func (service Service) Serve(like *nats.Conn) (stop func()) {
	s := &server{Service: service, started: make(chan struct{})}
	s.life, s.end = context.WithCancelCause(context.Background())
	defer close(s.started)
	var err error
	if s.conn, err = s.options(bus.OptionsLike(like)).Connect(); err != nil {
		s.warnOnce(err)
		return func() {}
	}
	if err := s.subscribe(); err != nil {
		s.warnOnce(err)
	}
	return func() {
		s.end(errors.New("the worker is stopping"))
		s.handling.Lock()
		defer s.handling.Unlock()
		s.conn.Close()
	}
}

type server struct {
	Service
	conn     *nats.Conn
	life     context.Context
	end      context.CancelCauseFunc
	handling sync.RWMutex // read-locked by each request, so that a stop waits for its answer
	started  chan struct{}
	warned   sync.Once
}

func (s *server) options(opts nats.Options) nats.Options {
	opts.Name += " control"
	opts.AllowReconnect, opts.RetryOnFailedConnect, opts.MaxReconnect = true, true, -1
	opts.CustomReconnectDelayCB = func(attempts int) time.Duration { return min(time.Duration(attempts)*reconnectStep, longestReconnect) }
	opts.LameDuckModeHandler = bus.ReconnectElsewhere
	opts.NoCallbacksAfterClientClose = false // package micro stops the service in such a callback
	opts.AsyncErrorCB = func(_ *nats.Conn, _ *nats.Subscription, err error) {
		<-s.started // so that Serve reports a refusal at the start first: it is the more serious
		if errors.Is(err, nats.ErrPermissionViolation) {
			s.warnOnce(err)
		}
	}
	return opts
}

func (s *server) subscribe() error {
	service, err := micro.AddService(s.conn, micro.Config{
		Name: serviceName, Version: protocolVersion, Description: "A Ringbus worker of the pipeline " + s.Pipeline,
		Metadata: map[string]string{"pipeline": s.Pipeline, "worker": s.Name}, QueueGroupDisabled: true,
	})
	if err != nil {
		return err
	}
	for _, verb := range verbs {
		active := make(chan struct{}, activeRequests)
		handler := micro.HandlerFunc(func(request micro.Request) { s.serve(verb, request, active) })
		if verb == VerbTap {
			handler = s.serveTap
		}
		if err := service.AddEndpoint(string(verb), handler,
			micro.WithEndpointSubject(verb.subject(s.Pipeline)), micro.WithEndpointPendingLimits(pendingRequests, pendingBytes)); err != nil {
			return err
		}
	}
	if !s.conn.IsConnected() {
		return errors.New("the server has not accepted a second connection; the worker keeps trying")
	}
	_ = s.conn.Flush() // after an outage the subscriptions are sent again
	if err := s.conn.LastError(); errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, nats.ErrMaxSubscriptionsExceeded) {
		return err
	}
	return nil
}

func (s *server) warnOnce(cause error) {
	s.warned.Do(func() {
		message := "control is off, so worker ctl cannot reach this worker; the pipeline runs all the same"
		if strings.Contains(cause.Error(), `"`+micro.APIPrefix+".") {
			message = "discovery is off, so worker ctl needs --pipeline to reach this worker"
		}
		s.Log.Warn(message, "cause", cause)
	})
}

// serve does not wait for the work, or a long profile or drain of one stage would hold up those of the others.
func (s *server) serve(verb Verb, request micro.Request, active chan struct{}) {
	if request.Reply() == "" || s.Answers != nil && !s.Answers() { // a message that wants no answer may be a stray result
		return
	}
	r, err := parse(verb, request.Data())
	if err = cmp.Or(err, verb.checkReplySubject(s.Pipeline, request.Reply())); err != nil {
		s.respond(request.Reply(), Response{}, "400", err)
		return
	}
	if verb != VerbStatus {
		sum := sha256.Sum256(fmt.Appendln(nil, verb, r.Stage, request.Reply()))
		r.ID = hex.EncodeToString(sum[:8])
		logOrder(s.Log, verb, r, request)
	}
	active <- struct{}{}
	go func(reply string) {
		defer func() { <-active }()
		s.handle(verb, r, reply)
	}(request.Reply())
}

func (s *server) handle(verb Verb, r Request, reply string) {
	s.handling.RLock()
	defer s.handling.RUnlock()
	if s.life.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeoutCause(s.life, r.limit(), fmt.Errorf("the timeout of %s has passed", r.limit()))
	defer cancel()
	r.Reply = Reply{s.conn, reply, s.Name}
	response, err := s.Handle(ctx, verb, r)
	s.respond(reply, response, "500", err)
}

func parse(verb Verb, payload []byte) (r Request, err error) {
	if payload = bytes.TrimSpace(bytes.TrimPrefix(payload, []byte("\ufeff"))); len(payload) > 0 {
		decoder := json.NewDecoder(bytes.NewReader(payload))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&r); err != nil || decoder.More() {
			return r, fmt.Errorf(`a request is one JSON object, such as {"stage": "main"}: %w`, cmp.Or(err, errors.New("more follows it")))
		}
	}
	if r.Level = cmp.Or(r.Level, Soft); verb == VerbProfile {
		r.Window = cmp.Or(r.Window, Seconds(DefaultWindow.Seconds()))
	}
	return r, r.Check(verb)
}

// respond gives a failure both in the answer and in the headers that NATS's tools know.
func (s *server) respond(reply string, response Response, code string, failure error) {
	response.Worker = s.Name
	if failure == nil {
		payload, err := json.Marshal(response)
		if err == nil {
			err = s.conn.Publish(reply, payload)
		}
		if err == nil {
			return
		}
		response, failure = Response{Worker: s.Name}, fmt.Errorf("it has obeyed, but cannot send its answer: %w", err)
	}
	response.Error = strings.Join(strings.Fields(failure.Error()), " ")
	payload, _ := json.Marshal(response) // a response that cannot be marshalled was emptied above
	header := nats.Header{micro.ErrorHeader: {response.Error}, micro.ErrorCodeHeader: {code}}
	_ = s.conn.PublishMsg(&nats.Msg{Subject: reply, Header: header, Data: payload}) // the client reports a missing answer
}
