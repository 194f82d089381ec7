package causal

import (
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/worker/lifecycle"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// inbound is the receiving end of a channel.
type inbound struct {
	peer
	sizes   []int // of records, by link
	ordered bool  // it takes part in the causal merge
	session
	timing
	previous struct{ incarnation, count uint64 } // where the session before this one ended

	queue       fifo[queued] // may still hold frames of an earlier incarnation
	queuedBytes int          // in credit
}

// session is what is known of the sender's present incarnation.
type session struct {
	synced       bool      // the sender knows this incarnation, so count and bytes hold
	count, bytes uint64    // received, or known to be lost
	granted      uint64    // the greatest limit sent
	promised     hlc.Stamp // no lower stamp will follow
	requested    hlc.Stamp // the promise that was last asked for
	stopAcked    bool      // the sender has understood that the receiver is stopping

	asked      ring.Time // the watermark that the last grant wanted
	toldPaused bool      // the last grant had flagPaused
	draining   bool      // the sender has sent flagDraining
}

type queued struct {
	body          []byte
	records, cost int
	stamp         hlc.Stamp
	arrival       uint64
	watermark     ring.Time // holds once this frame is released
}

func (c *inbound) take() Frame {
	q := c.queue.pop()
	c.queuedBytes -= q.cost
	c.watermark = max(c.watermark, q.watermark)
	return Frame{Peer: c.Address, Records: q.records, Stamp: q.stamp, body: q.body}
}

func (e *Endpoint) receiveFrame(c *inbound, m *message) {
	if c.isZombie(m) {
		if m.records == 0 || m.from != c.previous.incarnation || m.count > c.previous.count { // or it was counted in a gap
			e.reportZombie(&c.peer, m)
		}
		return
	}
	replaced := m.from != c.incarnation
	if replaced {
		c.previous.incarnation, c.previous.count, c.session = c.incarnation, c.count, session{}
	}
	if c.passedOver() {
		c.lateBelow = e.released
	}
	e.observe(&c.peer, m)
	defer e.wakeIngress()
	if m.to != e.config.Incarnation {
		if replaced || m.has(flagAsk) {
			e.grant(c, flagAsk)
		}
		return
	}
	before := m.count - uint64(m.records)
	if !c.synced {
		c.synced, c.count = true, before
	}
	if before < c.count {
		return // overtaken, and counted in a gap then
	}
	if before > c.count {
		e.config.Report(Event{Kind: Gap, Peer: c.Address, Records: before - c.count})
	}
	c.count, c.bytes, c.promised, c.stopAcked = m.count, max(c.bytes, m.bytes), max(c.promised, m.stamp), c.stopAcked || m.has(flagStop)
	if m.records > 0 {
		e.enqueue(c, m)
	}
	if e.noteWatermark(c, m); m.has(flagAsk) || e.owesCredit(c) || e.owesDemand(c) {
		e.grant(c, 0)
	}
}

func (e *Endpoint) enqueue(c *inbound, m *message) {
	if e.ended || c.queuedBytes >= e.maxQueuedBytes {
		e.config.Report(Event{Kind: Overrun, Peer: c.Address, Records: uint64(m.records)})
		return
	}
	cost := fixedHeadBytes + len(m.stage) + len(m.body) + frameOverhead
	e.arrivals++
	c.queue.push(queued{body: m.body, records: m.records, cost: cost, stamp: m.stamp, arrival: e.arrivals})
	c.queuedBytes += cost
	if m.stamp > e.highest {
		e.highest = m.stamp
		if e.stopping {
			e.announceCeiling()
		}
	}
}

// limit returns the total bytes up to which the sender may send: enough to fill the window.
// What was lost takes no room, so its credit comes back.
func (e *Endpoint) limit(c *inbound) uint64 {
	if !c.synced || e.ended || c.queuedBytes >= c.window || c.pausable && c.granted == 0 && (!e.demanded || e.skips(c)) {
		return c.granted
	}
	return max(c.granted, c.bytes+uint64(c.window-c.queuedBytes))
}

func (e *Endpoint) owesCredit(c *inbound) bool {
	return e.limit(c)-c.granted > uint64(c.window/4)
}

// grant sends the sender its credit, and tells it whether this endpoint is stopping or has ended.
func (e *Endpoint) grant(c *inbound, flags byte) {
	c.granted = e.limit(c)
	m := message{flags: flags | flagGrant, stamp: e.config.Clock.Now(), count: c.count, bytes: c.granted}
	if e.stopping {
		m.flags, m.ceiling = m.flags|flagStop, e.highest
	}
	if e.ended {
		m.flags |= flagGone
	}
	if c.toldPaused = e.skips(c); c.toldPaused {
		m.flags |= flagPaused
	}
	c.asked = c.unmet()
	m.watermark = c.asked
	e.send(&c.peer, &m, e.scratch)
}

func (e *Endpoint) tickInbound(c *inbound) {
	if e.ended {
		return
	}
	if c.tick() || !c.gone && (c.requestPending() || e.stopping && !e.drained(c)) {
		e.grant(c, flagAsk)
	} else if !c.gone && c.unmet() != 0 { // the request or its answer may have been lost
		e.grant(c, 0)
	}
	e.noteProgress(c)
	if c.silent() && !c.gone {
		e.reportSilence(&c.peer, SilentSender)
		e.wakeIngress()
	}
}

// Stop asks the senders to keep what they can for this partition's successor.
// Next goes on giving frames until Ended.
func (e *Endpoint) Stop() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.stopping && !e.ended {
		e.stopping = true
		e.announceCeiling()
		lifecycle.Signal(e.readable)
	}
}

