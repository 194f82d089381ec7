package durable

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/text/nocopy"
)

const (
	headerBatchID     = "Nats-Batch-Id"
	headerBatchNumber = "Nats-Batch-Sequence"
	headerBatchCommit = "Nats-Batch-Commit"

	batchIDBytes = 13 // 65 random bits; it is stored with every message
	// batchHeaderBytes is the most that the headers of a batch add to a message.
	batchHeaderBytes = len("NATS/1.0\r\n\r\n"+headerBatchID+": \r\n"+headerBatchNumber+": 1000\r\n") + batchIDBytes

	maxBatchMessages = 999 // the server's bound, less the commit
	maxBatchBytes    = 4 << 20
	smallBatchBytes  = 16 << 10 // fits the reserve of any stream
)

// guardedMsg is a message that the server stores only if the latest on its subject is still the one at expectedSeq.
type guardedMsg struct {
	subject     string
	expectedSeq uint64 // zero expects none
	// After a lost answer, a writer knows its own message by data. So two writers
	// under one guard must send different data, unless either write would do.
	data []byte
}

// batchWriter stores atomic batches in the log, each at most once. It is the only writer of commits.
type batchWriter struct {
	conn   *bus.Conn
	api    *client
	reader *logReader

	capacity   func() *capacity // the stream's, as last measured; nil for an [Admin], which writes only commits
	maxMsgSize int              // the stream's max_msg_size when the worker started, if it is positive

	// makeRoom returns once a write that was refused for want of room is worth another try.
	makeRoom func(ctx context.Context, refusal error, refusedFor time.Duration) error
}

// maxPayload returns the most that a message of a batch may count toward the server's max_payload and the stream's max_msg_size.
func (w *batchWriter) maxPayload() int {
	if w.maxMsgSize > 0 {
		return min(w.conn.MaxPayload(), w.maxMsgSize) - batchHeaderBytes
	}
	return w.conn.MaxPayload() - batchHeaderBytes
}

// fits reports whether one batch can hold so much. A small stream gets small batches, so that some fit in its reserve.
func (w *batchWriter) fits(messages, bytes int) bool {
	return messages <= maxBatchMessages && bytes <= maxBatchBytes && (bytes <= smallBatchBytes || int64(bytes) <= w.capacity().bytes()/16)
}

// replaceCommits stores one or more commits in the place of those that they were read from, all or none.
func (w *batchWriter) replaceCommits(ctx context.Context, commits []storedCommit) error {
	var guarded []guardedMsg
	for i := range commits {
		guarded = append(guarded, commits[i].message(w.reader.pipeline))
	}
	_, err := w.write(ctx, &batch{}, guarded...)
	return err
}

// write stores a batch and then some guarded messages, all or none and at most once, and returns the sequence of the last.
// It outlasts any outage. It fails with ErrSuperseded if another writer was first, and with errGuardGone if the stream has lost a guard's message.
func (w *batchWriter) write(ctx context.Context, b *batch, guarded ...guardedMsg) (seq uint64, err error) {
	final := guarded[len(guarded)-1]
	var refusedSince time.Time
	for timeout := 2 * jsapi.FirstTimeout; ; timeout = jsapi.NextTimeout(timeout, err) {
		if seq, err = w.send(ctx, b, guarded, timeout); err == nil {
			return seq, nil
		}
		if errors.Is(err, nats.ErrMaxPayload) {
			return 0, fmt.Errorf("the server's max_payload has fallen to %d bytes; start the worker again", w.conn.MaxPayload())
		}
		data, latest, readErr := w.reader.last(ctx, final.subject, final.expectedSeq > 0)
		if readErr != nil {
			return 0, readErr
		}
		failed := failedWrite{err: err, guards: len(guarded), expectedSeq: final.expectedSeq, latestSeq: latest, sameData: bytes.Equal(data, final.data)}
		switch {
		case !isRefusal(err):
			refusedSince = time.Time{}
		case refusedSince.IsZero():
			refusedSince = time.Now()
		default:
			failed.refusedFor = time.Since(refusedSince)
		}
		var fatal error
		switch failed.decide() {
		case alreadyStored:
			return latest, nil
		case guardGone:
			fatal = errGuardGone
		case superseded:
			fatal = ErrSuperseded
		case giveUp:
			fatal = keepsRefusing(w.reader.stream, err)
		case makeRoom:
			fatal = w.makeRoom(ctx, err, failed.refusedFor)
		case resend:
			w.api.warnings.Warn("a commit was not stored; sending it again", "cause", err)
			fatal = jsapi.Sleep(ctx, jsapi.RetryDelay+failed.refusedFor/4) // back off, since core subscribers see each try
		}
		if fatal != nil {
			return 0, fatal
		}
	}
}

