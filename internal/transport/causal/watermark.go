package causal

import (
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/worker/lifecycle"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// noWant is a wanted watermark that stands for none, outside this package. In a grant that is zero.
const noWant ring.Time = math.MaxInt64

// Advance has the next Flush promise that no record with an earlier time is added after it.
func (e *Endpoint) Advance(watermark ring.Time) { e.advanced = max(e.advanced, watermark) }

// Wanted returns the lowest watermark above the one given that a receiver waits for, or math.MaxInt64. It takes no lock.
func (e *Endpoint) Wanted(above ring.Time) ring.Time {
	lowest := noWant
	for _, c := range e.outs {
		if wanted := ring.Time(c.wanted.Load()); wanted > max(above, 0) {
			lowest = min(lowest, wanted)
		}
	}
	return lowest
}

// WantedChanged is signalled when a receiver wants a watermark that has not been reached.
func (e *Endpoint) WantedChanged() <-chan struct{} { return e.requested }

func (e *Endpoint) noteWant(c *outbound, grant *message) {
	c.paused = grant.has(flagPaused)
	if was := c.wanted.Swap(int64(grant.watermark)); was != int64(grant.watermark) && grant.watermark > e.watermark {
		lifecycle.Signal(e.requested)
	}
}

// meetWant sends a heartbeat, if that gives the receiver the watermark that it wants.
func (e *Endpoint) meetWant(c *outbound) {
	if wanted := ring.Time(c.wanted.Load()); wanted != 0 && wanted <= e.watermark && c.backlog.len() == 0 {
		e.heartbeat(c, 0)
	}
}

// Paused reports that there is no Room because a receiver has paused its channel.
func (e *Endpoint) Paused() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.ContainsFunc(e.outs, func(c *outbound) bool { return c.paused && c.backlogBytes.Load() >= int64(c.window) })
}

// WaitsOnPause reports that a frame cannot be sent, because its receiver has paused the channel.
func (e *Endpoint) WaitsOnPause() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.ContainsFunc(e.outs, func(c *outbound) bool { return c.paused && c.backlog.len() > 0 })
}

// MayStart reports that a new sender may begin to read its input: each receiver that could pause it has given it credit.
// It also may if one with credit waits for its watermark, or else two receivers that pause different senders would deadlock.
// paused says that the credit may be long in coming, since a receiver has paused its channel, is stopping or is absent.
func (e *Endpoint) MayStart() (may, paused bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	may = true
	for _, c := range e.outs {
		switch credited := c.limit > 0 && !c.stopping; { // a receiver that stops gives credit even where it had paused
		case credited && c.wanted.Load() != 0:
			return true, false
		case !credited && c.pausable:
			may, paused = false, paused || c.paused || c.stopping || c.absent()
		}
	}
	return may, paused
}

// Drain has the receivers end their pauses, so that what is left to send can be Delivered.
func (e *Endpoint) Drain() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.draining = true
	for _, c := range e.outs {
		if c.paused {
			e.heartbeat(c, flagAsk)
		}
	}
}

// timing is what a receiver that sorts knows of a channel's time. It outlasts the sender's incarnations.
type timing struct {
	sorted, retained bool
	source           int

	heard     ring.Time // the highest watermark received
	watermark ring.Time // the highest that no queued frame comes before
	given     Progress  // by NextProgress
	wanted    ring.Time // zero for none
	paused    bool
	lateBelow hlc.Stamp // what had been released when the sender last came back from being passed over
}

// Progress says how far the sender of a sorted channel has got.
type Progress struct {
	Source    int
	Watermark ring.Time // Next has released all its records with earlier times
	Absent    bool      // it has been silent for MaxWait, and is passed over
}

// passedOver does not hold as soon as a sender has gone, since its successor has the records that it held.
func (c *inbound) passedOver() bool { return c.sorted && !c.retained && c.silent() }

// unmet returns the watermark that is wanted and has not come, or zero.
func (c *inbound) unmet() ring.Time {
	if c.wanted <= c.heard {
		return 0
	}
	return c.wanted
}

