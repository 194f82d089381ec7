package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// startLimit is how long replaced workers stay for a new version whose partitions have not all started.
const startLimit = 2 * time.Minute

// ErrInterrupted says that the members, their version or the leader have changed, so a replacement has to begin again.
var ErrInterrupted = errors.New("the running workers changed meanwhile")

// ErrNotReplaced begins the error of a worker that leaves those of another version running.
var ErrNotReplaced = errors.New("cannot replace the running version, which goes on")

// Role is a worker's part in a replacement.
type Role int

// The roles.
const (
	Member    Role = iota // it is in the table, or has yet to read that
	Candidate             // it waits to replace the members
	Leader                // it is the candidate that asks them, and commits
	Outgoing              // it has been replaced, but comes back if the new members go before their partitions have started
	Replaced              // for good
)

// View is what a worker knows of a replacement, from the latest table that it has read.
type View struct {
	Role    Role
	Step    uint64          // names Request; zero if none is open
	Request json.RawMessage // the leader's

	Capacity    map[string]int  // by stage, how many partitions the candidates can own together
	Inheritance json.RawMessage // what the leader gave to Commit, until all partitions have started
}

// proposal is a write that the leader wants made: a request, a commit or a refusal.
type proposal struct {
	request json.RawMessage
	refusal string
	commits bool
	pending []string

	step    uint64 // of a request once it is in the table, or of the request that a commit follows
	answers map[string]json.RawMessage
	done    chan error
}

// replacing is a manager's part of a replacement. The manager's lock guards it.
type replacing struct {
	view     View
	viewed   chan struct{} // closed when view is next set
	answer   *answer
	proposal *proposal
	step     uint64 // of the leader's last request
	prepared bool
}

// Replacement returns the worker's view, and a channel that is closed when there is a later one.
func (m *Manager) Replacement() (View, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.replacing.viewed == nil {
		m.replacing.viewed = make(chan struct{})
	}
	return m.replacing.view, m.replacing.viewed
}

// setView is called under the manager's lock.
func (m *Manager) setView(role Role, t table) {
	v := View{Role: role}
	if r := t.Replacement; r.committed() {
		v.Inheritance = r.Request
	} else if r != nil {
		v.Step, v.Request, v.Capacity = r.Step, r.Request, map[string]int{}
		for _, candidate := range r.Candidates {
			for stage, partitions := range candidate.Capacity {
				v.Capacity[stage] += partitions
			}
		}
	}
	if m.replacing.view = v; m.replacing.viewed != nil {
		close(m.replacing.viewed)
		m.replacing.viewed = nil
	}
}

func (m *Manager) show(role Role, t table) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.setView(role, t)
}

func (m *Manager) role() Role {
	view, _ := m.Replacement()
	return view.Role
}

// Answer stores a member's answer to a request. From then on the leader may commit.
func (m *Manager) Answer(step uint64, body json.RawMessage) {
	a := &answer{Step: step, Body: body}
	if m.opts.Origin != nil {
		a.Origin = m.opts.Origin()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.replacing.answer, m.released = a, true
	lifecycle.Signal(m.renewNow)
}

// Withdraw takes a member's answer back. A lease that is granted after the call shows that no commit came first.
func (m *Manager) Withdraw() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.replacing.answer = nil
}

// Prepare says that a candidate has passed its own checks. Until then its capacity does not count.
func (m *Manager) Prepare() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.replacing.prepared = true
	lifecycle.Signal(m.renewNow)
}

// Ask puts the leader's request to the members, and returns their answers by name. It does not wait for one that has died.
func (m *Manager) Ask(ctx context.Context, request json.RawMessage) (map[string]json.RawMessage, error) {
	p := &proposal{request: request}
	if err := m.propose(ctx, p); err != nil {
		return nil, err
	}
	return p.answers, nil
}

// Commit makes the candidates the members, if the answers to the last request all stand.
// They get inheritance in their views, and the former members stay, until some partitions have all started.
func (m *Manager) Commit(ctx context.Context, inheritance json.RawMessage, partitions []Partition) error {
	p := &proposal{commits: true, request: inheritance}
	for _, partition := range partitions {
		p.pending = append(p.pending, partition.String())
	}
	return m.propose(ctx, p)
}

// Refuse ends the leader's replacement, and has the other candidates fail with the same cause.
func (m *Manager) Refuse(ctx context.Context, cause error) {
	ctx, cancel := context.WithTimeout(ctx, renewalTimeout)
	defer cancel()
	_ = m.propose(ctx, &proposal{refusal: cause.Error()}) // or else the next leader finds the cause for itself
}

func (m *Manager) propose(ctx context.Context, p *proposal) error {
	p.done = make(chan error, 1)
	m.mu.Lock()
	if m.replacing.proposal = p; p.commits {
		p.step = m.replacing.step
	}
	m.mu.Unlock()
	lifecycle.Signal(m.renewNow)
	for view, next := m.Replacement(); view.Role == Leader; view, next = m.Replacement() {
		select {
		case err := <-p.done:
			return err
		case <-next:
		case err := <-m.failed:
			m.fail(err)
			return err
		case <-ctx.Done():
			m.conclude(p, nil)
			return context.Cause(ctx)
		}
	}
	m.conclude(p, ErrInterrupted)
	return <-p.done
}

