package durable

import "time"

const (
	beatPeriod = 200 * time.Millisecond

	// Time is counted in a worker's own beats, since a clock runs on while a process is frozen.
	listenBeats = 1 // that a worker waits to hear of a taker before it claims
	silentBeats = 5 // after which a worker that has not been heard counts as gone

	// overlap is how long a taker stays in the group with its successor. A server that is short of CPU may have
	// listed a message's subscribers before the successor joined, and reports no responder if all of those have left.
	overlap = 50 * time.Millisecond
)

// presence is what each worker publishes at every beat, and whenever it changes.
type presence struct {
	Worker    string `json:"worker"`
	Running   bool   `json:"running,omitempty"`   // it has opened the store, or has heard of a worker that has
	Candidate bool   `json:"candidate,omitempty"` // it is willing to take requests
	Group     int64  `json:"group,omitempty"`     // the queue group in which it takes them, or zero
	Claims    bool   `json:"claims,omitempty"`    // that group is new, and the worker subscribes right after this message
	Subjects  string `json:"subjects,omitempty"`  // a digest of what it has subscribed to
	Passes    int64  `json:"passes,omitempty"`    // the group that it is leaving, and all of whose messages it appends; see [succession]

	// A worker asks the others to store all that they have taken by raising Asks above any that it has heard of.
	Asks    uint64 `json:"asks,omitempty"`    // the highest that it has heard of, or its own
	Flushed uint64 `json:"flushed,omitempty"` // all that it took before it heard of this Asks is in the log, or was refused
}

// intakeMessage is what workers send each other.
type intakeMessage struct {
	presence
	Appended []messageHash `json:"appended,omitempty"` // a part of the list for its successor
	Listed   bool          `json:"listed,omitempty"`   // that list is complete
}

// election decides which worker takes a pipeline's requests. It does no I/O.
//
// One takes them all, since a queue group of several would reorder a publisher's messages. A taker that stops stays in
// its group until a successor has joined, so no request finds no responder. A taker that falls silent may only be frozen,
// and the server would go on giving it a share of its group's messages. So its successor claims a new group. Both then get
// every message, but the former taker gets the claim first, in the same channel, and ignores all that follows it.
type election struct {
	self      presence
	peers     map[string]*elector
	listened  int   // beats since this worker could last have missed a presence
	highest   int64 // of the groups that it has heard of
	lastGroup int64 // that it has been in

	succeededAt time.Time // since when it has shared its group with a successor; zero if it does not
}

type elector struct {
	presence
	silent int // beats since it was heard
}

// eviction says which of the messages that a taker has received another taker may have too.
type eviction int

const (
	notEvicted     eviction = iota
	evictedFromNow          // those that follow
	evictedEarlier          // any: the claim never arrived
)

// hear notes a presence. If that evicts this worker, it is no longer the taker.
func (e *election) hear(p presence) (isNew bool, evicted eviction) {
	if p.Worker == e.self.Worker {
		return false, notEvicted
	}
	isNew = e.peers[p.Worker] == nil
	if p.Claims { // nobody may join an earlier group, though its member has yet to learn of its eviction
		for _, other := range e.peers {
			other.Group = 0
		}
	}
	e.peers[p.Worker], e.highest = &elector{presence: p}, max(e.highest, p.Group)
	e.self.Running, e.self.Asks = e.self.Running || p.Running, max(e.self.Asks, p.Asks)
	switch {
	case e.self.Group == 0:
		return isNew, notEvicted
	case p.Claims:
		evicted = evictedFromNow
	case p.Group > e.self.Group:
		evicted = evictedEarlier
	default:
		return isNew, notEvicted
	}
	e.self.Group = 0
	return isNew, evicted
}

// beat lets time pass.
func (e *election) beat() {
	e.listened++
	for name, p := range e.peers {
		if p.silent++; p.silent > silentBeats {
			delete(e.peers, name)
		}
	}
}

// restart is for a worker that may have missed a claim. It is no longer the taker, and listens before it claims.
func (e *election) restart() { e.self.Group, e.listened = 0, -1 }

// otherWorkers sums up the peers.
type otherWorkers struct {
	staying    *elector // the first by name of the takers that want to stay
	leaving    int64    // the group of a taker that wants a successor
	candidates bool     // some that do not take requests are willing to,
	preferred  bool     // and one of those comes before this worker by name
}

func (e *election) survey() (o otherWorkers) {
	for name, p := range e.peers {
		switch {
		case p.Group == 0:
			o.candidates, o.preferred = o.candidates || p.Candidate, o.preferred || p.Candidate && name < e.self.Worker
		case e.self.Group != 0 && p.Group != e.self.Group: // it is evicted once it hears of this one
		case !p.Candidate:
			o.leaving = max(o.leaving, p.Group)
		case o.staying == nil || name < o.staying.Worker:
			o.staying = p
		}
	}
	return o
}

// decide returns the group that this worker should be in, or zero, and whether that is a new one.
func (e *election) decide(now time.Time) (group int64, claims bool) {
	others := e.survey()
	staying := others.staying
	taking := e.self.Group != 0
	succeeded := taking && staying != nil && (!e.self.Candidate || staying.Worker < e.self.Worker)
	if !succeeded {
		e.succeededAt = time.Time{}
	} else if e.succeededAt.IsZero() {
		e.succeededAt = now
	}
	switch {
	case succeeded && now.Sub(e.succeededAt) < overlap, taking && !succeeded && (e.self.Candidate || others.candidates):
		return e.self.Group, false
	case taking || !e.self.Candidate || staying != nil || others.preferred:
		return 0, false
	case others.leaving != 0:
		return others.leaving, false
	case e.listened < listenBeats:
		return 0, false
	}
	return max(now.UnixNano(), e.highest+1), true
}

// someoneTakes reports whether a worker has subscribed to the subjects that have a digest.
func (e *election) someoneTakes(subjects string) bool {
	for _, p := range e.peers {
		if p.Group != 0 && p.Subjects == subjects {
			return true
		}
	}
	return e.self.Group != 0 && e.self.Subjects == subjects
}

// allFlushed reports whether every worker that may have taken requests has met an Asks.
func (e *election) allFlushed(asks uint64) bool {
	for _, p := range e.peers {
		if p.Running && p.Flushed < asks {
			return false
		}
	}
	return e.self.Flushed >= asks
}

// hasPredecessor reports whether another worker appends the messages of the group that this one is in, or was in last.
func (e *election) hasPredecessor() bool {
	for _, p := range e.peers {
		if p.Passes != 0 && p.Passes == e.lastGroup {
			return true
		}
	}
	return false
}
