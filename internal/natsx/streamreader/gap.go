package streamreader

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	describeEvery = 10 * time.Millisecond // at most, for a Judge
	stalledAfter  = 4 * heartbeat         // without a tick, this process was not running
)

// Gap is a range of sequences of which none was delivered: they did not match, or were no longer stored.
type Gap struct {
	First, Last uint64
	After       time.Time // of the message or mark before it; zero if there was none

	// Watched says that the consumer was waiting at the stream's end, so it saw these as they were stored.
	Watched bool
	// Passed is [Tail.Passed] before the gap.
	Passed *jetstream.StreamInfo
}

// Judge is asked about each gap, as soon as it is found and before what follows can be taken. An error ends the Tail.
// describe gives the stream as it is at some time after the gap was crossed. It may cost a request,
// and if that fails, the Judge returns its error and is asked again later.
type Judge func(gap Gap, describe func() (*jetstream.StreamInfo, error)) error

// rulingError is a Judge's own error.
type rulingError struct{ error }

func (e *rulingError) Unwrap() error { return e.error }

// held is what a consumer has received since its last release.
type held struct {
	messages []Message
	watched  []bool // beside messages, for the gap before each
	bytes    int

	watching        bool
	ticked, stalled time.Time // the last tick, and the last that came late
	described       time.Time
}

func (h *held) hold(m Message, bytes int) {
	h.messages, h.watched = append(h.messages, m), append(h.watched, h.watching)
	h.bytes += bytes
	h.watching = m.Pending == 0
}

func (h *held) noteTick() {
	now := time.Now()
	if now.Sub(h.ticked) > stalledAfter {
		h.stalled = now
	}
	h.ticked = now
}

// punctual reports that this process has been running, so the last pull has only just ended.
func (h *held) punctual() bool {
	return time.Since(h.ticked) <= stalledAfter && time.Since(h.stalled) > stalledAfter
}

// release puts what is held in the tail, as far as the gaps in it are found harmless.
func (c *consumer) release(ctx context.Context) (err error) {
	var info *jetstream.StreamInfo
	var unknown error
	describe := func() (*jetstream.StreamInfo, error) {
		if info == nil {
			pause(ctx, time.Until(c.described.Add(describeEvery)))
			c.described = time.Now()
			info, unknown = c.check(ctx)
		}
		return info, unknown
	}
	good := 0
	for i, m := range c.messages {
		gap := Gap{First: c.next, Last: m.Seq, After: c.reached, Watched: c.watched[i], Passed: c.tail.Passed()}
		if m.Msg != nil {
			gap.Last--
		}
		if c.Judge != nil && gap.First <= gap.Last {
			if err = c.Judge(gap, describe); err != nil {
				break
			}
		}
		if m.Msg != nil {
			c.last = Message{Seq: m.Seq, At: m.At}
		}
		c.next, c.reached = max(c.next, m.Seq+1), m.At
		good++
	}
	c.tail.put(c.messages[:good], c.bytes)
	clear(c.messages)
	c.messages, c.watched, c.bytes = c.messages[:0], c.watched[:0], 0
	if err != nil && unknown == nil {
		return &rulingError{err}
	}
	return err
}
