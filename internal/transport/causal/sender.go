package causal

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/worker/lifecycle"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Why Add refuses a record.
var (
	ErrTooLarge     = errors.New("the record does not fit the server's max_payload")
	ErrHopLimit     = errors.New("the record has reached the hop limit of feedback")
	ErrFeedbackFull = errors.New("the feedback queue is full")
)

// outbound is the sending end of a channel.
type outbound struct {
	peer
	count, bytes uint64 // sent so far, to any incarnation
	confirmed    uint64 // ≤ count; what the receiver has accounted for, or has been reported as unconfirmed
	limit        uint64 // a frame may start while bytes < limit
	synced       bool   // the receiver knows this incarnation, and its clock has been followed
	stopping     bool   // the receiver takes nothing above ceiling
	ceiling      hlc.Stamp
	answerDue    bool // the last heartbeat's promise was held down by the backlog, so another is due as that shrinks
	absentTicks  int  // for which the receiver has been absent

	watermark ring.Time    // the last one sent; no frame in the backlog has an earlier record
	wanted    atomic.Int64 // the watermark that the receiver waits for, or zero; Wanted reads it without the lock
	paused    bool         // by the receiver

	backlog      fifo[sealedFrame] // flushed but not sent; stamps never go down
	backlogBytes atomic.Int64      // in credit; Add reads it without the lock

	frameBytes int // the size at which a frame is cut

	// Only Add and Flush use these. open holds the unflushed frames end to end, each with room for a head.
	open   []byte
	frames []openFrame
}

// openFrame locates one frame in outbound.open.
type openFrame struct {
	start, records int
	earliest       ring.Time // of its records' times
}

// sealedFrame is a frame that has its stamp.
type sealedFrame struct {
	payload   []byte // with room for a head
	records   int
	stamp     hlc.Stamp
	watermark ring.Time
}

func (s sealedFrame) cost() int { return len(s.payload) + frameOverhead }

// Writable is signalled when Room or Delivered may have become true.
func (e *Endpoint) Writable() <-chan struct{} { return e.writable }

// Room reports whether the egress may go on to another flush. At first it waits for the receivers to
// answer, or be silent for MaxWait: a stamp from before that could be lower than what they have released.
func (e *Endpoint) Room() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.outs {
		if !c.feedback && (c.backlogBytes.Load() >= int64(c.window) || !e.started && !c.synced && !c.absent()) {
			return false
		}
	}
	e.started = true
	return true
}

// Add copies a record for one partition of Config.To[edge]. cause is the stamp that its kernel gave it.
// It takes no lock. If it fails, the record should become a dead letter.
func (e *Endpoint) Add(edge, partition int, cause hlc.Stamp, r *Record) error {
	c, size, hops := e.edges[edge][partition], r.encodedBytes(), r.Hops
	if e.headBytes+size > e.config.MaxPayload {
		return fmt.Errorf("%w: it needs %d bytes, of %d", ErrTooLarge, e.headBytes+size, e.config.MaxPayload)
	}
	if c.feedback {
		if most := e.config.To[edge].Links[r.Link].MaxHops; hops >= most {
			return fmt.Errorf("%w, which is %d", ErrHopLimit, most)
		}
		if len(c.open)+int(c.backlogBytes.Load()) >= c.window {
			return ErrFeedbackFull
		}
		hops++
	}
	if len(c.frames) == 0 {
		e.dirty = append(e.dirty, c)
	}
	at := len(c.open)
	if len(c.frames) == 0 || at-c.frames[len(c.frames)-1].start+size > c.frameBytes {
		c.frames = append(c.frames, openFrame{start: at, earliest: r.Now})
		at += e.headBytes
	}
	c.open = slices.Grow(c.open, at+size-len(c.open))[:at+size]
	r.put(c.open[at:], hops)
	open := &c.frames[len(c.frames)-1]
	open.records, open.earliest = open.records+1, min(open.earliest, r.Now)
	e.cause = max(e.cause, cause)
	return nil
}

