package lease

import "time"

// failureDetector times the silence of other workers on this worker's own clock, so clocks need not agree.
type failureDetector struct {
	seen       map[string]observation
	epoch      uint64 // of the table that they were seen in
	observedAt time.Time

	outage     bool      // no renewal has succeeded since one failed, or since a reconnect
	graceUntil time.Time // no worker expires before this, after an outage
}

// observation is what has been seen of one worker's heartbeat.
type observation struct {
	heartbeat uint64
	advanced  bool          // the heartbeat has risen since it was first seen, so the worker is alive
	silence   time.Duration // ≤ the real time since its latest write
}

// observe notes a table that was read just before now. Of the time since the last call it counts no more than maxStep:
// whatever held this worker up may have held up the others too. After an outage, the grace allows for that.
func (d *failureDetector) observe(t table, now time.Time, maxStep time.Duration) {
	if t.Epoch != d.epoch { // renewals that this worker never saw may have been lost with the table
		d.seen, d.epoch = nil, t.Epoch
	}
	passed := now.Sub(d.observedAt)
	if !d.outage {
		passed = min(passed, maxStep)
	}
	seen := make(map[string]observation, len(t.Workers))
	for name, m := range t.Workers {
		o, known := d.seen[name]
		if known && m.Heartbeat <= o.heartbeat { // less, if the read was stale
			o.silence += passed
		} else {
			o = observation{heartbeat: m.Heartbeat, advanced: known}
		}
		seen[name] = o
	}
	d.seen, d.observedAt = seen, now
}

// interrupt notes that the others may be unable to renew. Their timers run on, but none expires.
func (d *failureDetector) interrupt() { d.outage = true }

// resume notes a renewal that succeeded. If that ends an outage, which it reports, the others have until then to renew.
func (d *failureDetector) resume(until time.Time) (ended bool) {
	if ended = d.outage; ended {
		d.outage, d.graceUntil = false, until
	}
	return ended
}

func (d *failureDetector) alive(worker string) bool { return d.seen[worker].advanced }

func (d *failureDetector) expired(worker string, lease time.Duration) bool {
	return d.seen[worker].silence >= lease && !d.outage && !d.observedAt.Before(d.graceUntil)
}
