// Package reload makes the workers of a pipeline change to a new version together, or not at all.
//
// It is a two-phase commit with no coordinator. Any worker opens a round, and the others join it. Each reads its own files,
// and then all go through the same steps, none starting one before all have finished the one before. The last step is a
// worker's vote. One that cannot go on refuses, which ends the round everywhere.
//
// A worker repeats its whole [report] while a round is open, so a lost message costs only time, and silence shows a
// worker that has died. Of two rounds the higher goes on, and serves the triggers of both.
//
// A worker that has voted never decides alone to go back. It asks [Change.Decide], which is one compare-and-set of the
// lease table. Without JetStream nothing is stored, and a worker that hears every vote commits.
package reload

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

const (
	roundLimit     = 15 * time.Minute // a compiler may be slow
	maxReasonBytes = 8 << 10
)

var (
	errSuperseded = errors.New("another reload has begun")
	// ErrStopping is why a worker that is stopping does not reload.
	ErrStopping = errors.New("the worker is stopping")
)

// Result is how a reload has ended.
type Result string

// The results.
const (
	Reloaded  Result = "reloaded"
	Unchanged Result = "unchanged"
	Refused   Result = "refused"
)

// Outcome is the end of one round. `worker ctl` prints it as JSON.
type Outcome struct {
	Result    Result    `json:"result"`
	Round     uint64    `json:"round"` // higher for a later reload
	At        time.Time `json:"at"`
	Version   string    `json:"version"`             // that runs afterwards
	Changes   []string  `json:"changes,omitempty"`   // from the version before, if it was reloaded
	Reason    string    `json:"reason,omitempty"`    // of a refusal
	Transient bool      `json:"transient,omitempty"` // a later try may succeed with no change to the files
}

// transientError marks a refusal that a later try with the same files may not meet.
type transientError struct{ error }

// TryAgain returns err as a refusal that a later try may not meet.
func TryAgain(err error) error { return transientError{err} }

func (e transientError) Unwrap() error { return e.error }

// Proposal is what a worker has found in its files.
type Proposal struct {
	Version string   `json:"version"`
	Changes []string `json:"changes,omitempty"` // empty if it runs just that
}

// Change is one worker's part in a round.
type Change interface {
	Proposal() Proposal
	// Steps must be as many on each worker that proposes the same version.
	Steps() []Step
	// Decide reports whether the new version is committed. voters is nil unless every worker has voted, and then this worker is
	// for going back. It is called once the last step has succeeded, and ctx ends only when the partitions have.
	Decide(ctx context.Context, voters []string) bool
	// Finish changes to the new version or goes back, ends any pause, and frees what is not needed.
	Finish(commit bool)
}

// Step is work that every worker must finish before any goes on.
type Step struct {
	Do     func(context.Context) error
	Pauses bool // partitions may be paused or kept from starting, so the round waits for no worker that is silent, joins or leaves
}

// Options is what a [Reloader] needs of its worker.
type Options struct {
	Worker string
	Lease  time.Duration
	Log    *slog.Logger

	Read      func(ctx context.Context, round uint64) (Change, error)
	Running   func() string   // the version
	Members   func() []string // the workers in the lease table, if there is one
	LastRound func() uint64   // that the lease table has decided
	Publish   func(context.Context, []byte)
}

// Reloader is one worker's side of the protocol.
type Reloader struct {
	opts  Options
	peers *peers
	done  chan struct{} // closed once Run has returned

	mu       sync.Mutex
	triggers []chan Outcome // that no round has taken yet
	last     *Outcome
	counts   map[Result]uint64
}

// New returns a reloader that hears other workers at once, and acts from Run on.
func New(opts Options) *Reloader {
	return &Reloader{opts: opts, peers: newPeers(opts), done: make(chan struct{}), counts: map[Result]uint64{}}
}

// Trigger has every worker read its files, and returns the outcome. If ctx ends first, the reload goes on.
func (r *Reloader) Trigger(ctx context.Context) (Outcome, error) {
	outcome := make(chan Outcome, 1)
	r.mu.Lock()
	r.triggers = append(r.triggers, outcome)
	r.mu.Unlock()
	lifecycle.Signal(r.peers.changed)
	select {
	case o := <-outcome:
		return o, nil
	case <-r.done:
		return Outcome{}, ErrStopping
	case <-ctx.Done():
		return Outcome{}, fmt.Errorf("the reload is still under way: %w", context.Cause(ctx))
	}
}

// Last returns the outcome of the latest round that this worker was in, or nil.
func (r *Reloader) Last() *Outcome {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.last
}

// Count returns how many rounds have ended with a result.
func (r *Reloader) Count(result Result) uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts[result]
}

