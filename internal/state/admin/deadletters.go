package admin

import (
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
	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
)

// followQueue is how many dead letters may wait for a reader that follows them live.
const followQueue = 1 << 16

// DeadLetter is a dead letter, as `worker ctl dead` shows it.
type DeadLetter struct {
	Sequence uint64    `json:"sequence,omitempty"` // in the pipeline's stream; 0 if it was received live
	Time     time.Time `json:"time"`
	Code     string    `json:"code"`
	Cause    string    `json:"cause"`
	Subject  string    `json:"subject"`
	Payload  string    `json:"payload"`
	Binary   []byte    `json:"payload_base64,omitempty"` // in place of a payload that is not UTF-8
	Encoding string    `json:"encoding,omitempty"`       // the Content-Encoding of a payload that was never unpacked
	Resent   bool      `json:"resent"`

	HandledBy []string `json:"handled_by,omitempty"` // the kernels that may have handled it already, as far as the letter says

	msg *nats.Msg
}

func letterOf(m streamreader.Message) DeadLetter {
	l := DeadLetter{Sequence: m.Seq, Time: m.At.UTC(), Subject: m.Msg.Header.Get("Ring-Subject"), msg: m.Msg}
	l.Code, l.Cause, _ = strings.Cut(m.Msg.Header.Get("Ring-Error"), ": ")
	l.HandledBy, _ = deadletter.ReadHandledBy(m.Msg.Header)
	l.Encoding = header.ReadEncoding(m.Msg.Header)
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

func (s Selection) matches(l DeadLetter) bool {
	return (len(s.Codes) == 0 || slices.Contains(s.Codes, l.Code)) && (len(s.Sequences) == 0 || slices.Contains(s.Sequences, l.Sequence))
}

// ErrNotStored says that a pipeline has no stream.
var ErrNotStored = errors.New("nothing is stored")

// findStream describes a stream, or returns nil if the server has none of that name.
func findStream(ctx context.Context, conn *bus.Conn, name string) (info *jetstream.StreamInfo, _ error) {
	err := jsapi.Guarded(ctx, conn, conn.ServesJetStream, func(ctx context.Context, js jetstream.JetStream) error {
		found, err := js.Stream(ctx, name)
		if err == nil {
			info = found.CachedInfo()
		}
		return err
	})
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) && !jsapi.NotEnabled(err) {
		return nil, fmt.Errorf("cannot look up the stream %s: %w", name, err)
	}
	return info, nil
}

func notStored(pipeline string) error {
	return fmt.Errorf("%w for pipeline %s on this server, so it is not durable or has never run here", ErrNotStored, pipeline)
}

// scan visits a subject's messages, from a sequence to the end that the stream had when it was described.
func scan(ctx context.Context, conn *bus.Conn, stream *jetstream.StreamInfo, subject string, from uint64, visit func(streamreader.Message) error) error {
	end := stream.State.LastSeq
	if stream.State.Msgs == 0 || from > end {
		return nil
	}
	reader, err := streamreader.Follow(ctx, conn, streamreader.Options{
		Stream: stream.Config.Name, Filters: []string{subject}, From: from, Created: stream.Created,
		// Pass over gaps. Having a check also makes the reader report progress past other subjects.
		CheckGap: func(streamreader.Gap, func() (*jetstream.StreamInfo, error)) error { return nil },
	})
	if err != nil {
		return err
	}
	defer reader.Close()
	for {
		failure := reader.Err()
		for _, m := range reader.Take() {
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
		case <-reader.Ready():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// ListDeadLetters visits the dead letters that are stored, oldest first.
func ListDeadLetters(ctx context.Context, conn *bus.Conn, pipeline string, pick Selection, visit func(DeadLetter)) error {
	log, err := readResendLog(ctx, conn, pipeline)
	if err != nil {
		return err
	}
	return log.scanLetters(ctx, pick, func(l DeadLetter) error {
		l.Resent = log.entries[log.subject(l)].Done
		visit(l)
		return nil
	})
}

// FollowDeadLetters calls listening once it has subscribed, and then visits dead letters as they are published, durable or not, until ctx
// ends or visit returns false. It returns how many it missed because they came faster than they were visited.
func FollowDeadLetters(ctx context.Context, conn *bus.Conn, pipeline string, pick Selection, listening func(), visit func(DeadLetter) bool) (missed int, _ error) {
	received := make(chan *nats.Msg, followQueue)
	sub, err := conn.Subscribe(ctx, names.DeadLetters(pipeline), received)
	if err != nil {
		return 0, err
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only on a closed connection
	listening()
	for more := true; more; {
		select {
		case m := <-received:
			l := letterOf(streamreader.Message{Msg: m, At: time.Now()})
			more = !pick.matches(l) || visit(l)
		case <-conn.Done():
			return 0, conn.Err()
		case <-ctx.Done():
			more = false
		}
	}
	return sub.Dropped()
}
