package streamreader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

const (
	heartbeat  = 250 * time.Millisecond
	pullExpiry = 24 * time.Hour // heartbeats show that a pull is alive
	// An idle consumer is compared with the stream's leader once in this many heartbeats.
	compareEvery = 3
)

var errRewritten = fmt.Errorf("%w, and stored others in their place", ErrRewound)

// consumer pulls from one ephemeral consumer on the server, until that can no longer be trusted.
type consumer struct {
	*fetcher
	name, inbox string
	inbound     chan *nats.Msg // holds a whole pull
	sub         *nats.Subscription

	batch, maxBytes int    // the limits of a pull; 0 bytes is no limit
	nextIsLarge     bool   // the next message is larger than a pull
	pulls           int    // numbers their reply subjects
	reply           string // the reply subject of the open pull; empty if there is none
	left, leftBytes int    // what the open pull may still bring

	releaseLarge func(nothingOwed bool) // set while the consumer has reserved room for a large message

	delivered   uint64 // the number of the last delivery
	scanned     uint64 // how far into the stream the consumer has looked
	pending     uint64 // how many matches followed, when it last told
	active      bool   // a message or a status has come
	silentTicks int    // since anything came: counted, since a clock runs on while this process is frozen
	idleTicks   int    // since a message came

	staging // what has come and is not yet in the reader's queue

	deliveredAtTick uint64
	recounted       recount
	recountedAt     time.Time

	leaderEnd           uint64 // the stream's last sequence at the previous checkProgress,
	scannedWhenCompared uint64 // and scanned at that time
}

func (c *consumer) create(ctx context.Context, config jetstream.ConsumerConfig) (err error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	var made jetstream.Consumer
	if c.sub, err = c.conn.Subscribe(ctx, c.inbox+"*", c.inbound); err == nil {
		made, err = c.js.CreateConsumer(ctx, c.Stream, config)
	}
	if err != nil {
		if ctx.Err() != nil {
			c.growTimeout()
		}
		return fmt.Errorf("cannot make a consumer of the stream %s: %w", c.Stream, err)
	}
	c.batch = min(c.batch, pullMessages, cmp.Or(made.CachedInfo().Config.MaxRequestBatch, pullMessages))
	c.pending = made.CachedInfo().NumPending
	c.reader.unfetched.store(c.pending)
	return nil
}

// close deletes the consumer in the background, even if its creation was never confirmed.
func (c *consumer) close(ctx context.Context) {
	if c.sub == nil {
		return
	}
	c.reader.unfetched.forget()
	_ = c.sub.Unsubscribe() // fails only on a closed connection
	// This must follow the unsubscribe. A message is owed only while a pull is open.
	c.endLargePull(c.reply == "")
	c.background.Go(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), jsapi.FirstTimeout)
		defer cancel()
		_ = c.js.DeleteConsumer(ctx, c.Stream, c.name) // or else the server does, after inactiveThreshold
	})
}