// Flush gives all that was added one fresh stamp, and sends what has credit. It does not wait for more credit.
func (e *Endpoint) Flush() {
	if len(e.dirty) == 0 && e.advanced == e.watermark {
		return
	}
	e.mu.Lock() // held throughout, so that no heartbeat falls inside the flush
	defer e.mu.Unlock()
	stamp := e.config.Clock.Follow(e.cause)
	for _, c := range e.dirty {
		e.seal(c, stamp)
	}
	if e.dirty = e.dirty[:0]; e.advanced > e.watermark {
		e.watermark = e.advanced
		for _, c := range e.outs {
			e.meetWant(c)
		}
	}
}

// seal stamps a channel's open frames, sends those that have credit, and keeps the rest in the backlog.
func (e *Endpoint) seal(c *outbound, stamp hlc.Stamp) {
	for i := len(c.frames) - 2; i >= 0; i-- { // from here on, it covers the later frames too
		c.frames[i].earliest = min(c.frames[i].earliest, c.frames[i+1].earliest)
	}
	for i, at := range c.frames {
		end, watermark := len(c.open), e.advanced
		if i+1 < len(c.frames) {
			end, watermark = c.frames[i+1].start, max(e.watermark, min(watermark, c.frames[i+1].earliest))
		}
		s := sealedFrame{payload: c.open[at.start:end], records: at.records, stamp: stamp, watermark: watermark}
		if c.backlog.len() == 0 && c.maySend(stamp) {
			e.sendFrame(c, s)
			continue
		}
		s.payload = bytes.Clone(s.payload)
		c.backlog.push(s)
		c.backlogBytes.Add(int64(s.cost()))
	}
	c.open, c.frames = c.open[:0], c.frames[:0]
}

func (c *outbound) maySend(stamp hlc.Stamp) bool {
	return c.bytes < c.limit && !c.absent() && (!c.stopping || stamp <= c.ceiling)
}

func (e *Endpoint) sendFrame(c *outbound, s sealedFrame) {
	c.count += uint64(s.records)
	c.bytes += uint64(s.cost())
	c.watermark = s.watermark
	m := e.head(c, s.stamp, 0)
	m.records = s.records
	e.send(&c.peer, &m, s.payload)
}

func (e *Endpoint) heartbeat(c *outbound, flags byte) {
	promise := e.config.Clock.Now()
	if c.backlog.len() > 0 {
		promise = c.backlog.first().stamp
	} else {
		c.watermark = e.watermark
	}
	m := e.head(c, promise, flags)
	e.send(&c.peer, &m, e.scratch)
}

// head returns that of the next frame or heartbeat, and forgets a want that it meets.
func (e *Endpoint) head(c *outbound, stamp hlc.Stamp, flags byte) message {
	if c.stopping {
		flags |= flagStop
	}
	if e.draining {
		flags |= flagDraining
	}
	if wanted := ring.Time(c.wanted.Load()); wanted != 0 && wanted <= c.watermark {
		c.wanted.Store(0)
	}
	return message{flags: flags, stamp: stamp, count: c.count, bytes: c.bytes, watermark: c.watermark}
}

func (e *Endpoint) receiveGrant(c *outbound, m *message) {
	if c.isZombie(m) {
		e.reportZombie(&c.peer, m)
		return
	}
	replaced := m.from != c.incarnation
	if replaced {
		e.reportUnconfirmed(c)
		c.limit, c.synced, c.stopping, c.ceiling, c.paused = 0, false, false, 0, false
	}
	e.observe(&c.peer, m)
	if !c.absent() {
		c.absentTicks = 0
	}
	defer lifecycle.Signal(e.writable)
	if m.to != e.config.Incarnation {
		if replaced || m.has(flagAsk) {
			e.heartbeat(c, flagAsk)
		}
		return
	}
	c.synced, c.limit, c.confirmed = true, max(c.limit, m.bytes), max(c.confirmed, min(m.count, c.count))
	if m.has(flagStop) {
		c.stopping, c.ceiling = true, max(c.ceiling, m.ceiling)
	}
	e.noteWant(c, m)
	switch sent := e.sendBacklog(c); {
	case replaced || sent && e.finishing:
		e.answer(c, flagAsk)
	case m.has(flagAsk) || sent && c.answerDue:
		e.answer(c, 0)
	}
	e.meetWant(c)
}