// Run takes part in rounds until stopping is closed. ctx must last as long as the worker's partitions do.
func (r *Reloader) Run(ctx context.Context, stopping <-chan struct{}) {
	defer close(r.done)
	defer r.peers.send(ctx)()
	var triggers []chan Outcome
	for !lifecycle.Reached(stopping) && ctx.Err() == nil {
		r.mu.Lock()
		triggers, r.triggers = append(triggers, r.triggers...), nil
		r.mu.Unlock()
		round := r.peers.nextRound(len(triggers) > 0)
		if round == 0 {
			select {
			case <-r.peers.changed:
			case <-stopping:
			case <-ctx.Done():
			}
			continue
		}
		if outcome, final := r.runRound(ctx, stopping, round); final {
			r.record(outcome)
			for _, trigger := range triggers {
				trigger <- outcome
			}
			triggers = nil
		}
	}
}

func (r *Reloader) record(o Outcome) {
	switch log := r.opts.Log.With("version", o.Version); o.Result {
	case Reloaded:
		log.Info("reloaded the pipeline", "changes", strings.Join(o.Changes, "; "))
	case Unchanged:
		log.Info("the pipeline's files have not changed")
	default:
		log.Error("the reload was refused, and the version before runs on", "cause", o.Reason)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last = &o
	r.counts[o.Result]++
}

// runRound returns once every worker runs the version that was decided. The outcome is not final if a higher round has taken over.
func (r *Reloader) runRound(life context.Context, stopping <-chan struct{}, round uint64) (o Outcome, final bool) {
	ctx, cancel := context.WithCancelCause(life)
	defer cancel(nil)
	go func() {
		select {
		case <-stopping:
			cancel(TryAgain(ErrStopping))
		case <-time.After(roundLimit):
			cancel(fmt.Errorf("it has taken more than %s", roundLimit))
		case <-ctx.Done():
		}
	}()
	r.peers.join(round)
	o, err := r.change(life, ctx, round)
	if err != nil {
		_, transient := errors.AsType[transientError](err)
		o = Outcome{Result: Refused, Reason: strings.ToValidUTF8(fmt.Sprintf("%.*s", maxReasonBytes, err.Error()), "?"), Transient: transient}
	}
	o.Round, o.At, o.Version = round, time.Now().UTC(), r.opts.Running()
	superseded := errors.Is(err, errSuperseded)
	r.peers.update(func(own *report) { own.Outcome, own.Superseded = &o, superseded })
	if o.Result == Reloaded {
		r.peers.awaitFinished(ctx)
	}
	return o, !superseded
}

// change goes through one round. ctx ends when the worker begins to stop, and life when it has.
func (r *Reloader) change(life, ctx context.Context, round uint64) (_ Outcome, err error) {
	c, err := r.opts.Read(ctx, round)
	if err != nil {
		return Outcome{}, r.own(ctx, err)
	}
	committed := false
	defer func() { c.Finish(committed) }()
	r.peers.update(func(own *report) { own.Proposal, own.Steps = c.Proposal(), 1 })
	reports, err := r.peers.await(ctx, nil)
	if err != nil {
		return Outcome{}, err
	}
	changes, err := agreedChanges(reports)
	if err != nil || changes == nil {
		return Outcome{Result: Unchanged}, err
	}
	var voters []string // fixed from the first step that pauses on
	steps := c.Steps()
	for i, step := range steps {
		if step.Pauses && voters == nil {
			voters = workersOf(reports)
		}
		if err := step.Do(ctx); err != nil {
			return Outcome{}, r.own(ctx, err)
		}
		r.peers.update(func(own *report) { own.Steps++ })
		if reports, err = r.peers.await(ctx, voters); err == nil {
			_, err = agreedChanges(reports) // a worker may have joined
		}
		if err != nil && i < len(steps)-1 {
			return Outcome{}, err
		}
	}
	if voters = workersOf(reports); err != nil && !r.peers.committed(round) {
		voters = nil
	}
	if committed = c.Decide(life, voters); committed {
		return Outcome{Result: Reloaded, Changes: changes}, nil
	}
	if err == nil {
		err = TryAgain(errors.New("a worker has joined, has come with --replace, or has given up waiting for the others; try again"))
	}
	return Outcome{}, err
}

// own returns this worker's refusal, as the others are to show it.
func (r *Reloader) own(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if len(r.peers.members()) > 1 {
		return fmt.Errorf("on %s: %w", r.opts.Worker, err)
	}
	return err
}

// agreedChanges returns what the workers would change, or nil if none would change anything.
func agreedChanges(reports []report) (changes []string, _ error) {
	var versions, found []string
	for _, r := range reports {
		if !slices.Contains(versions, r.Version) {
			what := "which it runs already"
			if len(r.Changes) > 0 {
				what = "in which " + strings.Join(r.Changes, ", ")
			}
			versions, found = append(versions, r.Version), append(found, fmt.Sprintf("%s has version %s, %s", r.Worker, r.Version, what))
		}
		if len(r.Changes) > len(changes) {
			changes = r.Changes
		}
	}
	if len(versions) > 1 { // the worker with other files may leave, and no file would change to show that
		return nil, TryAgain(fmt.Errorf("the workers' files disagree: %s. Give all workers the same files and variables, and reload again", strings.Join(found, "; ")))
	}
	return changes, nil
}

func workersOf(reports []report) []string {
	workers := []string{}
	for _, r := range reports {
		workers = append(workers, r.Worker)
	}
	return workers
}
