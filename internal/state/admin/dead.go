package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/plan"
)

// followQueue is how many dead letters may wait for a reader that follows them live.
const followQueue = 1 << 16

// Letter is a dead letter.
type Letter struct {
	Sequence uint64    `json:"sequence,omitempty"` // in the pipeline's stream; 0 if it was heard live
	Time     time.Time `json:"time"`
	Code     string    `json:"code"`
	Cause    string    `json:"cause"`
	Subject  string    `json:"subject"`
	Payload  string    `json:"payload"`
	Binary   []byte    `json:"payload_base64,omitempty"` // in place of a payload that is not UTF-8
	Resent   bool      `json:"resent"`

	msg *nats.Msg
}

func letterOf(m streamreader.Message) Letter {
	l := Letter{Sequence: m.Seq, Time: m.At.UTC(), Subject: m.Msg.Header.Get("Ring-Subject"), msg: m.Msg}
	l.Code, l.Cause, _ = strings.Cut(m.Msg.Header.Get("Ring-Error"), ": ")
	if utf8.Valid(m.Msg.Data) {
		l.Payload = string(m.Msg.Data)
	} else {
		l.Binary = m.Msg.Data
	}
	return l
}

// Selection picks dead letters. The zero value picks all.
type Selection struct {
	Codes     []string
	Sequences []uint64
}

func (s Selection) has(l Letter) bool {
	return (len(s.Codes) == 0 || slices.Contains(s.Codes, l.Code)) && (len(s.Sequences) == 0 || slices.Contains(s.Sequences, l.Sequence))
}

func deadSubject(pipeline string) string { return "ring." + pipeline + ".dead" }

// ErrNotStored says that a pipeline has no stream.
var ErrNotStored = errors.New("nothing is stored")

// describe returns nil if there is no such stream.
func describe(ctx context.Context, conn *bus.Conn, stream string) (*jetstream.StreamInfo, error) {
	js, err := conn.JetStream()
	if err != nil {
		return nil, err
	}
	ctx, cancel := conn.Guard(ctx, conn.ServesJetStream)
	defer cancel()
	switch s, err := js.Stream(ctx, stream); {
	case errors.Is(err, jetstream.ErrStreamNotFound), errors.Is(err, nats.ErrNoResponders),
		errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("cannot look up the stream %s: %w", stream, cmp.Or(context.Cause(ctx), err))
	default:
		return s.CachedInfo(), nil
	}
}

func pipelineStream(ctx context.Context, conn *bus.Conn, pipeline string) (*jetstream.StreamInfo, error) {
	info, err := describe(ctx, conn, plan.StreamName(pipeline))
	if info == nil && err == nil {
		err = notStored(pipeline)
	}
	return info, err
}

func notStored(pipeline string) error {
	return fmt.Errorf("%w for pipeline %s on this server, so it is not durable or has never run here", ErrNotStored, pipeline)
}

// walk visits a subject's messages, from a sequence to the end that the stream had when it was described.
func walk(ctx context.Context, conn *bus.Conn, stream *jetstream.StreamInfo, subject string, from uint64, visit func(streamreader.Message) error) error {
	end := stream.State.LastSeq
	if stream.State.Msgs == 0 || from > end {
		return nil
	}
	t, err := streamreader.Follow(ctx, conn, streamreader.Options{
		Stream: stream.Config.Name, Filters: []string{subject}, From: from, Created: stream.Created,
		Judge: func(streamreader.Gap, func() (*jetstream.StreamInfo, error)) error { return nil }, // for the marks
	})
	if err != nil {
		return err
	}
	defer t.Close()
	for {
		failure := t.Err()
		for _, m := range t.Take() {
			if m.Msg != nil && m.Seq <= end {
				err = visit(m)
			}
			if err != nil || m.Seq >= end {
				return err
			}
		}
		if failure != nil {
			return failure
		}
		select {
		case <-t.Ready():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// ListDead visits the dead letters that are stored, oldest first.
func ListDead(ctx context.Context, conn *bus.Conn, pipeline string, pick Selection, visit func(Letter)) error {
	stream, err := pipelineStream(ctx, conn, pipeline)
	if err != nil {
		return err
	}
	book, err := readLedger(ctx, conn, pipeline)
	if err != nil {
		return err
	}
	return walk(ctx, conn, stream, deadSubject(pipeline), 1, func(m streamreader.Message) error {
		if l := letterOf(m); pick.has(l) {
			l.Resent = book.entries[book.subject(l)].Done
			visit(l)
		}
		return nil
	})
}

// FollowDead calls listening, and then visits dead letters as they are published, durable or not, until ctx
// ends or visit returns false. It returns how many it missed because they came faster than they were visited.
func FollowDead(ctx context.Context, conn *bus.Conn, pipeline string, pick Selection, listening func(), visit func(Letter) bool) (missed int, _ error) {
	heard := make(chan *nats.Msg, followQueue)
	sub, err := conn.Subscribe(ctx, deadSubject(pipeline), heard)
	if err != nil {
		return 0, err
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only on a closed connection
	listening()
	for more := true; more; {
		select {
		case m := <-heard:
			l := letterOf(streamreader.Message{Msg: m, At: time.Now()})
			more = !pick.has(l) || visit(l)
		case <-conn.Done():
			return 0, conn.Err()
		case <-ctx.Done():
			more = false
		}
	}
	return sub.Dropped()
}
