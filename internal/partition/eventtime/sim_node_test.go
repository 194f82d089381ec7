package eventtime

import (
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// delivery is a record, an announcement, or else a sender's watermark.
type delivery struct {
	record       *record
	announcement *transport.Announcement
	source       int
	at           ring.Time // the arrival or the watermark
}

// node is one partition: a sorter, a kernel that sums, and the queues that feed them.
type node struct {
	*world
	timing       plan.Timing
	index        int
	skew         ring.Time
	stalledUntil ring.Time

	timeline Timeline
	sorter   *Sorter[record]
	demand   transport.Demand
	boundary ring.Time // the end of the open period; zero until there is one

	subjects []delivery
	queues   [][]delivery // of each stream and sender, by source
	told     []ring.Time  // how far each source is known to have been read
	arrived  []ring.Time  // the last arrival on each
	sent     ring.Time    // the last watermark

	handled    []record
	latest     ring.Time // of the records and ticks that were handled
	open       [2]int    // the sums of IDs, and of an earlier stage's sums
	closed     map[ring.Time][2]int
	refused    int
	deliveries int
}

func (w *world) newNode(timing plan.Timing, index int) *node {
	sources := len(timing.Sources)
	n := &node{
		world: w, timing: timing, index: index, closed: map[ring.Time][2]int{},
		queues: make([][]delivery, sources), told: make([]ring.Time, sources), arrived: make([]ring.Time, sources),
	}
	if w.skewed {
		n.skew = w.upTo(maxSkew)
	}
	n.start(0)
	n.sorter.Demand(&n.demand, transport.Never)
	return n
}

func (n *node) start(now ring.Time) {
	n.boundary = 0
	n.timeline = New(now, now, func(at ring.Time) ring.Time {
		if n.boundary == 0 {
			n.boundary = at - at%n.period + n.period
		}
		return n.boundary
	})
	n.sorter = NewSorter[record](&n.timing, time.Duration(maxDrift), &n.timeline, true)
}

// restart goes on from what a snapshot would have.
func (n *node) restart() {
	old, saved := n.sorter, n.sorter.Save()
	n.start(n.timeline.Now())
	if err := n.sorter.Restore(saved); err != nil {
		panic(err)
	}
	for at, r := range old.All() {
		n.hold(at, r)
	}
	n.release()
}

func (n *node) hold(at Position, r record) {
	n.sorter.Hold(r.input, at, r)
	n.sorter.Charge(1)
}

func (n *node) owns(r *record) bool { return r.key%len(n.first) == n.index }

func (n *node) receive(r *record) {
	in := &n.inputs[r.input]
	source := max(slices.IndexFunc(n.timing.Sources, func(s plan.TimeSource) bool { return s.Input == in }), 0)
	switch {
	case in.Stream != "":
		n.queues[source] = append(n.queues[source], delivery{record: r, source: source, at: r.published})
	case !n.routed || n.owns(r):
		n.subjects = append(n.subjects, delivery{record: r, source: source, at: r.published + n.skew})
	}
}

func (n *node) unread() bool {
	return len(n.subjects) > 0 || slices.ContainsFunc(n.queues, func(q []delivery) bool {
		return slices.ContainsFunc(q, func(d delivery) bool { return d.record != nil && d.record.id != 0 })
	})
}

// step makes one delivery, from a source chosen at random, and reports whether any had one.
func (n *node) step() bool {
	for _, source := range n.Perm(len(n.queues) + 1) {
		if source == len(n.queues) && n.readSubjects() || source < len(n.queues) && n.readQueue(source) {
			n.deliveries++
			n.release()
			return true
		}
	}
	return false
}

func (n *node) readSubjects() bool {
	d := delivery{at: n.now + n.skew}
	if len(n.subjects) > 0 {
		d, n.subjects = n.subjects[0], n.subjects[1:]
	} else if d.at < n.demand.Clock {
		return false
	}
	n.sorter.Clock(d.at)
	for i, source := range n.timing.Sources {
		if !source.Streamed() {
			n.told[i] = d.at
		}
	}
	if d.announcement != nil {
		n.arrived[d.source] = d.at
		n.sorter.Hear(d.source, d.announcement, d.at)
	} else if d.record != nil {
		n.takeInput(d)
	}
	return true
}

func (n *node) readQueue(source int) bool {
	q, from := &n.queues[source], n.timing.Sources[source]
	switch {
	case n.demand.Paused[source]:
		return false
	case n.scenario == wild && from.Sender != nil && n.IntN(100) == 0:
		n.sorter.Absent(source)
	case len(*q) > 0:
		d := (*q)[0]
		if *q = (*q)[1:]; d.record != nil && from.Sender != nil {
			n.takeLinked(*d.record)
			break
		}
		if d.record != nil {
			n.takeInput(d)
		}
		n.sorter.Progress(source, d.at)
	case from.Streamed() && n.now >= n.demand.Progress[source]:
		n.told[source] = n.now
		n.sorter.Progress(source, n.now)
	default:
		return false
	}
	return true
}

func (n *node) takeInput(d delivery) {
	r, verdict := *d.record, OnTime
	r.position, n.arrived[d.source] = Position{Time: r.at}, d.at
	if n.timing.Event {
		n.sorter.Begin(d.source, d.at)
		verdict, r.position.Arrival = n.sorter.Observe(r.at)
		highest, latest := n.sorter.End()
		for _, peer := range n.first {
			if n.routed && n.inputs[r.input].Stream == "" && peer != n {
				peer.subjects = append(peer.subjects, delivery{announcement: &transport.Announcement{Highest: highest, Latest: latest}, source: d.source, at: n.now + peer.skew})
			}
		}
		switch future := r.at > d.at+n.lateness(r.input)+maxDrift; {
		case future != (verdict == Future), r.at < 0 != (verdict == BeforeEpoch):
			fail("verdict", "record %d of time %d, which came at %d, has the verdict %d", r.id, r.at, d.at, verdict)
		case !future && r.at >= 0 && r.at < n.latest != (verdict == Late):
			fail("verdict", "record %d of time %d has the verdict %d, when %d was handled", r.id, r.at, verdict, n.latest)
		}
	}
	switch {
	case !n.owns(&r):
	case verdict == OnTime:
		n.hold(r.position, r)
	default:
		n.refuse(r)
	}
}

func (n *node) takeLinked(r record) {
	if r.at < n.latest {
		n.refuse(r)
		return
	}
	r.position.Stage = 1
	n.hold(r.position, r)
}

func (n *node) refuse(r record) {
	if n.scenario != wild && r.at >= 0 {
		fail("late", "record %d of time %d came after %d was handled", r.id, r.at, n.latest)
	}
	if r.id != 0 {
		n.refused++
	}
}

func (n *node) release() {
	_ = n.sorter.Release(n) // a node's methods do not fail
	n.sendWatermark()
	wanted := transport.Never
	if n.timing.Sends {
		wanted = n.wanted(n.index, n.timeline.Watermark())
	}
	n.sorter.Demand(&n.demand, wanted)
	if _, bytes := n.sorter.Held(); bytes > n.timing.MaxHeld {
		fail("unbounded", "%d records are held", bytes)
	}
	if first := n.sorter.timed.peek(); first != nil && n.timing.Event && n.timing.Sends {
		n.checkSilence(first.value)
	}
}

// checkSilence fails if a record is held though every input has been silent for its lateness, since the record's arrival and time.
func (n *node) checkSilence(r record) {
	for i := range n.inputs {
		if n.told[i] <= max(r.published+n.skew, r.at, n.arrived[i])+n.lateness(i)+minStep {
			return
		}
	}
	fail("stall", "silence still holds record %d back", r.id)
}

func (n *node) send(d delivery) {
	if n.timing.Sends {
		n.second.queues[n.index] = append(n.second.queues[n.index], d)
	}
}

func (n *node) sendWatermark() {
	if watermark := n.timeline.Watermark(); watermark > n.sent {
		n.sent = watermark
		n.send(delivery{at: watermark})
	}
}

func (n *node) PushTicks(until ring.Time) error {
	for n.timeline.Due(until) {
		n.sendWatermark() // as a flush may at any point
		n.timeline.Tick(until, func(ring.Time) {
			end := n.boundary
			if n.open[0] > 0 {
				n.send(delivery{record: &record{at: end - 1, sum: n.open[0], position: Position{Time: end - 1, Arrival: transport.Never}}})
			}
			n.closed[end], n.open, n.latest, n.boundary = n.open, [2]int{}, max(n.latest, end), end+n.period
		})
	}
	return nil
}

func (n *node) Reserve(record) error {
	n.sendWatermark()
	return nil
}

func (n *node) PushHeld(r record, _ Position, early bool) error {
	switch n.sorter.Charge(-1); {
	case r.at < n.latest || r.at != n.timeline.Now():
		fail("order", "record %d of time %d was handled at %d, after %d", r.id, r.at, n.timeline.Now(), n.latest)
	case r.at >= n.boundary:
		fail("order", "record %d of time %d was handled before the tick at %d", r.id, r.at, n.boundary)
	case early && n.scenario != wild:
		fail("early", "record %d went before its watermark", r.id)
	}
	n.handled, n.latest, n.open = append(n.handled, r), r.at, [2]int{n.open[0] + r.id, n.open[1] + r.sum}
	n.send(delivery{record: &r})
	return nil
}
