package reload

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

const (
	repeatInterval = 100 * time.Millisecond // of a report, while its round is open
	pollInterval   = 20 * time.Millisecond  // of the members, while a round waits
	pausedSilence  = 2 * time.Second        // after which a round that may have paused partitions ends
	presenceLife   = 3 * time.Second        // three of the announcements that every worker makes
)

// report is all that a worker says of its latest round. Workers of other releases read it, so its keys must not change.
type report struct {
	Worker string `json:"worker"`
	Round  uint64 `json:"round"`
	Steps  int    `json:"steps"` // that it has finished, with the reading of its files as the first
	Proposal

	Outcome    *Outcome `json:"outcome,omitempty"` // nil while the round is open
	Superseded bool     `json:"superseded,omitempty"`
	Committed  uint64   `json:"committed,omitempty"` // the latest round that it has committed

	heardAt time.Time
}

// message sets a report apart from the other messages on its subject.
type message struct {
	Reload report `json:"reload"`
}

var messagePrefix = []byte(`{"reload":`)

// peers exchanges reports with the other workers, and tells when they have all finished a step.
type peers struct {
	opts    Options
	changed chan struct{} // signalled for the one goroutine that runs rounds
	unsent  chan struct{} // signalled when own is to be sent

	mu       sync.Mutex
	own      report // its heardAt is when the worker joined the round
	reports  map[string]report
	unleased map[string]time.Time // when each worker outside the lease table last announced itself
}

func newPeers(opts Options) *peers {
	return &peers{
		opts: opts, changed: make(chan struct{}, 1), unsent: make(chan struct{}, 1),
		own: report{Worker: opts.Worker, Outcome: &Outcome{}}, reports: map[string]report{}, unleased: map[string]time.Time{},
	}
}

// Receive takes any message on the subject that reports are published on. It does not wait.
func (r *Reloader) Receive(data []byte) {
	var m message
	p := r.peers
	if !bytes.HasPrefix(data, messagePrefix) || json.Unmarshal(data, &m) != nil || m.Reload.Worker == p.opts.Worker {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	heard := m.Reload
	if heard.Outcome == nil && heard.Round <= p.own.Round && p.own.Outcome != nil { // it has missed the end
		lifecycle.Signal(p.unsent)
	}
	heard.heardAt = time.Now()
	p.reports[heard.Worker] = heard
	lifecycle.Signal(p.changed)
}

// NoteUnleased says that a worker runs which is not in this one's lease table. It takes part in reloads while this is repeated.
func (r *Reloader) NoteUnleased(worker string) {
	p := r.peers
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.unleased, func(_ string, at time.Time) bool { return time.Since(at) > presenceLife })
	p.unleased[worker] = time.Now()
}

