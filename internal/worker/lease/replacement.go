package lease

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
)

// Workers of one version replace those of another through the table, so each step is atomic with the leases:
//
//  1. The new workers enter as candidates. They have heartbeats, but no leases. The first is the leader.
//  2. The leader puts requests to the members, one at a time, and each member stores its answer. Package worker gives them meaning.
//  3. The leader commits: one write changes the version, and makes the candidates the only members.
//     It needs every member's answer to the last request, so a member that has withdrawn its answer can safely go on.
//  4. The former members watch the table until each partition has started under the new version.
//     If all the new members go before that, they put the table back as it was.
//
// This file has the changes to the table, and does no I/O.

const (
	// candidateTimeout is the longest silence of a candidate, however long a lease is: the members may be waiting for it, and it owns nothing.
	candidateTimeout = 5 * time.Second

	// maxFormer bounds the replaced workers that the table remembers, beside those of the latest replacement.
	maxFormer = 32

	// Two versions that replace each other maxTurns times, each within turnInterval, are taken to be restarted by supervisors.
	// The number is even, so the version that came second stays.
	maxTurns     = 20
	turnInterval = 10 * time.Minute
)

// replacement is one that is under way.
type replacement struct {
	Version    string            `json:"version"` // the digest of the new one
	Candidates map[string]member `json:"candidates,omitempty"`
	Leader     string            `json:"leader,omitempty"`
	Step       uint64            `json:"step,omitempty"`    // names Request; it differs for each
	Request    json.RawMessage   `json:"request,omitempty"` // after the commit, what the leader has left for the new members
	Refusal    string            `json:"refusal,omitempty"` // why the leader has given up, which holds for all candidates

	// The commit sets these.
	Before  *table   `json:"before,omitempty"`
	Pending []string `json:"pending,omitempty"` // the partitions that have not started
}

func (r *replacement) committed() bool { return r != nil && r.Before != nil }

// answer is a member's answer to one request.
type answer struct {
	Step   uint64          `json:"step"`
	Body   json.RawMessage `json:"body"`
	Origin string          `json:"origin,omitempty"` // see Options.Origin
}

// history is what the table remembers of finished replacements.
type history struct {
	Former  []formerMember `json:"former"`  // the oldest first
	Version string         `json:"version"` // the digest of the one that was replaced last
	At      time.Time      `json:"at"`
	Turns   int            `json:"turns,omitempty"` // how often in a row the version replaced last has come back
}

type formerMember struct {
	Worker string `json:"worker"`
	Origin string `json:"origin,omitempty"`
}

func (h history) lists(worker string) bool {
	return slices.ContainsFunc(h.Former, func(f formerMember) bool { return f.Worker == worker })
}

// bars reports whether a worker of some version and origin looks like a replaced one that was restarted.
func (h history) bars(version, origin string) bool {
	return h.Version == version && h.Turns >= maxTurns ||
		origin != "" && slices.ContainsFunc(h.Former, func(f formerMember) bool { return f.Origin == origin })
}

func (t *table) has(worker string) bool {
	_, present := t.Workers[worker]
	return present
}

// heartbeats returns the members and the candidates.
func (t *table) heartbeats() map[string]member {
	if t.Replacement == nil || len(t.Replacement.Candidates) == 0 {
		return t.Workers
	}
	all := maps.Clone(t.Replacement.Candidates)
	maps.Copy(all, t.Workers)
	return all
}

// withoutCandidates returns a replacement less the candidates that have gone, or nil if it is over. It leaves r as it is.
func (r *replacement) withoutCandidates(gone func(worker string) bool) *replacement {
	if r == nil || r.committed() {
		return r
	}
	next := *r
	next.Candidates = maps.Clone(r.Candidates)
	maps.DeleteFunc(next.Candidates, func(worker string, _ member) bool { return gone(worker) })
	if _, stays := next.Candidates[next.Leader]; !stays {
		next.Leader, next.Step, next.Request = "", 0, nil
	}
	if len(next.Candidates) == 0 {
		return nil
	}
	return &next
}

// carryReplacement gives t the replacement of the table before it, as a member's renewal leaves that.
func (t *table) carryReplacement(before table, c claim, others *failureDetector) {
	if t.Replaced = before.Replaced; !maps.Equal(before.Version, t.Version) {
		return
	}
	t.Replacement = before.Replacement.withoutCandidates(func(worker string) bool { return others.expired(worker, min(before.Lease, candidateTimeout)) })
	if !t.Replacement.committed() {
		return
	}
	next := *t.Replacement
	next.Pending = slices.DeleteFunc(slices.Clone(next.Pending), func(p string) bool { return slices.Contains(c.started, p) })
	if t.Replacement = &next; len(next.Pending) == 0 || c.overdue {
		t.Replacement = nil
	}
}

// withCandidate returns the table after a candidate's renewal. It reports false if the worker must wait for another replacement to end.
func (t table) withCandidate(c claim, others *failureDetector) (table, bool) {
	version := c.version.Digest()
	r := t.Replacement.withoutCandidates(func(worker string) bool {
		return worker != c.worker && others.expired(worker, min(t.Lease, candidateTimeout))
	})
	if r == nil {
		r = &replacement{Version: version, Candidates: map[string]member{}}
	}
	if r.committed() || r.Version != version || r.Refusal != "" {
		return t, false
	}
	r.Candidates[c.worker] = c.entryIn(table{})
	if r.Leader == "" {
		r.Leader = c.worker
	}
	t.Replacement = r
	return t, true
}

// answers returns what the members have answered to the present request, and whether all that are alive have.
func (t table) answers(others *failureDetector) (bodies map[string]json.RawMessage, all bool) {
	bodies, all = map[string]json.RawMessage{}, true
	for name, m := range t.Workers {
		switch {
		case others.expired(name, t.Lease):
		case m.Answer != nil && m.Answer.Step == t.Replacement.Step:
			bodies[name] = m.Answer.Body
		default:
			all = false
		}
	}
	return bodies, all
}

// commit returns the table in which the candidates have replaced the members.
func (t table) commit(version plan.Version, lease time.Duration, message json.RawMessage, pending []string, now time.Time) table {
	before := table{Version: t.Version, Lease: t.Lease, Workers: map[string]member{}, Partitions: t.Partitions, Replaced: t.Replaced}
	former := t.Replaced.Former
	h := history{Former: slices.Clone(former[max(len(former)-maxFormer, 0):]), Version: t.Version.Digest(), At: now}
	if t.Replaced.Version == version.Digest() && now.Sub(t.Replaced.At) < turnInterval {
		h.Turns = t.Replaced.Turns + 1
	}
	for _, name := range slices.Sorted(maps.Keys(t.Workers)) {
		m, f := t.Workers[name], formerMember{Worker: name}
		if m.Answer != nil {
			f.Origin, m.Answer = m.Answer.Origin, nil
		}
		before.Workers[name], h.Former = m, append(h.Former, f)
	}
	return table{
		Version: version, Lease: lease, Workers: t.Replacement.Candidates, Latest: t.Latest, Epoch: t.Epoch, Reload: t.Reload, Orders: t.Orders, Replaced: h,
		Replacement: &replacement{Version: t.Replacement.Version, Request: message, Before: &before, Pending: pending},
	}
}

// undone returns the table as it was before a commit. Incarnations, rounds of reloads and orders do not go back.
func (t table) undone() table {
	before := *t.Replacement.Before
	before.Latest, before.Epoch, before.Reload, before.Orders = t.Latest, t.Epoch, t.Reload, t.Orders
	return before
}