// read pulls until the consumer can no longer be trusted, and returns why.
func (c *consumer) read(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	described, recounted := make(chan *jetstream.StreamInfo, 1), make(chan recount)
	for c.ticked = time.Now(); err == nil; {
		if err := c.pull(ctx); err != nil {
			return err
		}
		select {
		case m := <-c.inbound:
			for err = c.receive(m); err == nil && c.reply != "" && len(c.inbound) > 0; {
				err = c.receive(<-c.inbound)
			}
			err = cmp.Or(c.flush(ctx), err)
		case <-c.reader.room:
		case <-ticker.C:
			if err = c.tick(ctx, described); c.reply == "" && c.delivered == c.deliveredAtTick {
				c.startRecount(ctx, recounted)
			}
			c.deliveredAtTick = c.delivered
		case r := <-recounted:
			c.applyRecount(r)
		case info := <-described:
			err = c.checkProgress(info)
		case <-c.conn.Done():
			err = c.conn.Err()
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

// pull opens a pull, if there is none and the reader's queue has room.
func (c *consumer) pull(ctx context.Context) (err error) {
	if c.reply != "" {
		return nil
	}
	if c.endLargePull(true); c.maxBytes == 0 && c.next > c.LatestUntil {
		return errors.New("the latest messages are in, and another kind of consumer can pull more at a time")
	}
	room := c.reader.hasRoom()
	if c.atEnd = c.atEnd && room && c.notStalled(); !room {
		return nil
	}
	if c.left, c.leftBytes = c.batch, c.maxBytes; c.nextIsLarge {
		if c.releaseLarge, err = c.conn.ReserveLargeReply(ctx); err != nil {
			return err
		}
		c.left, c.leftBytes, c.nextIsLarge = 1, 0, false
	}
	c.pulls++
	c.reply, c.silentTicks = c.inbox+strconv.Itoa(c.pulls), 0
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d,"idle_heartbeat":%d}`, c.left, c.leftBytes, pullExpiry, heartbeat)
	subject := c.conn.JetStreamSubject("CONSUMER.MSG.NEXT." + c.Stream + "." + c.name)
	return c.conn.Publish(ctx, &nats.Msg{Subject: subject, Reply: c.reply, Data: request})
}

func (c *consumer) endLargePull(nothingOwed bool) {
	if c.releaseLarge != nil {
		c.releaseLarge(nothingOwed)
		c.releaseLarge = nil
	}
}

func (c *consumer) receive(m *nats.Msg) error {
	if m.Reply == "" {
		return c.status(m)
	}
	stored, delivery, ok := parseReply(m.Reply)
	if c.delivered++; !ok || delivery != c.delivered {
		return fmt.Errorf("delivery %d was due, and %s came", c.delivered, m.Reply)
	}
	c.markAlive()
	c.idleTicks, c.scanned, c.pending = 0, stored.Seq, stored.Pending
	size := m.Size()
	c.left--
	if c.leftBytes -= size; c.left == 0 || c.leftBytes == 0 {
		c.reply = ""
	}
	if stored.Seq == c.last.Seq && !stored.At.Equal(c.last.At) {
		return fmt.Errorf("the stream %s %w, as at sequence %d", c.Stream, errRewritten, stored.Seq)
	}
	if stored.Seq >= c.next {
		stored.Msg, m.Reply, m.Sub = m, "", nil
		c.stage(stored, size)
		c.timeout = minConsumerTimeout
	}
	return nil
}

func (c *consumer) markAlive() {
	c.active, c.silentTicks = true, 0
	c.attempts.Reset()
	if !c.failingSince.IsZero() {
		c.failingSince = time.Time{}
		c.reader.trouble.Store(nil)
	}
}

// status handles a message of the server's own: a heartbeat (100), or the end of a pull (408 and 409).
func (c *consumer) status(m *nats.Msg) error {
	if m.Subject != c.reply {
		return nil // of a pull that is known to be over
	}
	switch code, text := m.Header.Get("Status"), m.Header.Get("Description"); {
	case code == "100":
		c.endLargePull(true) // the large message has been removed
		if sent := m.Header.Get("Nats-Last-Consumer"); sent != strconv.FormatUint(c.delivered, 10) {
			return fmt.Errorf("%s deliveries were sent, and %d came", sent, c.delivered)
		}
		c.timeout = minConsumerTimeout
		c.pending = 0
		c.scanned, _ = strconv.ParseUint(m.Header.Get("Nats-Last-Stream"), 10, 64)
		if c.CheckGap != nil && c.scanned+1 >= c.next {
			c.stage(Message{Seq: c.scanned, At: time.Now()}, 0)
		}
	case code == "408":
		c.reply = ""
	case code == "409" && strings.Contains(text, "Exceeds MaxBytes"):
		c.nextIsLarge, c.reply = c.left == c.batch, ""
	default:
		return fmt.Errorf("the server ended a pull with %s %s", code, text)
	}
	c.markAlive()
	return nil
}

func (c *consumer) tick(ctx context.Context, described chan<- *jetstream.StreamInfo) error {
	if c.noteTick(); c.reply == "" {
		return nil // the caller has paused, and nothing is due
	}
	if c.silentTicks++; time.Duration(c.silentTicks-1)*heartbeat >= c.timeout {
		c.growTimeout()
		return errors.New("its heartbeats stopped")
	}
	if c.idleTicks++; c.idleTicks%compareEvery == 0 {
		c.background.Go(func() { // a message must not wait for the answer
			ctx, cancel := context.WithTimeout(ctx, jsapi.FirstTimeout)
			defer cancel()
			if info, err := c.describe(ctx); err == nil {
				select {
				case described <- info:
				default:
				}
			}
		})
	}
	return nil
}

// checkProgress fails if the consumer stands still while its stream moves on, as on a replica that is cut off from its leader.
func (c *consumer) checkProgress(info *jetstream.StreamInfo) error {
	// On a slow link several answers arrive together behind a message, and then they show no stall.
	idle := c.idleTicks >= compareEvery
	if !info.Created.Equal(c.Created) || idle && c.scanned < c.leaderEnd && c.scanned == c.scannedWhenCompared {
		return fmt.Errorf("it stays at sequence %d, while the stream is at %d", c.scanned, info.State.LastSeq)
	}
	if info.State.LastSeq < c.next {
		c.reader.caughtUp.Store(info)
	}
	c.leaderEnd, c.scannedWhenCompared = info.State.LastSeq, c.scanned
	return nil
}

// parseReply reads, without allocating, either form of a delivery's reply subject:
//
//	$JS.ACK.stream.consumer.count.sequence.delivery.time.pending
//	$JS.ACK.domain.account.stream.consumer.count.sequence.delivery.time.pending[.more]
func parseReply(reply string) (m Message, delivery uint64, ok bool) {
	skip := 5
	if strings.Count(reply, ".") > 8 {
		skip = 7
	}
	for range skip {
		_, reply, _ = strings.Cut(reply, ".")
	}
	var numbers [4]uint64
	for i := range numbers {
		token, rest, _ := strings.Cut(reply, ".")
		n, err := strconv.ParseUint(token, 10, 64)
		if err != nil {
			return m, 0, false
		}
		numbers[i], reply = n, rest
	}
	return Message{Seq: numbers[0], At: time.Unix(0, int64(numbers[2])), Pending: numbers[3]}, numbers[1], true
}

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
	c.reader.unfetched.store(c.pending)
	clear(c.messages)
	c.messages, c.live, c.bytes = c.messages[:0], c.live[:0], 0
	if err != nil && describeErr == nil {
		return &gapError{err}
	}
	return err
}