func (e *Endpoint) answer(c *outbound, flags byte) {
	e.heartbeat(c, flags)
	c.answerDue = c.backlog.len() > 0
}

func (e *Endpoint) sendBacklog(c *outbound) (sent bool) {
	for c.backlog.len() > 0 && c.maySend(c.backlog.first().stamp) {
		s := c.backlog.pop()
		c.backlogBytes.Add(-int64(s.cost()))
		e.sendFrame(c, s)
		sent = true
	}
	return sent
}

// reportUnconfirmed reports the records that were sent and never confirmed, and stops waiting for them.
func (e *Endpoint) reportUnconfirmed(c *outbound) {
	if c.confirmed < c.count {
		e.config.Report(Event{Kind: Unconfirmed, Peer: c.Address, Records: c.count - c.confirmed})
		c.confirmed = c.count
	}
}

func (e *Endpoint) tickOutbound(c *outbound) {
	if c.tick() || !c.gone && (c.backlog.len() > 0 || c.confirmed < c.count) {
		e.heartbeat(c, flagAsk)
	}
	if c.absent() {
		c.absentTicks++
		lifecycle.Signal(e.writable)
	}
	if !c.gone || c.backlog.len() > 0 {
		e.reportSilence(&c.peer, SilentReceiver)
	}
}

// IgnoreCredit sends what waits only for credit, and from now on all that is flushed, to the receivers that are there.
// It is for a sender that is out of time, and will flush only what its executor still holds.
func (e *Endpoint) IgnoreCredit() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.outs {
		if c.synced {
			c.limit = math.MaxUint64
			if e.sendBacklog(c) {
				e.answer(c, flagAsk)
			}
		}
	}
}

// Reclaim takes back the frames that wait for receivers which have been absent for timeout,
// so that a sender which must stop has Room again, and is Delivered in the end. Feedback holds up neither.
func (e *Endpoint) Reclaim(timeout time.Duration) (unsent []Frame) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.outs {
		if !c.feedback && time.Duration(c.absentTicks-1)*e.Period() >= timeout { // the first tick may have come at once
			unsent = e.takeBacklog(c, unsent)
		}
	}
	return unsent
}

// ResetAbsence says that the receivers could not be heard until now, so Reclaim's timeout starts again.
func (e *Endpoint) ResetAbsence() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.outs {
		c.absentTicks = 0
	}
}

func (e *Endpoint) takeBacklog(c *outbound, frames []Frame) []Frame {
	for c.backlog.len() > 0 {
		s := c.backlog.pop()
		frames = append(frames, Frame{Peer: c.Address, Records: s.records, Stamp: s.stamp, body: s.payload[e.headBytes:]})
	}
	c.backlogBytes.Store(0)
	return frames
}

// Delivered reports whether the receivers have confirmed all that was flushed. Call it only after the last flush.
// Records for a receiver that is absent keep it false until one comes or they are reclaimed, unless they are feedback.
func (e *Endpoint) Delivered() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	delivered := true
	for _, c := range e.outs {
		unconfirmed := c.confirmed < c.count && !c.absent()
		if unconfirmed && !e.finishing {
			e.heartbeat(c, flagAsk)
		}
		// Feedback that lacks credit is not waited for: its receiver may be waiting for this partition's successor.
		delivered = delivered && !unconfirmed && (c.backlog.len() == 0 || c.feedback)
	}
	e.finishing = true
	return delivered
}
