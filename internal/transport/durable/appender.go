package durable

import (
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

const (
	// The bounds of the queue are those of a core partition's.
	maxQueuedMessages, maxQueuedBytes = 1 << 19, 128 << 20
	// So much may await its acknowledgement, or else one message. It is well within the reserve of a full log.
	windowMessages, windowBytes = 1024, 256 << 10

	ackTimeout = 2 * jsapi.FirstTimeout
	// storeTimeout is how long a request waits while the log stores nothing, before it is answered with an error.
	storeTimeout = 4 * time.Second

	// maxAddressBytes leaves room for the rest of a protocol line, and bounds what a request adds to a frame.
	maxAddressBytes = 4000

	codeDuplicateInFlight jetstream.ErrorCode = 10158 // a message with the same Nats-Msg-Id is being replicated
)

// appender stores the messages that a [taker] has taken, in their order and at most once each. It belongs to that goroutine.
// It does not wait for one acknowledgement before it sends the next message, and the partition reads a request with no wait for either.
type appender struct {
	taker     *taker
	stream    string
	prefix    string // of the stored subjects
	ackPrefix string // a message's number follows
	acks      chan *nats.Msg
	nonce     string // begins the Nats-Msg-Id of each request that has none
	warnings  jsapi.Throttle

	queue       []*pendingAppend // the first is not settled
	first       uint64           // the number of queue[0]
	next        uint64           // ≥ first; no message before it waits to be sent
	queuedBytes int
	sent        int // of the queue, how many await their acknowledgement,
	sentBytes   int // and their size

	log            logState
	uncheckedBytes int64     // sent since the log's state was last asked for
	notBefore      time.Time // nothing is sent until then
	storedAt       time.Time // of the last success
}

// pendingAppend is one message on its way to the log.
type pendingAppend struct {
	msg       nats.Msg // as it is stored
	size      int
	reply, id string // each may be empty; see [requestID]

	takenAt time.Time
	sentAt  time.Time // zero unless it awaits an acknowledgement
	tries   int
	probe   bool // the last try could only find out whether it is a retry
	settled bool
}

// mayRepeat reports that the log would refuse a second copy.
func (p *pendingAppend) mayRepeat() bool { return p.reply != "" || p.id != "" }

func newAppender(t *taker, reader *logReader) *appender {
	return &appender{
		taker: t, stream: reader.stream, prefix: names.RequestPrefix(t.pipeline), ackPrefix: reader.api.Conn().NewInbox() + ".",
		acks: make(chan *nats.Msg, 4*windowMessages), nonce: rand.Text()[:batchIDBytes], warnings: jsapi.Throttle{Log: t.Log},
	}
}

// end returns the number of the next message to be added.
func (a *appender) end() uint64 { return a.first + uint64(len(a.queue)) }

// noteLog waits after a time out of touch, in which the worker hears of any other that has begun to take requests.
func (a *appender) noteLog(state logState) {
	if !a.log.at.IsZero() && !a.log.fresh(time.Now()) {
		a.notBefore = time.Now().Add(2 * beatPeriod)
	}
	a.log = state
}

// add queues a message, or refuses it.
func (a *appender) add(ctx context.Context, m *nats.Msg) {
	p := &pendingAppend{msg: nats.Msg{Subject: a.prefix + m.Subject, Header: headersRead(m), Data: m.Data}, reply: m.Reply, takenAt: time.Now()}
	if strings.HasPrefix(p.reply, "$JS.") { // a consumer has pushed it; see [plan.Input.IsRequest]
		p.reply = ""
	}
	if ids := header.Values(m.Header, jetstream.MsgIDHeader); len(ids) > 0 && ids[0] != "" {
		p.id = requestID(m.Subject, ids[0])
	}
	if p.msg.Header == nil && p.mayRepeat() {
		p.msg.Header = nats.Header{}
	}
	// A message that nobody waits for gets no id of the worker's, since the server keeps each in memory for the whole window.
	if p.id != "" {
		p.msg.Header.Set(jetstream.MsgIDHeader, p.id)
	} else if p.reply != "" {
		p.msg.Header.Set(jetstream.MsgIDHeader, a.nonce+strconv.FormatUint(a.end(), 36))
	}
	if p.reply != "" {
		p.msg.Header.Set(headerReplyTo, addressOf(p.reply, p.id))
	}
	p.size = len(p.msg.Subject) + header.MessageBytes(&p.msg)
	if f := a.check(p); f != nil {
		a.refuse(ctx, p, f)
		return
	}
	a.queue, a.queuedBytes = append(a.queue, p), a.queuedBytes+p.size
}

func (a *appender) check(p *pendingAppend) *deadletter.Failure {
	limit := a.taker.Bus.MaxPayload()
	if a.log.maxMsgSize > 0 {
		limit = min(limit, a.log.maxMsgSize)
	}
	switch size := header.MessageBytes(&p.msg); {
	case size > limit:
		return deadletter.BadInput(deadletter.TooLarge, fmt.Sprintf("its copy in the pipeline's log would have %d bytes, and at most %d fit", size, limit))
	case len(p.msg.Subject)+len(a.ackPrefix) > maxCopySubjectBytes || len(p.reply) > maxAddressBytes:
		return deadletter.BadInput(deadletter.BadSubject, "its subject or its reply subject is too long for the pipeline's log")
	case len(a.queue) >= maxQueuedMessages || a.queuedBytes+p.size > maxQueuedBytes:
		return unavailable("messages arrive faster than the log stores them, and the worker's queue is full; this one is not stored")
	}
	return nil
}

// send publishes what waits, as far as the window allows.
func (a *appender) send(ctx context.Context) {
	if a.next == a.end() {
		return
	}
	now := time.Now()
	if now.Before(a.notBefore) || !a.log.fresh(now) {
		return
	}
	for a.next < a.end() && a.taker.Bus.Connected() && (a.sent == 0 || a.sent < windowMessages && a.sentBytes < windowBytes) {
		number, p := a.next, a.queue[a.next-a.first]
		switch a.next++; {
		case p.settled || !p.sentAt.IsZero():
		case a.log.closed && p.id == "" && p.tries == 0:
			a.fail(ctx, p, logFull())
		default:
			a.publish(ctx, p, number, now)
		}
	}
}

func logFull() *deadletter.Failure {
	return unavailable("the pipeline's log is full, so this message is not stored; " + fullAdvice + maxAgeAdvice)
}

// publish sends a message once. To a full log it goes with an expectation that cannot be met, and that
// the server checks after the Nats-Msg-Id. It is then never stored, but a retry still finds its answer.
func (a *appender) publish(ctx context.Context, p *pendingAppend, number uint64, now time.Time) {
	expectation := jetstream.ExpectedLastMsgIDHeader
	if a.log.replicated {
		expectation = jetstream.ExpectedLastSubjSeqHeader
	}
	if p.probe = a.log.closed && p.mayRepeat(); p.probe {
		p.msg.Header.Set(expectation, strconv.FormatInt(math.MaxInt64, 10))
		defer p.msg.Header.Del(expectation)
	}
	p.msg.Reply = a.ackPrefix + strconv.FormatUint(number, 36)
	if err := a.taker.Bus.Publish(ctx, &p.msg); err != nil {
		a.fail(ctx, p, unavailable("the worker cannot send it to the pipeline's log: "+err.Error()))
		return
	}
	p.sentAt, p.tries, a.sent, a.sentBytes = now, p.tries+1, a.sent+1, a.sentBytes+p.size
	// Another worker may close the log at any time, and the room that it then adds is for results.
	if a.uncheckedBytes += int64(p.size); a.log.maxBytes > 0 && a.uncheckedBytes > a.log.maxBytes/32 {
		a.uncheckedBytes = 0
		lifecycle.Signal(a.taker.watch.wake)
	}
}

// acknowledge handles the log's answer to any try.
func (a *appender) acknowledge(ctx context.Context, m *nats.Msg) {
	number, err := strconv.ParseUint(strings.TrimPrefix(m.Subject, a.ackPrefix), 36, 64)
	if err != nil || number < a.first || number >= a.end() || a.queue[number-a.first].settled {
		return
	}
	p := a.queue[number-a.first]
	switch ack, err := parseAck(a.stream, m); {
	case err == nil:
		if a.storedAt = time.Now(); ack.Duplicate && p.id != "" && p.reply != "" {
			a.taker.retries.add(ctx, retry{id: p.id, reply: p.reply, seq: ack.Sequence, maybeOwn: p.tries > 1})
		}
		a.settle(p)
	case jsapi.Code(err) == codeDuplicateInFlight: // it is sent again at the next beat, and holds nothing else up
		a.markUnsent(p)
	case jsapi.Transient(err):
		a.markUnsent(p)
		a.next, a.notBefore = a.first, time.Now().Add(jsapi.RetryDelay)
	case p.probe:
		a.fail(ctx, p, logFull())
	default:
		lifecycle.Signal(a.taker.watch.wake)
		a.fail(ctx, p, unavailable("the pipeline's log has refused this message: "+err.Error()))
	}
}

// expire deals with the messages that have waited too long, for an acknowledgement or for their turn.
func (a *appender) expire(ctx context.Context) {
	for range len(a.acks) {
		a.acknowledge(ctx, <-a.acks)
	}
	now := time.Now()
	stalled := now.Sub(a.storedAt) > storeTimeout
	waiting := a.queue
	if !stalled {
		waiting = waiting[:min(a.next-a.first, uint64(len(waiting)))]
	}
	for _, p := range waiting {
		unanswered := !p.sentAt.IsZero() && now.Sub(p.sentAt) > ackTimeout
		switch {
		case p.settled:
		case unanswered && !p.mayRepeat(), stalled && p.reply != "" && now.Sub(p.takenAt) > storeTimeout:
			a.fail(ctx, p, unconfirmed())
		case unanswered:
			a.markUnsent(p)
		}
	}
	a.next = a.first
}

// repeat is for after a break of the connection. It has what was in flight sent again, ahead of all that comes later.
func (a *appender) repeat() {
	for _, p := range a.queue {
		if p.mayRepeat() {
			a.markUnsent(p)
		}
	}
	a.next = a.first
}

func unconfirmed() *deadletter.Failure {
	return unavailable("JetStream has not confirmed that this message is stored; send it again with the same " + jetstream.MsgIDHeader)
}

// failAll is for a worker that ends.
func (a *appender) failAll(ctx context.Context) {
	for len(a.queue) > 0 {
		a.fail(ctx, a.queue[0], unconfirmed())
	}
}

// discard gives up all that waits, with no answer, since another worker may have taken it too.
func (a *appender) discard() {
	for len(a.queue) > 0 {
		a.taker.Dropped(1)
		a.settle(a.queue[0])
	}
}

func (a *appender) fail(ctx context.Context, p *pendingAppend, f *deadletter.Failure) {
	a.settle(p)
	a.refuse(ctx, p, f)
}

func (a *appender) refuse(ctx context.Context, p *pendingAppend, f *deadletter.Failure) {
	a.taker.Dropped(1)
	a.warnings.Warn("dropping a message that cannot be appended to the log", "subject", p.msg.Subject[len(a.prefix):], "cause", f.String())
	if a.taker.Bus.Connected() { // or else the taker would wait for the connection
		a.taker.answerer.Load().sendError(ctx, p.reply, f)
	}
}

func (a *appender) markUnsent(p *pendingAppend) {
	if !p.sentAt.IsZero() {
		p.sentAt, a.sent, a.sentBytes = time.Time{}, a.sent-1, a.sentBytes-p.size
	}
}

// settle ends a message's time in the queue. It may leave its place to be cleared later.
func (a *appender) settle(p *pendingAppend) {
	a.markUnsent(p)
	p.settled, p.msg.Data, a.queuedBytes = true, nil, a.queuedBytes-p.size
	for len(a.queue) > 0 && a.queue[0].settled {
		a.queue, a.first = a.queue[1:], a.first+1
	}
	a.next = max(a.next, a.first)
}
