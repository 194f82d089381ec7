package durable

import "time"

const (
	beatPeriod = 200 * time.Millisecond

	// Time is counted in a worker's own beats, since a clock runs on while a process is frozen.
	listenBeats = 1 // that a worker waits to hear of a taker before it claims
	silentBeats = 5 // after which a worker that has not been heard counts as gone
)

// presence is what each worker publishes at every beat, and whenever it changes.
type presence struct {
	Worker    string `json:"worker"`
	Running   bool   `json:"running,omitempty"`   // it has opened the store, or has heard of a worker that has
	Candidate bool   `json:"candidate,omitempty"` // it is willing to take requests
	Group     int64  `json:"group,omitempty"`     // the queue group in which it takes them, or zero
	Claims    bool   `json:"claims,omitempty"`    // that group is new, and the worker subscribes right after this message
	Subjects  string `json:"subjects,omitempty"`  // a digest of what it has subscribed to
}

// election decides which worker takes a pipeline's requests. It does no I/O.
//
// One takes them all, since a queue group of several would reorder a publisher's messages. A taker that stops stays in
// its group until a successor has joined, so no request finds no responder. A taker that falls silent may only be frozen,
// and the server would go on giving it a share of its group's messages. So its successor claims a new group. Both then get
// every message, but the former taker gets the claim first, in the same channel, and ignores all that follows it.
type election struct {
	self     presence
	peers    map[string]*elector
	listened int   // beats since this worker could last have missed a presence
	highest  int64 // of the groups that it has heard of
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
	e.self.Running = e.self.Running || p.Running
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

// decide returns the group that this worker should be in, or zero, and whether that is a new one.
func (e *election) decide(now time.Time) (group int64, claims bool) {
	var staying *elector // another taker
	var leaving int64    // the group of one that wants a successor
	var candidates, preferred bool
	for name, p := range e.peers {
		switch {
		case p.Group == 0:
			candidates, preferred = candidates || p.Candidate, preferred || p.Candidate && name < e.self.Worker
		case e.self.Group != 0 && p.Group != e.self.Group: // it is evicted once it hears of this one
		case !p.Candidate:
			leaving = max(leaving, p.Group)
		case staying == nil || name < staying.Worker:
			staying = p
		}
	}
	switch taking := e.self.Group != 0; {
	case taking && e.self.Candidate && (staying == nil || e.self.Worker < staying.Worker),
		taking && !e.self.Candidate && staying == nil && candidates:
		return e.self.Group, false
	case taking || !e.self.Candidate || staying != nil || preferred:
		return 0, false
	case leaving != 0:
		return leaving, false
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
