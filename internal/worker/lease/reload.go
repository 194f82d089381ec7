package lease

import (
	"context"
	"maps"
	"slices"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// A reload changes the table's version while every member stays, with its partitions. Whichever worker writes first
// decides the round, for the new version or against it, and the others read what was decided.

// reloadDecision is the latest round of a reload that the table has decided.
type reloadDecision struct {
	Round     uint64 `json:"round"`
	Committed bool   `json:"committed,omitempty"`
}

// Ballot is a worker's vote for a new version, from then until it knows the decision.
type Ballot struct {
	manager   *Manager
	round     uint64
	version   plan.Version
	committed chan bool

	// The manager's lock guards these.
	decide bool
	voters []string
}

// Vote must come before the other workers hear of this one's vote: from then on, a table with the new version is its own.
// The caller must then call [Ballot.Decide].
func (m *Manager) Vote(round uint64, version plan.Version) *Ballot {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ballot = &Ballot{manager: m, round: round, version: version, committed: make(chan bool, 1)}
	return m.ballot
}

// Decide reports whether the new version is committed. If no worker has decided yet, it commits provided that voters has every member.
// It outlasts an outage, and returns false if ctx ends first.
func (b *Ballot) Decide(ctx context.Context, voters []string) bool {
	m := b.manager
	if !m.shared {
		return voters != nil
	}
	m.mu.Lock()
	b.decide, b.voters = true, voters
	m.mu.Unlock()
	lifecycle.Signal(m.renewNow)
	select {
	case committed := <-b.committed:
		return committed
	case <-ctx.Done():
		return false
	}
}

// LastReload returns the latest round that the table had decided at the latest renewal.
func (m *Manager) LastReload() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stored.Reload.Round
}

// followReload takes the decision on this worker's ballot from a table that was stored, and with it the new version.
// A replica that lags may still give the version before, which must not pass for that of other workers.
func (r *renewer) followReload(t *table) {
	if (t.Epoch == r.reloadEpoch || t.Epoch == 0) && t.Reload.Round < r.reloadRound {
		t.Version, t.Reload = r.version, reloadDecision{Round: r.reloadRound, Committed: true}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.ballot
	if b == nil || t.Reload.Round < b.round && (len(t.Version) == 0 || maps.Equal(t.Version, r.version)) {
		return
	}
	committed := maps.Equal(t.Version, b.version) && t.Reload != reloadDecision{Round: b.round}
	if r.ballot = nil; committed {
		r.version, r.reloadRound, r.reloadEpoch = b.version, t.Reload.Round, t.Epoch
	}
	b.committed <- committed
}

// decideReload puts the decision that this worker has asked for in the table that it is about to write.
func (r *renewer) decideReload(next *table) {
	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.ballot
	if b == nil || !b.decide {
		return
	}
	next.Reload = reloadDecision{Round: b.round, Committed: next.Replacement == nil}
	for worker := range next.Workers {
		next.Reload.Committed = next.Reload.Committed && slices.Contains(b.voters, worker)
	}
	if next.Reload.Committed {
		next.Version = b.version
	}
}
