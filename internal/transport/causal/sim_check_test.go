package causal

import (
	"slices"
	"time"
)

// history is a vector clock: for each process, how many of its results came before. No endpoint sees one.
type history [maxProcesses]uint16

func (h *history) join(other *history) {
	for i, n := range other {
		h[i] = max(h[i], n)
	}
}

// simRecord is the truth about a record, whose data is its index in world.records.
type simRecord struct {
	simResult
	from     *process
	feedback bool
	done     bool // handled, or made a dead letter
	zombie   bool // it arrived while a later incarnation of its sender was plainly alive
}

// checkState is what the checks remember about a process.
type checkState struct {
	history   history // of all that it has handled or emitted
	handled   history // of the records that it has handled in causal order
	startedAt time.Duration

	sentBy, accountedFor [maxProcesses]int // records, by their sender
	hearing              *process          // whose message the endpoint is being given
	owners               map[channelID]owner
	tookBack             bool // it let an earlier incarnation back in, whose counts cannot be exact

	waiting      bool // the ingress wants a frame, and the merge holds one back
	waitingSince time.Duration
}

// owner is the highest incarnation heard on a channel.
type owner struct {
	incarnation uint64
	aliveUntil  time.Duration
}

func (p *process) receive(from *process, payload []byte) {
	var m message
	in, out, err := p.endpoint.route(&m, payload)
	if err != nil {
		p.fail("frame", "%v", err)
		return
	}
	var end *peer
	if in != nil {
		end = &in.peer
		p.noteZombie(from, &m)
	} else {
		end = &out.peer
	}
	before := end.incarnation
	p.hearing = from
	p.endpoint.Receive(payload)
	p.tookBack = p.tookBack || end.incarnation < before
	if in != nil && !p.faulty && in.queuedBytes > p.windowBytes+p.endpoint.config.MaxPayload+frameOverhead {
		p.fail("unbounded", "%s holds %d bytes from %s", p.self, in.queuedBytes, from.self)
	}
}

func (p *process) noteZombie(from *process, m *message) {
	id := channelID{from.self, m.has(flagFeedback)}
	owner := p.owners[id]
	zombie := m.from < owner.incarnation && p.now < owner.aliveUntil
	if m.from >= owner.incarnation {
		owner.incarnation, owner.aliveUntil = m.from, p.now+simWait/2
		if from.stopping {
			owner.aliveUntil = 0
		}
		p.owners[id] = owner
	}
	if m.to != p.endpoint.config.Incarnation {
		return
	}
	var r Record
	for f := (Frame{body: m.body}); f.Next(&r); {
		p.truth(&r).zombie = zombie
	}
}

func (w *world) truth(r *Record) *simRecord { return &w.records[be.Uint32(r.Data)] }

// checkRecord reports whether the kernels get the record.
func (p *process) checkRecord(f *Frame, r *Record) bool {
	t := p.truth(r)
	sender := t.from.number
	switch {
	case t.done:
		p.fail("repeat", "%s got a record twice", p.self)
	case t.zombie:
		p.fail("zombie", "%s took a record from a former owner of %s", p.self, f.Peer)
	case f.Stamp <= t.stamp:
		p.fail("stamp", "%s stamped a record %s, though its kernel gave it %s", p.self, f.Stamp, t.stamp)
	case r.Hops > 3:
		p.fail("unbounded", "a record made %d hops", r.Hops)
	}
	p.checkTime(f, r)
	t.done = true
	p.accountedFor[sender]++
	if f.Late {
		return false
	}
	if !t.feedback && !p.stage.unordered && (!p.stage.sorts || !p.faulty) { // after a fault, sorting restores the order
		if p.handled[sender] >= t.history[sender] {
			p.fail("inversion", "%s handled a record from %s after its effect", p.self, f.Peer)
		}
		p.handled.join(&t.history)
	}
	p.history.join(&t.history)
	p.seen[simHandled]++
	return true
}

func (p *process) checkEvent(e Event) {
	p.seen[e.Kind]++
	if e.Dropped() > 0 {
		p.accountedFor[p.hearing.number] += int(e.Dropped())
	}
	switch {
	case e.Kind == Overrun && !p.endpoint.ended && !p.tookBack && !p.hearing.tookBack:
		p.fail("unbounded", "%s: %s", p.self, e)
	case p.faulty:
	case e.Kind == Late:
		p.fail("late", "%s: %s", p.self, e)
	case e.Dropped() > 0:
		p.fail("lost", "%s: %s", p.self, e)
	case e.Kind == SilentSender || e.Kind == SilentReceiver:
		if q := p.owner(e.Peer); q != nil && !q.stopping && p.now-q.startedAt > p.maxDelay {
			p.fail("silence", "%s: %s, but it is running", p.self, e)
		}
	}
}

// checkWait holds the merge to two round trips, whatever the clocks say: one for a heartbeat request
// that was already on its way, and one for its own. With one channel it may not wait at all.
func (p *process) checkWait(released bool) {
	if p.waiting && p.activeFaults == 0 && p.now-max(p.waitingSince, p.quietAt) > 4*p.maxDelay {
		p.fail("stall", "%s has held a frame since %v", p.self, p.waitingSince)
	}
	unread, _ := p.endpoint.Queued()
	holds := !released && unread > 0
	if holds && (p.stage.unordered || len(p.endpoint.ins) == 1) {
		p.fail("stall", "%s waits with nothing to merge", p.self)
	}
	if holds && !p.waiting {
		p.waitingSince = p.now
	}
	p.waiting = holds
}

func (p *process) checkBacklog() {
	const frameOfOne = fixedHeadBytes + 32 + frameOverhead
	for _, c := range p.endpoint.outs {
		if held := int(c.backlogBytes.Load()); held > p.windowBytes+2*p.flightBound*frameOfOne {
			p.fail("unbounded", "%s holds %d bytes for %s", p.self, held, c.Address)
		}
	}
}

// checkLeftovers lets a stop in good order leave nothing but feedback.
func (p *process) checkLeftovers(unread, unsent []Frame) {
	var r Record
	for _, f := range append(unread, unsent...) {
		for f.Next(&r) {
			if p.truth(&r).done = true; len(unread) > 0 || !p.truth(&r).feedback {
				p.fail("lost", "%s left a record behind", p.self)
			}
		}
	}
}

func (w *world) empty() bool {
	return !slices.ContainsFunc(w.processes, func(p *process) bool {
		unread, _ := p.endpoint.Queued()
		return !p.dead && (p.outside > 0 || len(p.flight) > 0 || p.frame.More() || unread > 0 || p.awaitsWatermark() ||
			slices.ContainsFunc(p.endpoint.outs, func(c *outbound) bool { return c.backlog.len() > 0 || c.confirmed < c.count }))
	})
}

// audit lets a record vanish only with a process that was one end of its channel.
func (w *world) audit() {
	for _, to := range w.processes {
		for _, from := range w.processes {
			sent, known := to.sentBy[from.number], to.accountedFor[from.number]
			if !to.tookBack && !from.tookBack && (known > sent || known < sent && !to.dead && !from.dead) {
				w.fail("lost", "%s accounts for %d of %d records from %s", to.self, known, sent, from.self)
			}
		}
	}
	if !w.faulty && slices.ContainsFunc(w.records, func(r simRecord) bool { return !r.done }) {
		w.fail("lost", "a record never arrived")
	}
}