// members returns the workers of the pipeline, this one too, sorted.
func (p *peers) members() []string {
	all := append(p.opts.Members(), p.opts.Worker)
	p.mu.Lock()
	defer p.mu.Unlock()
	for worker, at := range p.unleased {
		if time.Since(at) <= presenceLife {
			all = append(all, worker)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// send publishes this worker's report whenever that is due, until stop is called.
func (p *peers) send(ctx context.Context) (stop func()) {
	stopped := make(chan struct{})
	var sender sync.WaitGroup
	sender.Go(func() {
		var repeat <-chan time.Time
		for {
			select {
			case <-p.unsent:
			case <-repeat:
			case <-stopped:
				if len(p.unsent) == 0 {
					return
				}
				<-p.unsent
			}
			p.mu.Lock()
			own, heard := p.own, len(p.reports) > 0
			p.mu.Unlock()
			if repeat = nil; own.Outcome == nil {
				repeat = time.After(repeatInterval)
			}
			if heard || len(p.members()) > 1 { // a lone worker needs no permission for this
				data, _ := json.Marshal(message{own}) // nothing in it can fail to encode
				p.opts.Publish(ctx, data)
			}
		}
	})
	return func() { close(stopped); sender.Wait() }
}

func (p *peers) update(change func(own *report)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if change(&p.own); p.own.Outcome != nil && p.own.Outcome.Result == Reloaded {
		p.own.Committed = p.own.Round
	}
	lifecycle.Signal(p.unsent)
}

// nextRound returns the open round that this worker is to join or, if there is none and it was triggered, a new one. Otherwise it returns 0.
func (p *peers) nextRound(triggered bool) uint64 {
	decided := p.opts.LastRound()
	p.mu.Lock()
	defer p.mu.Unlock()
	highest, open := max(p.own.Round, decided), uint64(0)
	for worker, r := range p.reports {
		if highest = max(highest, r.Round); r.Outcome == nil && time.Since(r.heardAt) < pausedSilence {
			open = max(open, r.Round)
		}
		if time.Since(r.heardAt) > roundLimit {
			delete(p.reports, worker)
		}
	}
	switch {
	case open == highest && open > p.own.Round:
		return open
	case triggered: // by the clock, a worker that has just started gets above the others' rounds at the first try
		return max(highest+1, uint64(time.Now().UnixMicro()))
	}
	return 0
}

func (p *peers) join(round uint64) {
	p.update(func(own *report) {
		*own = report{Worker: own.Worker, Round: round, Committed: own.Committed, heardAt: time.Now()}
	})
}

// await returns the members' reports once all have finished as many steps as this worker. If voters is not nil, the members must be those.
func (p *peers) await(ctx context.Context, voters []string) ([]report, error) {
	for {
		members := p.members()
		reports, err := p.tally(members, voters != nil)
		switch {
		case voters != nil && !slices.Equal(members, voters):
			return nil, TryAgain(errors.New("a worker has joined or left during the reload; try again"))
		case err != nil || len(reports) == len(members):
			return reports, err
		}
		if err := p.wait(ctx); err != nil {
			return nil, fmt.Errorf("on %s: %w", p.opts.Worker, err)
		}
	}
}

func (p *peers) wait(ctx context.Context) error {
	select {
	case <-p.changed:
	case <-time.After(pollInterval):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// tally returns the reports of those members that have got as far as this worker, or why the round cannot go on.
func (p *peers) tally(members []string, paused bool) (reports []report, _ error) {
	limit := 2*p.opts.Lease + presenceLife // by then a dead worker is no member
	if paused {
		limit = pausedSilence
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, worker := range members {
		r := p.reports[worker]
		if worker == p.own.Worker {
			r = p.own
		}
		switch current := r.Round == p.own.Round; {
		case r.Round > p.own.Round || current && r.Superseded:
			return nil, errSuperseded
		case current && r.Outcome != nil && r.Outcome.Transient:
			return nil, TryAgain(errors.New(r.Outcome.Reason))
		case current && r.Outcome != nil && r.Outcome.Result == Refused:
			return nil, errors.New(r.Outcome.Reason)
		case current && r.Steps >= p.own.Steps:
			reports = append(reports, r)
		case current && r.Outcome != nil:
			return nil, TryAgain(fmt.Errorf("%s has finished the reload without %s; try again", worker, p.own.Worker))
		case p.silence(r) > limit:
			return nil, TryAgain(fmt.Errorf("%s has not answered for %s: it is dead, frozen, stopping or of a release that cannot reload", worker, limit))
		}
	}
	return reports, nil
}

// silence counts only within the present round. The caller holds the lock.
func (p *peers) silence(r report) time.Duration {
	return min(time.Since(r.heardAt), time.Since(p.own.heardAt))
}

// committed reports whether another worker has committed a round.
func (p *peers) committed(round uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(p.reports)), func(r report) bool { return r.Committed == round })
}

// awaitFinished returns once no worker that still answers is in the present round.
func (p *peers) awaitFinished(ctx context.Context) {
	busy := func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return slices.ContainsFunc(slices.Collect(maps.Values(p.reports)), func(r report) bool {
			return r.Round == p.own.Round && r.Outcome == nil && time.Since(r.heardAt) < pausedSilence
		})
	}
	for busy() && p.wait(ctx) == nil {
		continue
	}
}
