package durable

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"maps"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/plan"
)

// These belong to the stored form of requests and answers.
const (
	headerReplyTo   = "Ring-Reply-To" // on a request: its address
	headerRequestID = "Ring-Request"  // on an answer: its request's ID

	addressSeparator = ".~"
	requestIDBytes   = 32
	// bucketBytes of a request's ID select the subject of its answer. The server keeps every
	// subject of a stream in memory, so answers share 4,096 subjects instead of having one each.
	bucketBytes = 3
)

// requestID names a request by its subject and its Nats-Msg-Id, so that equal ids on two subjects are two requests.
func requestID(subject, msgID string) string {
	sum := sha256.Sum256([]byte(subject + " " + msgID))
	return hex.EncodeToString(sum[:requestIDBytes/2])
}

// addressOf returns what a partition is given as a request's reply subject, and gives back with the answer.
// id is empty if the request has none. An address is a valid subject, since a held request may pass to a core pipeline.
func addressOf(reply, id string) string { return reply + addressSeparator + id }

// splitAddress undoes addressOf. A request that a core pipeline has held has a bare reply subject.
func splitAddress(address string) (reply, id string) {
	at := strings.LastIndex(address, addressSeparator)
	if at < 0 {
		return address, ""
	}
	if id = address[at+len(addressSeparator):]; id != "" && len(id) != requestIDBytes {
		return address, ""
	}
	return address[:at], id
}

func answerSubject(pipeline, id string) string { return names.Answer(pipeline, id[:bucketBytes]) }

// takeAddress makes a stored request what a partition expects of a request.
func takeAddress(m *nats.Msg) {
	m.Reply = m.Header.Get(headerReplyTo)
	m.Header.Del(headerReplyTo)
}

// Reply holds an answer until the piece is stored. One for a request with an ID is stored with the piece, for retries.
// Like Publish, it refuses in a replay what it refused before. A replay answers nobody.
func (t *commitTracker) Reply(_ context.Context, m *nats.Msg) error {
	if header.MessageBytes(m)+header.Bytes(headerRequestID)+requestIDBytes > t.MaxPayload() {
		return nats.ErrMaxPayload
	}
	if t.replaying {
		return nil
	}
	reply, id := splitAddress(m.Subject)
	t.piece.answers.add(&nats.Msg{Subject: reply, Header: m.Header, Data: m.Data})
	if id != "" {
		h := nats.Header{headerRequestID: {id}}
		maps.Copy(h, m.Header)
		t.piece.add(&nats.Msg{Subject: answerSubject(t.commits.pipeline, id), Header: h, Data: m.Data})
	}
	return nil
}

// results is a batch, and the answers that are due once it is stored.
type results struct {
	batch
	answers batch
}

func (r *results) empty() bool { return r.len()+r.answers.len() == 0 }
func (r *results) bytes() int  { return r.batch.bytes() + r.answers.bytes() }

func (r *results) reset() {
	r.batch.reset()
	r.answers.reset()
}

func (r *results) take(from *results) {
	r.batch.take(&from.batch)
	r.answers.take(&from.answers)
}

// answerer publishes answers. It is safe for concurrent use.
type answerer struct {
	conn     *bus.Conn
	reserved []string // see [plan.Plan.ReservedSubjects]
	warnings jsapi.Throttle
}

func newAnswerer(conn *bus.Conn, p *plan.Plan, log *slog.Logger) *answerer {
	return &answerer{conn: conn, reserved: p.ReservedSubjects(), warnings: jsapi.Throttle{Log: log}}
}

// send publishes an answer on its reply subject. It fails only if ctx or the connection has ended.
func (a *answerer) send(ctx context.Context, m *nats.Msg) error {
	if plan.MatchesAny(a.reserved, m.Subject) || hasWildcard(m.Subject) {
		a.warnings.Warn("a request gets no answer, since its reply subject has a wildcard, or belongs to a pipeline or to NATS", "reply", m.Subject)
		return nil
	}
	err := a.conn.Publish(ctx, m)
	if errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, nats.ErrBadSubject) {
		a.warnings.Warn("an answer cannot be sent", "reply", m.Subject, "cause", err)
		return nil
	}
	return err
}

func hasWildcard(subject string) bool {
	for token := range strings.SplitSeq(subject, ".") {
		if token == "*" || token == ">" {
			return true
		}
	}
	return false
}

// sendAll publishes a batch of answers.
func (a *answerer) sendAll(ctx context.Context, answers *batch) error {
	if answers.len() == 0 {
		return nil
	}
	m := nats.Msg{Header: nats.Header{}}
	return answers.each(&m, func() error { return a.send(ctx, &m) })
}

// sendError answers with a failure, as a partition does. reply may be empty.
func (a *answerer) sendError(ctx context.Context, reply string, f *deadletter.Failure) {
	if reply != "" {
		h := nats.Header{micro.ErrorHeader: {deadletter.CleanLine(f.String(), deadletter.MaxReasonBytes)}, micro.ErrorCodeHeader: {f.Status}}
		_ = a.send(ctx, &nats.Msg{Subject: reply, Header: h}) // the worker is ending
	}
}

// unavailable returns a failure after which a requester should retry, with the same Nats-Msg-Id.
func unavailable(cause string) *deadletter.Failure {
	return (&deadletter.Failure{Code: "unavailable", Cause: cause, Status: "503"}).Unredacted()
}
