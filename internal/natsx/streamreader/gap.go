package streamreader

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

const (
	describeEvery = 10 * time.Millisecond // the least time between two requests that a GapCheck causes
	stalledAfter  = 4 * heartbeat         // a longer time between two ticks means that this process was not running
)

// Gap is a range of sequences of which none was delivered: they did not match, or were no longer stored.
type Gap struct {
	First, Last uint64
	After       time.Time // the time of the message or progress marker before it; zero if there was none

	// Live says that the consumer was waiting at the stream's end, so it saw these sequences as they were stored.
	Live bool
	// CaughtUp is what [Reader.CaughtUp] returned before the gap.
	CaughtUp *jetstream.StreamInfo
}

// GapCheck is called for each gap, as soon as it is found and before what follows can be taken. An error ends the Reader.
// describe gives the stream as it is at some time after the gap was crossed. It may cost a request,
// and if that fails, the check returns its error and is called again later.
type GapCheck func(gap Gap, describe func() (*jetstream.StreamInfo, error)) error

// gapError is a GapCheck's verdict, which is final, unlike the failure of its request.
type gapError struct{ error }

func (e *gapError) Unwrap() error { return e.error }

// staging holds the messages that a consumer has received since its last flush, until the gaps between them are checked.
type staging struct {
	messages []Message
	live     []bool // for each message, Gap.Live of the gap before it
	bytes    int

	atEnd           bool      // the consumer has been waiting at the stream's end without a break
	ticked, stalled time.Time // the last tick, and the last that came late
	described       time.Time // when a GapCheck last caused a request
}

func (s *staging) stage(m Message, bytes int) {
	s.messages, s.live = append(s.messages, m), append(s.live, s.atEnd)
	s.bytes += bytes
	s.atEnd = m.Pending == 0
}

func (s *staging) noteTick() {
	now := time.Now()
	if now.Sub(s.ticked) > stalledAfter {
		s.stalled = now
	}
	s.ticked = now
}

// notStalled reports that this process has been running, so the last pull has only just ended.
func (s *staging) notStalled() bool {
	return time.Since(s.ticked) <= stalledAfter && time.Since(s.stalled) > stalledAfter
}

// flush moves the staged messages to the reader's queue, up to the first gap that fails its check.
func (c *consumer) flush(ctx context.Context) (err error) {
	var info *jetstream.StreamInfo
	var describeErr error
	describe := func() (*jetstream.StreamInfo, error) {
		if info == nil {
			_ = jsapi.Sleep(ctx, time.Until(c.described.Add(describeEvery))) // if ctx has ended, check says so
			c.described = time.Now()
			info, describeErr = c.check(ctx)
		}
		return info, describeErr
	}
	accepted := 0
	for i, m := range c.messages {
		gap := Gap{First: c.next, Last: m.Seq, After: c.lastAt, Live: c.live[i], CaughtUp: c.reader.CaughtUp()}
		if m.Msg != nil {
			gap.Last--
		}
		if c.CheckGap != nil && gap.First <= gap.Last {
			if err = c.CheckGap(gap, describe); err != nil {
				break
			}
		}
		if m.Msg != nil {
			c.last = Message{Seq: m.Seq, At: m.At}
		}
		c.next, c.lastAt = max(c.next, m.Seq+1), m.At
		accepted++
	}
	c.reader.put(c.messages[:accepted], c.bytes)
	clear(c.messages)
	c.messages, c.live, c.bytes = c.messages[:0], c.live[:0], 0
	if err != nil && describeErr == nil {
		return &gapError{err}
	}
	return err
}
