package conflict

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// traceHeader asks each server that a message passes, from NATS 2.11 on, to report where it went from there.
const traceHeader = "Nats-Trace-Dest"

var errNoAnswer = errors.New("not every answer came")

// inquiry is what has come back for one traced message. The zero value is that of no message.
type inquiry struct {
	id, subject, reply string

	reports, hops int      // every hop leads to one more server, and so to one more report
	subscriptions int      // of clients, to exactly the subject
	listeners     int      // all the clients that got it
	traces        []copyAt // the streams that took it

	answers      []string // the names of the streams that refused it
	noResponders bool
	workers      map[string]presence // heard since, by name
}

// copyAt is a stream, and where it is.
type copyAt struct{ stream, server, domain string }

// traced reports whether every server on the message's way has reported.
func (q *inquiry) traced() bool { return q.reports > q.hops }

// inquire sends an [unstorable] message, and collects what comes back until that is enough, or the time is up.
func (d *detector) inquire(ctx context.Context, m *nats.Msg, enough func(*inquiry) bool) (*inquiry, error) {
	q := &inquiry{id: m.Header.Get(jetstream.ExpectedStreamHeader), subject: m.Subject, reply: m.Reply, workers: map[string]presence{}}
	d.inquiry = q
	defer func() { d.inquiry = &inquiry{} }()
	m.Header.Set(traceHeader, d.subject) // a worker may not publish to an inbox, so nor may its traces go to one
	if err := d.Bus.Publish(ctx, m); err != nil {
		return q, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, d.timeout(), errNoAnswer)
	defer cancel()
	if err := d.serve(ctx, func() bool { return enough(q) }); !errors.Is(err, errNoAnswer) {
		return q, err
	}
	return q, nil
}

// timeout is short on an old server, where every start waits it out.
func (d *detector) timeout() time.Duration {
	var minor int
	if _, err := fmt.Sscanf(d.js.Conn().ConnectedServerVersion(), "2.%d", &minor); err == nil && minor < 11 {
		return untracedTimeout
	}
	return answerTimeout
}

func (q *inquiry) noteWorker(p presence) {
	if q.workers != nil {
		q.workers[p.Worker] = p
	}
}

func (q *inquiry) noteAnswer(m *nats.Msg) {
	var ack jetstream.PubAck
	switch {
	case m.Subject != q.reply:
	case m.Header.Get("Status") == "503":
		q.noResponders = true
	case json.Unmarshal(m.Data, &ack) == nil && ack.Stream != "":
		q.answers = append(q.answers, ack.Stream)
	}
}

func (q *inquiry) noteTrace(data []byte) {
	var report struct {
		Server  struct{ Name, Domain string }
		Request struct{ Header nats.Header }
		Hops    int
		Events  []struct{ Type, Stream, Sub string }
	}
	if json.Unmarshal(data, &report) != nil || !slices.Contains(report.Request.Header[jetstream.ExpectedStreamHeader], q.id) {
		return
	}
	q.reports++
	q.hops += report.Hops
	for _, event := range report.Events {
		switch {
		case event.Type == "js":
			q.traces = append(q.traces, copyAt{event.Stream, report.Server.Name, report.Server.Domain})
		case event.Type == "eg" && event.Sub == q.subject:
			q.subscriptions++
			fallthrough
		case event.Type == "eg" && event.Sub != "":
			q.listeners++
		}
	}
}