// conclude gives a proposal its result, unless it has one.
func (m *Manager) conclude(p *proposal, result error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.replacing.proposal == p {
		m.replacing.proposal, m.replacing.step = nil, p.step
		p.done <- result
	}
}

// stand is the renewal of a worker that is to replace the members, of which some run for certain.
func (r *renewer) stand(ctx context.Context, read storedTable, c claim, running []string) error {
	if err := r.mayReplace(read.table, running); err != nil {
		return err
	}
	r.mu.Lock()
	p := r.replacing.proposal
	if !r.replacing.prepared {
		c.stages = nil
	}
	r.mu.Unlock()
	next, admitted := read.withCandidate(c, &r.detector)
	if !admitted {
		r.show(Candidate, table{})
		r.warnings.Warn("waiting for another replacement to end")
		return nil
	}
	role, news := Candidate, read.Replacement == nil || len(read.Replacement.Candidates[r.worker].Capacity) != len(c.stages)
	var concluded bool
	var result error
	if next.Replacement.Leader == r.worker {
		if role = Leader; p != nil {
			next, concluded, result = r.advance(next, p)
			news = news || next.Replacement.Step != read.Replacement.Step || next.Replacement.Refusal != ""
		}
	}
	r.joined = true
	if _, err := r.writeWithPadding(ctx, next, read.revision, true); err != nil {
		return err
	}
	if r.last = next; news {
		r.wakeOthers(ctx)
	}
	if concluded {
		r.conclude(p, result)
	}
	if next.Replacement.committed() {
		return errConflict // so that a member's renewal follows at once
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stored.Epoch = next.Epoch // package conflict can now tell that it shares the members' table
	close(r.validity.Swap(&validity{until: time.Now(), renewed: make(chan struct{})}).renewed)
	r.setView(role, next)
	return nil
}

// advance returns the table with the leader's proposal, and whether storing that concludes the proposal.
func (r *renewer) advance(t table, p *proposal) (_ table, concluded bool, result error) {
	open := t.Replacement
	answers, all := t.answers(&r.detector)
	switch asked := p.step != 0 && p.step == open.Step; {
	case p.refusal != "":
		open.Refusal, open.Step, open.Request = p.refusal, 0, nil
		return t, true, nil
	case p.commits && asked && all:
		return t.commit(r.version, r.opts.Duration, p.request, p.pending, time.Now()), true, nil
	case p.commits:
		return t, true, ErrInterrupted
	case asked:
		p.answers = answers
		return t, all, nil
	}
	t.Latest++
	r.mu.Lock()
	defer r.mu.Unlock()
	p.step, open.Step, open.Request = t.Latest, t.Latest, p.request
	return t, false, nil
}

// mayReplace returns why this worker must leave the members alone, if it must.
func (r *renewer) mayReplace(t table, running []string) error {
	if open := t.Replacement; open != nil && open.Refusal != "" {
		if _, concerned := open.Candidates[r.worker]; concerned {
			return fmt.Errorf("%w: %s", ErrNotReplaced, open.Refusal)
		}
	}
	if earlier := slices.DeleteFunc(slices.Clone(running), func(name string) bool { return t.Workers[name].Replaceable }); len(earlier) > 0 {
		return fmt.Errorf("%w: %s runs an earlier release of Ringbus, which does not know --replace. This once, stop all its workers with SIGTERM, and then start the new ones",
			ErrNotReplaced, strings.Join(earlier, ", "))
	}
	if !r.joined && t.Replaced.bars(r.version.Digest(), r.opts.Origin()) {
		return fmt.Errorf("%w: this version was replaced, and seems to have been restarted with --replace still on, so the two would take turns for ever. "+
			"Give this worker the new files, or stop restarting it. To go back to this version on purpose, touch its pipeline file first, or stop the running workers", ErrNotReplaced)
	}
	return nil
}

// followSuccessors is the renewal of a worker that has been replaced. It only writes to undo that.
func (r *renewer) followSuccessors(ctx context.Context, read storedTable) error {
	if !read.Replacement.committed() || !read.Replacement.Before.has(r.worker) {
		r.show(Replaced, table{})
		return nil
	}
	r.show(Outgoing, table{})
	if slices.ContainsFunc(slices.Collect(maps.Keys(read.Workers)), func(name string) bool { return !r.detector.expired(name, read.Lease) }) {
		return nil
	}
	if _, err := r.writeWithPadding(ctx, read.undone(), read.revision, true); err != nil {
		return err
	}
	r.wakeOthers(ctx)
	return errConflict // so that a member's renewal follows at once
}

// overdue reports that a committed replacement has waited too long for its partitions to start.
func (r *renewer) overdue(t table) bool {
	if !t.Replacement.committed() {
		r.committedAt = time.Time{}
	} else if r.committedAt.IsZero() {
		r.committedAt = time.Now()
	}
	return !r.committedAt.IsZero() && time.Since(r.committedAt) > startLimit
}

// MarkStarted notes that the partition runs, or would but for an order. It lets the workers that this one has replaced go.
func (l *Lease) MarkStarted() {
	m := l.manager
	m.mu.Lock()
	defer m.mu.Unlock()
	if !l.started && m.stored.Replacement.committed() {
		m.released = true
		lifecycle.Signal(m.renewNow)
	}
	l.started = true
}