// skips reports that the merge leaves a channel out. A pause ends once either end is to stop.
func (e *Endpoint) skips(c *inbound) bool { return c.paused && !c.draining && !e.stopping }

// Demand says, by source number, which watermark is wanted of each sender (math.MaxInt64 for none), and which are paused.
func (e *Endpoint) Demand(wanted []ring.Time, paused []bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.demanded = true
	for _, c := range e.sorted {
		if c.wanted = wanted[c.source]; c.wanted == noWant {
			c.wanted = 0
		}
		if c.paused != paused[c.source] {
			c.paused = paused[c.source]
			e.wakeIngress()
		}
		if e.owesDemand(c) || c.granted == 0 && e.limit(c) > 0 {
			e.grant(c, 0)
		}
	}
}

// owesDemand reports that the sender should hear of a change in the demand. One request is open at a time, unless
// a lower watermark is wanted since. A pause concerns the sender only once it is out of credit.
func (e *Endpoint) owesDemand(c *inbound) bool {
	if !c.sorted || !c.synced || c.gone || e.ended {
		return false
	}
	unmet := c.unmet()
	return unmet != 0 && (c.asked <= c.heard || unmet < c.asked) || e.skips(c) != c.toldPaused && (c.toldPaused || c.bytes >= c.granted)
}

// noteWatermark takes the watermark of a frame that has been queued, or of a heartbeat.
func (e *Endpoint) noteWatermark(c *inbound, m *message) {
	c.heard, c.draining = max(c.heard, m.watermark), m.has(flagDraining)
	if c.queue.len() > 0 {
		c.queue.last().watermark = c.heard
	} else {
		c.watermark = c.heard
	}
	e.noteProgress(c)
}

func (c *inbound) progress() Progress {
	return Progress{Source: c.source, Watermark: c.watermark, Absent: c.passedOver() && c.queue.len() == 0}
}

// hasProgress reports that NextProgress has something to say of a channel.
func (c *inbound) hasProgress() bool {
	now := c.progress()
	return c.sorted && (now.Watermark != c.given.Watermark || now.Absent != c.given.Absent)
}

func (e *Endpoint) noteProgress(c *inbound) {
	if c.hasProgress() {
		e.progressed.Store(true)
		lifecycle.Signal(e.readable)
	}
}

// NextProgress returns a sender whose watermark has risen, that is passed over, or that is back. With none, it takes no lock.
func (e *Endpoint) NextProgress() (_ Progress, ok bool) {
	if !e.progressed.Load() {
		return Progress{}, false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.sorted {
		if c.hasProgress() {
			now := c.progress()
			now.Absent = now.Absent && now.Watermark == c.given.Watermark // its last watermark comes first
			c.given = now
			return now, true
		}
	}
	e.progressed.Store(false)
	return Progress{}, false
}

// RepeatProgress has NextProgress tell of every sender again.
func (e *Endpoint) RepeatProgress() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.sorted {
		c.given = Progress{Watermark: -1}
		e.noteProgress(c)
	}
}

// Refresh asks the senders of sorted channels for their present watermarks.
// The function that it returns reports whether all have answered that are there and not paused.
func (e *Endpoint) Refresh() (answered func() bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	stamp := e.config.Clock.Now()
	awaited := func(c *inbound) bool {
		return c.promised < stamp && c.incarnation != 0 && !c.absent() && !e.skips(c) && !e.stopping && !e.ended
	}
	for _, c := range e.sorted {
		if awaited(c) {
			c.requested = stamp
			e.grant(c, flagAsk)
		}
	}
	return func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		return !slices.ContainsFunc(e.sorted, awaited)
	}
}

// HasPaused reports that frames wait on a channel that this endpoint has paused.
func (e *Endpoint) HasPaused() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.ContainsFunc(e.sorted, func(c *inbound) bool { return e.skips(c) && c.queue.len() > 0 })
}