func keepsRefusing(stream string, refusal error) error {
	advice := limitsAdvice
	if jsapi.Code(refusal) == jsapi.CodeBatchIncomplete {
		advice = "its subjects may have been edited, or a mapping may take a result elsewhere; a new start sets the subjects again"
	}
	return fmt.Errorf("stream %s keeps refusing a commit (%w); nothing is lost: %s", stream, refusal, advice)
}

// send makes one try. nats.go copies a message before it returns, so one nats.Msg serves for the whole batch.
func (w *batchWriter) send(ctx context.Context, b *batch, guarded []guardedMsg, timeout time.Duration) (seq uint64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	id, number := []string{rand.Text()[:batchIDBytes]}, []string{""}
	m, digits, sent := nats.Msg{Header: nats.Header{}}, make([]byte, 0, 4), 0
	addToBatch := func() {
		if sent++; b.len()+len(guarded) > 1 { // a lone message goes plain, since a batch costs the server a file of its own
			number[0] = nocopy.String(strconv.AppendInt(digits, int64(sent), 10))
			m.Header[headerBatchID], m.Header[headerBatchNumber] = id, number
		}
	}
	if err := b.each(&m, func() error { addToBatch(); return w.conn.Publish(ctx, &m) }); err != nil {
		return 0, err
	}
	for i, g := range guarded {
		clear(m.Header)
		addToBatch()
		m.Subject, m.Data = g.subject, g.data
		m.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(g.expectedSeq, 10))
		if i == len(guarded)-1 {
			break
		}
		if err := w.conn.Publish(ctx, &m); err != nil {
			return 0, err
		}
	}
	if sent > 1 {
		m.Header.Set(headerBatchCommit, "1")
	}
	return w.sendLast(ctx, &m)
}

// sendLast sends the message that ends a batch, and waits for the stream's acknowledgement.
func (w *batchWriter) sendLast(ctx context.Context, m *nats.Msg) (seq uint64, _ error) {
	answer, err := w.api.Conn().RequestMsgWithContext(ctx, m)
	if err != nil {
		return 0, err
	}
	ack, err := parseAck(w.reader.stream, answer)
	return ack.Sequence, err
}

// parseAck reads what a stream answers to a publish.
func parseAck(stream string, answer *nats.Msg) (none jetstream.PubAck, _ error) {
	if len(answer.Data) == 0 && answer.Header.Get("Status") == "503" {
		return none, nats.ErrNoResponders
	}
	var ack struct {
		jetstream.PubAck
		Error *jetstream.APIError `json:"error"`
	}
	switch err := json.Unmarshal(answer.Data, &ack); {
	case ack.Error != nil:
		return none, ack.Error
	case err != nil || ack.Stream != stream || ack.Sequence == 0:
		return none, fmt.Errorf("an answer of %d bytes is not the stream's", len(answer.Data))
	}
	return ack.PubAck, nil
}

// batch is messages that wait to be stored atomically. They share one buffer, so adding one allocates nothing. The zero value is empty.
type batch struct {
	text    []byte // for every message in turn: its subject, its headers' names and values, and its payload
	ends    []int  // where each of those fields ends in text
	headers []int  // for every message, how many headers it has
}

func (b *batch) len() int   { return len(b.headers) }
func (b *batch) bytes() int { return len(b.text) }
func (b *batch) reset()     { b.text, b.ends, b.headers = b.text[:0], b.ends[:0], b.headers[:0] }

// add copies a message, with the first value of each header.
func (b *batch) add(m *nats.Msg) {
	b.addField(m.Subject)
	for name, values := range m.Header {
		b.addField(name)
		b.addField(values[0])
	}
	b.addField(nocopy.String(m.Data))
	b.headers = append(b.headers, len(m.Header))
}

// each puts one message after another in m, whose Header it reuses, and calls visit.
func (b *batch) each(m *nats.Msg, visit func() error) error {
	var values [8]string
	start, ends := 0, b.ends
	nextField := func() (text []byte) {
		text, start, ends = b.text[start:ends[0]], ends[0], ends[1:]
		return text
	}
	for _, headers := range b.headers {
		clear(m.Header)
		m.Subject = nocopy.String(nextField())
		for i := range headers {
			name := nocopy.String(nextField())
			values[i] = nocopy.String(nextField())
			m.Header[name] = values[i : i+1]
		}
		m.Data = nextField()
		if err := visit(); err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) addField(text string) {
	b.text = append(b.text, text...)
	b.ends = append(b.ends, len(b.text))
}

// take moves another batch's messages to the end of b.
func (b *batch) take(from *batch) {
	if b.len() == 0 {
		*b, *from = *from, *b
		return
	}
	for _, end := range from.ends {
		b.ends = append(b.ends, len(b.text)+end)
	}
	b.text, b.headers = append(b.text, from.text...), append(b.headers, from.headers...)
	from.reset()
}