// announceCeiling tells every sender the highest stamp that this stopping endpoint still takes.
func (e *Endpoint) announceCeiling() {
	for _, c := range e.ins {
		if !c.gone {
			e.grant(c, flagAsk)
		}
	}
}

// drained reports that a stopping receiver need expect nothing more on a channel.
func (e *Endpoint) drained(c *inbound) bool {
	return !c.synced || c.absent() || c.stopAcked && c.promised > e.highest
}

// Ended reports that Stop was called, and that Next will give nothing more.
func (e *Endpoint) Ended() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ended || !e.stopping {
		return e.ended
	}
	for _, c := range e.ins {
		if c.queue.len() > 0 || !e.drained(c) {
			return false
		}
	}
	e.ended = true
	for _, c := range e.ins {
		e.grant(c, 0)
	}
	return true
}

// Readable is signalled when Next or NextProgress may have something, or Ended may have become true.
func (e *Endpoint) Readable() <-chan struct{} { return e.readable }

func (e *Endpoint) wakeIngress() {
	if e.stopping || slices.ContainsFunc(e.ins, func(c *inbound) bool { return c.queue.len() > 0 }) {
		lifecycle.Signal(e.readable)
	}
}

// Next releases a frame, if there is one that no cause of its records can still precede.
// Otherwise it requests a heartbeat from the senders that hold one up. It does not wait.
func (e *Endpoint) Next() (f Frame, ok bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	c := e.choose()
	if c == nil {
		if e.blockedSince == 0 && slices.ContainsFunc(e.ins, e.offers) {
			e.blockedSince = e.config.Clock.Physical()
		}
		return Frame{}, false
	}
	if e.blockedSince != 0 {
		e.waited.Add(max(e.config.Clock.Physical()-e.blockedSince, 0))
		e.blockedSince = 0
	}
	f = c.take()
	if c.ordered {
		f.Late = f.Stamp < e.released && (!c.sorted || f.Stamp < c.lateBelow)
		e.released = max(e.released, f.Stamp)
	}
	if f.Late {
		e.config.Report(Event{Kind: Late, Peer: c.Address, Records: uint64(f.Records)})
	}
	if e.noteProgress(c); e.owesCredit(c) {
		e.grant(c, 0)
	}
	if e.stopping {
		lifecycle.Signal(e.readable) // this may have been the last
	}
	f.Stamp = e.config.Clock.Follow(f.Stamp)
	return f, true
}

// Waited returns the total time in which frames were queued, and the merge could release none.
// It takes no lock, so it answers while Send is blocked.
func (e *Endpoint) Waited() time.Duration { return time.Duration(e.waited.Load()) }

// Barrier returns a function that reports whether all the frames that are queued now have been released, or are paused.
func (e *Endpoint) Barrier() (released func() bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	last := e.arrivals
	return func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		return !slices.ContainsFunc(e.ins, func(c *inbound) bool { return e.offers(c) && c.queue.first().arrival <= last })
	}
}

// offers reports that a channel has a frame for the merge.
func (e *Endpoint) offers(c *inbound) bool { return c.queue.len() > 0 && !e.skips(c) }

// choose returns the channel to take from. Of the frames that may go, that is the first to have arrived.
func (e *Endpoint) choose() *inbound {
	var lowest, oldest *inbound
	for _, c := range e.ins {
		switch {
		case !e.offers(c):
		case c.ordered:
			if lowest == nil || c.queue.first().stamp < lowest.queue.first().stamp {
				lowest = c
			}
		case oldest == nil || c.queue.first().arrival < oldest.queue.first().arrival:
			oldest = c
		}
	}
	if lowest == nil || !e.allPromised(lowest.queue.first().stamp) {
		return oldest
	}
	if oldest != nil && oldest.queue.first().arrival < lowest.queue.first().arrival {
		return oldest
	}
	return lowest
}

// allPromised reports whether every channel has promised to send nothing below stamp, the lowest in the queues, and requests
// a heartbeat from those that have not. Equal stamps may go in any order, since an effect's is greater than its cause's.
func (e *Endpoint) allPromised(stamp hlc.Stamp) bool {
	all := true
	for _, c := range e.ins {
		if !c.ordered || c.queue.len() > 0 || c.promised >= stamp || c.absent() || e.skips(c) {
			continue
		}
		all = false
		if !c.requestPending() { // one request at a time, and it covers all that is queued
			c.requested = e.highest
			e.grant(c, flagAsk)
		}
	}
	return all
}

// requestPending reports that the sender has not yet promised as much as it was last asked for.
func (c *inbound) requestPending() bool { return c.promised < c.requested }
