package durable

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/partition"
)

const (
	headerBatchID     = "Nats-Batch-Id"
	headerBatchNumber = "Nats-Batch-Sequence"
	headerBatchCommit = "Nats-Batch-Commit"

	batchIDBytes = 13 // 65 random bits; it is stored with every message
	// batchHeaderBytes is the most that its place in a batch adds to a message.
	batchHeaderBytes = len("NATS/1.0\r\n\r\n"+headerBatchID+": \r\n"+headerBatchNumber+": 1000\r\n") + batchIDBytes

	maxBatchMessages = 999 // the server's bound, less the commit
	maxBatchBytes    = 4 << 20

	// A batch that is refused for this long, for no reason that is known to pass, halts the pipeline.
	refusalPatience = 20 * time.Second
)

// errGone says that the record which a write was to follow is no longer in the stream.
var errGone = errors.New("the latest commit is gone")

// batch is messages that wait to be stored together. The zero value is empty.
type batch struct {
	text     []byte // of every message in turn: its subject, its headers' names and values, and its payload
	ends     []int  // of each of those
	messages []int  // how many headers each has
}

func (b *batch) len() int   { return len(b.messages) }
func (b *batch) bytes() int { return len(b.text) }
func (b *batch) reset()     { b.text, b.ends, b.messages = b.text[:0], b.ends[:0], b.messages[:0] }

// add copies a message, with the first value of each header.
func (b *batch) add(m *nats.Msg) {
	b.put(m.Subject)
	for name, values := range m.Header {
		b.put(name)
		b.put(values[0])
	}
	b.put(borrow(m.Data))
	b.messages = append(b.messages, len(m.Header))
}

func (b *batch) put(text string) {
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
	b.text, b.messages = append(b.text, from.text...), append(b.messages, from.messages...)
	from.reset()
}

