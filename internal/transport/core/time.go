package core

import (
	"time"

	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// clockPoll is how often an ingress that waits for the clock looks again, while the source cannot tell the time.
const clockPoll = 50 * time.Millisecond

// nextSorted is Next for a stage that sorts. What moves time on goes before further records, so that few are held.
func (s *source) nextSorted(d *transport.Delivery, demand *transport.Demand) bool {
	s.streams.noteDemand(demand)
	// A batch with no message for this partition can only be found by looking for one.
	if !s.nextTimeDelivery(d) && !s.nextRecords(d, demand) && !s.nextTimeDelivery(d) {
		return false
	}
	if d.Kind == transport.KindAnnouncement || d.Kind == transport.KindMessage && d.Stored == 0 {
		d.Clock = s.vouchFor(min(d.At, s.subs.firstArrival()))
	} else {
		d.Clock = s.Now()
	}
	return true
}

// nextTimeDelivery gives one of the kinds that hold no records.
func (s *source) nextTimeDelivery(d *transport.Delivery) bool {
	if s.frames.holds() || s.loading() { // a sender's watermark follows the frames that it covers
		return false
	}
	if since := s.uptime.since(); since != s.started {
		d.Kind, d.At, s.started = transport.KindStart, since, since
		return true
	}
	if in := s.streams.progressed(); in != nil {
		d.Kind, d.Source, d.At, in.given = transport.KindProgress, in.source, in.progress, in.progress
		return true
	}
	if s.subs.hasAnnouncement() {
		s.heard, d.At = s.subs.nextAnnouncement()
		d.Kind, d.Announcement = transport.KindAnnouncement, &s.heard
		return true
	}
	if !s.receives() {
		return false
	}
	p, found := s.links.NextProgress()
	if found && p.Absent {
		d.Kind, d.Source = transport.KindAbsent, p.Source
	} else if found {
		d.Kind, d.Source, d.At = transport.KindProgress, p.Source, p.Watermark
	}
	return found
}

// hasTimeDelivery leaves out the senders, since their endpoint signals what it has.
func (s *source) hasTimeDelivery() bool {
	return !s.loading() && (s.uptime.since() != s.started || s.streams.progressed() != nil || s.subs.hasAnnouncement())
}

// demandOfSenders passes a demand on to the earlier stages.
func (s *source) demandOfSenders(demand *transport.Demand) {
	if s.sorts && s.receives() && len(demand.Progress) > 0 {
		s.links.Demand(demand.Progress, demand.Paused)
	}
}

// repeatProgress is for a new ingress, which may have started from older watermarks.
func (s *source) repeatProgress() {
	for _, in := range s.streams.timed {
		in.given = 0
	}
	if s.links != nil {
		s.links.RepeatProgress()
	}
}

// Now passes no message that waits, if the time decides the order here or in a later stage.
func (s *source) Now() ring.Time {
	now := ring.Time(s.clock.Physical())
	if s.sorts || s.Stage.Timing.Sends {
		now = min(now, s.subs.firstArrival())
	}
	return s.vouchFor(now)
}

// vouchFor returns a reading of the clock, or zero if input from before it may be unread. That is so once input may be
// left to the next owner. A stage that sorts also takes the clock for a measure of silence, so it must have been listening.
func (s *source) vouchFor(at ring.Time) ring.Time {
	if s.joined.Load() || s.cutoff.reached() || s.sorts && (s.loading() || !s.uptime.covers(s.started, at)) {
		return 0
	}
	return at
}

// timeUntil returns how long to wait before Now may have reached a time.
func (s *source) timeUntil(at ring.Time) time.Duration {
	now := s.Now()
	wait := time.Duration(at - ring.Time(s.clock.Physical()))
	if now == 0 || now < at && len(s.subs.queued()) > 0 {
		return max(wait, clockPoll)
	}
	return wait
}

func (s *source) Wanted(above ring.Time) ring.Time {
	if s.links == nil {
		return transport.Never
	}
	return s.links.Wanted(above)
}

func (s *source) Announce(a transport.Announcement) { s.announcer.add(a) }
