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
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/provision"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
)

// resendLog records which dead letters were sent in again, in a stream of its own with one subject for each.
//
// A letter gets an entry before it is sent and another after. If only the first is there, a command was
// killed between the two, and the stream that the entry names tells whether the message arrived.
type resendLog struct {
	conn           *bus.Conn
	pipeline       string
	letters        *jetstream.StreamInfo // the pipeline's stream, which holds its dead letters
	stream, prefix string
	found          *jetstream.StreamInfo  // the log's stream; nil if there is none
	entries        map[string]resendEntry // by subject
}

// resendEntry records one attempt to resend a letter. It is a stored format.
type resendEntry struct {
	Letter time.Time `json:"letter"` // when the dead letter was stored
	ID     string    `json:"id"`     // the Nats-Msg-Id that it is sent with
	Stream string    `json:"stream"` // the stream that stores it
	After  uint64    `json:"after"`  // it is stored at a later sequence than this
	Done   bool      `json:"done"`   // that stream has acknowledged it

	sequence uint64 // in the resend log; 0 if there is no entry
}

// subject returns the subject of a letter's entry. It has the time in it, since a stream that is made anew uses its sequences again.
func (rl *resendLog) subject(l DeadLetter) string {
	return rl.prefix + strconv.FormatUint(l.Sequence, 10) + "-" + strconv.FormatInt(l.Time.UnixNano(), 10)
}

func readResendLog(ctx context.Context, conn *bus.Conn, pipeline string) (*resendLog, error) {
	letters, err := findStream(ctx, conn, names.Stream(pipeline))
	if letters == nil || len(letters.Config.Subjects) == 1 { // with only its log left, the pipeline has stopped being durable
		return nil, cmp.Or(err, notStored(pipeline))
	}
	rl := &resendLog{
		conn: conn, pipeline: pipeline, letters: letters,
		stream: names.ResentStream(pipeline), prefix: names.ResentPrefix(pipeline), entries: map[string]resendEntry{},
	}
	info, err := findStream(ctx, conn, rl.stream)
	if rl.found = info; info == nil {
		return rl, err
	}
	return rl, scan(ctx, conn, info, rl.prefix+">", 1, func(m streamreader.Message) error {
		e := resendEntry{sequence: m.Seq}
		if err := json.Unmarshal(m.Msg.Data, &e); err != nil {
			return fmt.Errorf("message %d of the stream %s is not a record of a resent letter; remove it: %w", m.Seq, rl.stream, err)
		}
		rl.entries[m.Msg.Subject] = e
		return nil
	})
}

// scanLetters visits the stored dead letters that are picked, oldest first.
func (rl *resendLog) scanLetters(ctx context.Context, pick Selection, visit func(DeadLetter) error) error {
	return scan(ctx, rl.conn, rl.letters, names.DeadLetters(rl.pipeline), 1, func(m streamreader.Message) error {
		if l := letterOf(m); pick.matches(l) {
			return visit(l)
		}
		return nil
	})
}

// prepare creates the log's stream, or purges the oldest entries, as far as the pipeline's stream no longer has their letters.
func (rl *resendLog) prepare(ctx context.Context) error {
	err := jsapi.Guarded(ctx, rl.conn, rl.conn.ServesJetStream, func(ctx context.Context, js jetstream.JetStream) error {
		if rl.found == nil {
			return rl.create(ctx, js)
		}
		config := rl.found.Config
		config.MaxMsgsPerSubject = provision.NoLimit // only the latest entry for a letter counts
		if err := provision.Check(config); err != nil {
			return err
		}
		keep := rl.firstNeeded()
		if keep <= 1 {
			return nil
		}
		stream, err := js.Stream(ctx, rl.stream)
		if err != nil {
			return err
		}
		return stream.Purge(ctx, jetstream.WithPurgeSequence(keep))
	})
	if err != nil {
		return fmt.Errorf("cannot prepare the stream %s, which records what was sent in again: %w", rl.stream, err)
	}
	return nil
}

// create gives the log's stream the replicas of the pipeline's. It needs no limit, since it holds at most one entry for each stored letter.
func (rl *resendLog) create(ctx context.Context, js jetstream.JetStream) error {
	replicas := rl.letters.Config.Replicas
	if provision.UnderReplicated(rl.letters.Config) {
		replicas = 0
	}
	return provision.Create(ctx, provision.Request{
		Replicas: replicas,
		Limits: func(_ context.Context, _ int, required bool) (first, least int64, _ error) {
			if !required {
				return provision.NoLimit, provision.NoLimit, nil
			}
			first, least = provision.BucketLimits(rl.letters.Config.MaxBytes / 8)
			return first, least, nil
		},
		Create: func(ctx context.Context, with provision.Settings) error {
			_, err := js.CreateStream(ctx, jetstream.StreamConfig{
				Name: rl.stream, Description: "Which dead letters of a Ringbus pipeline were sent in again", Subjects: []string{rl.prefix + ">"},
				MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, Replicas: with.Replicas, MaxBytes: with.MaxBytes, Metadata: with.Growable(),
			})
			return err
		},
	})
}

// firstNeeded returns the sequence of the first entry whose letter may still be stored.
func (rl *resendLog) firstNeeded() uint64 {
	var needed, last uint64
	for _, e := range rl.entries {
		last = max(last, e.sequence)
		if !e.Letter.Before(rl.letters.State.FirstTime) && (needed == 0 || e.sequence < needed) {
			needed = e.sequence
		}
	}
	return cmp.Or(needed, last+1)
}

// write replaces a letter's entry, unless another command has replaced it since this one read it.
func (rl *resendLog) write(ctx context.Context, l DeadLetter, e *resendEntry) error {
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	var sequence uint64
	err = jsapi.Guarded(ctx, rl.conn, rl.conn.ServesJetStream, func(ctx context.Context, js jetstream.JetStream) (err error) {
		sequence, err = provision.Growing(ctx, js, rl.stream, len(data), func() (uint64, error) {
			return publish(ctx, rl.conn, &nats.Msg{Subject: rl.subject(l), Data: data}, jetstream.WithExpectLastSequencePerSubject(e.sequence))
		})
		return err
	})
	if jsapi.Conflict(err) {
		return errors.New("another command is sending the same letters in")
	}
	e.sequence = sequence
	return err
}

// publish returns the sequence at which a message was stored.
func publish(ctx context.Context, conn *bus.Conn, m *nats.Msg, opts ...jetstream.PublishOpt) (uint64, error) {
	var ack *jetstream.PubAck
	needs := func(subject string) bool { return subject == m.Subject || conn.ServesJetStream(subject) }
	if err := jsapi.Guarded(ctx, conn, needs, func(ctx context.Context, js jetstream.JetStream) (err error) {
		ack, err = js.PublishMsg(ctx, m, opts...)
		return jsapi.PublishError(err)
	}); err != nil {
		return 0, fmt.Errorf("cannot store a message on %s: %w", m.Subject, err)
	}
	return ack.Sequence, nil
}
