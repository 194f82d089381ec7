package causal

import (
	"slices"
	"time"

	"github.com/ringbus/ringbus/hlc"
)

// Readable is signalled when Next may have a frame, or Ended may have become true.
func (e *Endpoint) Readable() <-chan struct{} { return e.readable }

func (e *Endpoint) wakeIngress() {
	if e.stopping || slices.ContainsFunc(e.ins, func(c *inbound) bool { return c.queue.len() > 0 }) {
		signal(e.readable)
	}
}

// Next releases a frame, if there is one that no cause of its records can still precede.
// Otherwise it requests a heartbeat from the senders that hold one up. It does not wait.
func (e *Endpoint) Next() (f Frame, ok bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	c := e.choose()
	if c == nil {
		if e.blockedSince == 0 && slices.ContainsFunc(e.ins, func(c *inbound) bool { return c.queue.len() > 0 }) {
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
		f.Late = f.Stamp < e.released
		e.released = max(e.released, f.Stamp)
	}
	if f.Late {
		e.config.Report(Event{Kind: Late, Peer: c.Address, Records: uint64(f.Records)})
	}
	if e.owesCredit(c) {
		e.grant(c, 0)
	}
	if e.stopping {
		signal(e.readable) // this may have been the last
	}
	f.Stamp = e.config.Clock.Follow(f.Stamp)
	return f, true
}

// Waited returns the total time in which frames were queued, and the merge could release none.
// It takes no lock, so it answers while Send is blocked.
func (e *Endpoint) Waited() time.Duration { return time.Duration(e.waited.Load()) }

// Barrier returns a function that reports whether all the frames that are queued now have been released.
func (e *Endpoint) Barrier() (released func() bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	last := e.arrivals
	return func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		return !slices.ContainsFunc(e.ins, func(c *inbound) bool { return c.queue.len() > 0 && c.queue.first().arrival <= last })
	}
}

// choose returns the channel to take from. Of the frames that may go, that is the first to have arrived.
func (e *Endpoint) choose() *inbound {
	var lowest, oldest *inbound
	for _, c := range e.ins {
		switch {
		case c.queue.len() == 0:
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
		if !c.ordered || c.queue.len() > 0 || c.promised >= stamp || c.absent() {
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
