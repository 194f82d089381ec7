package lease

import "time"

// watch times the silence of other workers on this worker's own clock, so clocks need not agree.
type watch struct {
	seen   map[string]sighting
	epoch  uint64 // of the table that they were seen in
	looked time.Time

	outage bool      // no turn has succeeded since one failed, or since a reconnect
	spared time.Time // the end of the grace after the latest outage
}

type sighting struct {
	beat    uint64
	beaten  bool          // its beat has risen since it was first seen
	silence time.Duration // ≤ the real time since its latest write
}

// look notes a table that was read just before now. Of the time since the last look it counts no more than
// longest: whatever held this worker up may have held up the others too. After an outage, the grace sees to that.
func (w *watch) look(t table, now time.Time, longest time.Duration) {
	if t.Epoch != w.epoch { // renewals that this worker never saw may have been lost with the table
		w.seen, w.epoch = nil, t.Epoch
	}
	passed := now.Sub(w.looked)
	if !w.outage {
		passed = min(passed, longest)
	}
	seen := make(map[string]sighting, len(t.Workers))
	for name, m := range t.Workers {
		s, known := w.seen[name]
		if known && m.Beat <= s.beat { // less, if the read was stale
			s.silence += passed
		} else {
			s = sighting{beat: m.Beat, beaten: known}
		}
		seen[name] = s
	}
	w.seen, w.looked = seen, now
}

// interrupt notes that the others may be unable to renew. Their timers run on, but none expires.
func (w *watch) interrupt() { w.outage = true }

// resume notes a turn that succeeded. If that ends an outage, which it reports, the others have until then to renew.
func (w *watch) resume(until time.Time) (ended bool) {
	if ended = w.outage; ended {
		w.outage, w.spared = false, until
	}
	return ended
}

func (w *watch) alive(worker string) bool { return w.seen[worker].beaten }

func (w *watch) expired(worker string, lease time.Duration) bool {
	return w.seen[worker].silence >= lease && !w.outage && !w.looked.Before(w.spared)
}
