package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
)

// ledger records which dead letters were sent in again, in a stream of its own with one subject for each.
//
// A letter gets an entry before it is sent and another after. If only the first is there, a command was
// killed between the two, and the stream that it names tells whether the message arrived.
type ledger struct {
	conn     *bus.Conn
	pipeline string
	exists   bool
	entries  map[string]entry // by subject
}

// entry is a stored format.
type entry struct {
	Letter time.Time `json:"letter"` // when the dead letter was stored
	ID     string    `json:"id"`     // the Nats-Msg-Id that it is sent with
	Stream string    `json:"stream"` // which stores it,
	After  uint64    `json:"after"`  // at a later sequence than this
	Done   bool      `json:"done"`

	sequence uint64 // in the ledger; 0 if there is no entry
}

func (b *ledger) stream() string { return "RINGRESENT_" + b.pipeline }
func (b *ledger) prefix() string { return "ring." + b.pipeline + ".resent." }

// subject has the time in it, since a stream that is made anew uses its sequences again.
func (b *ledger) subject(l Letter) string {
	return b.prefix() + strconv.FormatUint(l.Sequence, 10) + "-" + strconv.FormatInt(l.Time.UnixNano(), 10)
}

func readLedger(ctx context.Context, conn *bus.Conn, pipeline string) (*ledger, error) {
	b := &ledger{conn: conn, pipeline: pipeline, entries: map[string]entry{}}
	info, err := describe(ctx, conn, b.stream())
	if b.exists = info != nil; !b.exists {
		return b, err
	}
	return b, walk(ctx, conn, info, b.prefix()+">", 1, func(m streamreader.Message) error {
		e := entry{sequence: m.Seq}
		if err := json.Unmarshal(m.Msg.Data, &e); err != nil {
			return fmt.Errorf("message %d of the stream %s is not a record of a resent letter; remove it: %w", m.Seq, b.stream(), err)
		}
		b.entries[m.Msg.Subject] = e
		return nil
	})
}

// prepare creates the ledger, or rids it of the oldest entries, as far as the pipeline's stream no longer has their letters.
func (b *ledger) prepare(ctx context.Context, letters *jetstream.StreamInfo) error {
	js, err := b.conn.JetStream()
	if err != nil {
		return err
	}
	ctx, cancel := b.conn.Guard(ctx, b.conn.ServesJetStream)
	defer cancel()
	var stream jetstream.Stream
	if !b.exists {
		_, err = js.CreateStream(ctx, jetstream.StreamConfig{
			Name: b.stream(), Description: "Which dead letters of a Ringbus pipeline were sent in again",
			Subjects: []string{b.prefix() + ">"}, MaxMsgsPerSubject: 1, Replicas: letters.Config.Replicas,
		})
	} else if keep := b.firstNeeded(letters.State.FirstTime); keep > 1 {
		if stream, err = js.Stream(ctx, b.stream()); err == nil {
			err = stream.Purge(ctx, jetstream.WithPurgeSequence(keep))
		}
	}
	if err != nil {
		return fmt.Errorf("cannot prepare the stream %s, which records what was sent in again: %w", b.stream(), cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

func (b *ledger) firstNeeded(oldestLetter time.Time) uint64 {
	var needed, last uint64
	for _, e := range b.entries {
		last = max(last, e.sequence)
		if !e.Letter.Before(oldestLetter) && (needed == 0 || e.sequence < needed) {
			needed = e.sequence
		}
	}
	return cmp.Or(needed, last+1)
}

// write replaces a letter's entry, unless another command has since this one saw it.
func (b *ledger) write(ctx context.Context, l Letter, e *entry) error {
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	sequence, err := publish(ctx, b.conn, &nats.Msg{Subject: b.subject(l), Data: data}, jetstream.WithExpectLastSequencePerSubject(e.sequence))
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && (refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || refusal.ErrorCode == wrongSequenceSoon) {
		return errors.New("another command is sending the same letters in")
	}
	e.sequence = sequence
	return err
}

// wrongSequenceSoon says that another write to the subject is on its way.
const wrongSequenceSoon jetstream.ErrorCode = 10164

// publish returns the sequence at which a message was stored.
func publish(ctx context.Context, conn *bus.Conn, m *nats.Msg, opts ...jetstream.PublishOpt) (uint64, error) {
	js, err := conn.JetStream()
	if err != nil {
		return 0, err
	}
	ctx, cancel := conn.Guard(ctx, func(subject string) bool { return subject == m.Subject || conn.ServesJetStream(subject) })
	defer cancel()
	ack, err := js.PublishMsg(ctx, m, opts...)
	if err != nil {
		return 0, fmt.Errorf("cannot store a message on %s: %w", m.Subject, cmp.Or(context.Cause(ctx), err))
	}
	return ack.Sequence, nil
}