// borrow is for bytes that do not change while the string is in use.
func borrow(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// record is a message that is stored only if the latest on its subject is still the one at sequence over, or none if that is zero.
type record struct {
	subject string
	data    []byte // unlike that of any other record which could follow the same one, unless either would do
	over    uint64
}

// maxPayload returns the most that a message of a batch may count toward the server's max_payload.
func (s *Store) maxPayload() int { return s.bus.MaxPayload() - batchHeaderBytes }

// fits reports whether one batch can hold so much. A small stream gets small batches, so that some fit in its reserve.
func (s *Store) fits(messages, bytes int) bool {
	return messages <= maxBatchMessages && (bytes <= maxBatchBytes && (s.storage.MaxBytes == 0 || int64(bytes) <= s.storage.MaxBytes/16))
}

// checkSize refuses a message as a connection would.
func (s *Store) checkSize(m *nats.Msg) error {
	if partition.PayloadBytes(m) > s.maxPayload() {
		return nats.ErrMaxPayload
	}
	return nil
}

// write stores a batch and then some records, all or none and at most once, and returns the sequence of the last.
// It outlasts any outage. It fails with ErrSuperseded if another record was there first, and with errGone if none is left.
func (s *Store) write(ctx context.Context, b *batch, records ...record) (seq uint64, err error) {
	final := records[len(records)-1]
	var refusedSince time.Time
	for wait := 2 * firstWait; ; wait = longer(wait, err) {
		if seq, err = s.send(ctx, b, records, wait); err == nil {
			return seq, nil
		}
		if errors.Is(err, nats.ErrMaxPayload) {
			return 0, fmt.Errorf("the server's max_payload has fallen to %d bytes; start the worker again", s.bus.MaxPayload())
		}
		// Whatever the answer was, this batch or an earlier copy may have been stored.
		data, latest, readErr := s.last(ctx, final.subject, final.over > 0)
		switch code := codeOf(err); {
		case readErr != nil:
			return 0, readErr
		case latest != final.over && bytes.Equal(data, final.data):
			return latest, nil
		case latest < final.over && code == jetstream.JSErrCodeStreamWrongLastSequence && !refusedSince.IsZero() && time.Since(refusedSince) > secondLook,
			latest == 0 && final.over > 0: // an older one may be the word of a deposed leader, unless the guard keeps saying so too
			return 0, errGone
		case latest > final.over, len(records) > 1 && code == jetstream.JSErrCodeStreamWrongLastSequence:
			return 0, ErrSuperseded
		case code == 0 || passing(err):
			refusedSince = time.Time{}
		case refusedSince.IsZero():
			refusedSince = time.Now()
		}
		if err := s.overcome(ctx, err, refusedSince); err != nil {
			return 0, err
		}
	}
}

// overcome returns once a batch that failed is worth another try.
func (s *Store) overcome(ctx context.Context, failure error, refusedSince time.Time) error {
	if codeOf(failure) == codeStoreFailed && strings.Contains(failure.Error(), "maximum bytes") {
		return s.makeRoom(ctx, time.Since(refusedSince))
	}
	if !refusedSince.IsZero() && time.Since(refusedSince) > refusalPatience {
		advice := "check the server's and the account's limits on JetStream, and start the worker again"
		if codeOf(failure) == codeIncomplete {
			advice = "its subjects may have been edited, or a mapping may take a result elsewhere; a new start sets the subjects again"
		}
		return fmt.Errorf("stream %s keeps refusing a commit (%w); nothing is lost: %s", s.name, failure, advice)
	}
	s.waiting.warn("a commit was not stored; sending it again", failure)
	if refusedSince.IsZero() {
		return pause(ctx, retryPause)
	}
	return pause(ctx, retryPause+time.Since(refusedSince)/4) // core subscribers see each try
}

// send makes one try. nats.go copies a message before it returns, so one serves for all.
func (s *Store) send(ctx context.Context, b *batch, records []record, wait time.Duration) (seq uint64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var values [8]string
	id, number := []string{rand.Text()[:batchIDBytes]}, []string{""}
	m, digits, sent := nats.Msg{Header: nats.Header{}}, make([]byte, 0, 4), 0
	begin := func() {
		clear(m.Header)
		if sent++; b.len()+len(records) > 1 { // a batch costs the server a file of its own
			number[0] = borrow(strconv.AppendInt(digits, int64(sent), 10))
			m.Header[headerBatchID], m.Header[headerBatchNumber] = id, number
		}
	}
	start, ends := 0, b.ends
	field := func() (text []byte) {
		text, start, ends = b.text[start:ends[0]], ends[0], ends[1:]
		return text
	}
	for _, headers := range b.messages {
		begin()
		m.Subject = borrow(field())
		for i := range headers {
			name := borrow(field())
			values[i] = borrow(field())
			m.Header[name] = values[i : i+1]
		}
		m.Data = field()
		if err := s.bus.Publish(ctx, &m); err != nil {
			return 0, err
		}
	}
	for i, r := range records {
		begin()
		m.Subject, m.Data = r.subject, r.data
		m.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(r.over, 10))
		if i == len(records)-1 {
			break
		}
		if err := s.bus.Publish(ctx, &m); err != nil {
			return 0, err
		}
	}
	if sent > 1 {
		m.Header.Set(headerBatchCommit, "1")
	}
	return s.acknowledged(ctx, &m)
}

func (s *Store) acknowledged(ctx context.Context, m *nats.Msg) (seq uint64, _ error) {
	answer, err := s.js.Conn().RequestMsgWithContext(ctx, m)
	if err != nil {
		return 0, err
	}
	var ack struct {
		jetstream.PubAck
		Error *jetstream.APIError `json:"error"`
	}
	switch err := json.Unmarshal(answer.Data, &ack); {
	case ack.Error != nil:
		return 0, ack.Error
	case err != nil || ack.Stream != s.name || ack.Sequence == 0:
		return 0, fmt.Errorf("the answer %.80q is not the stream's", answer.Data)
	}
	return ack.Sequence, nil
}
