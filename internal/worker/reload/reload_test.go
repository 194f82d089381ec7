package reload

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// simulation is some workers on a bus that loses and delays messages, with a lease table.
type simulation struct {
	mu      sync.Mutex
	random  *rand.Rand
	faulty  bool // steps fail, and messages are lost
	files   string
	workers []*simulatedWorker

	version string // in the table, like decided
	decided map[uint64]bool
	last    uint64
}

type simulatedWorker struct {
	*Reloader
	name, running string
	paused, dead  bool
}

type simulatedChange struct {
	*simulation
	worker   *simulatedWorker
	round    uint64
	proposal Proposal
}

func (s *simulation) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// chance reports a fault, one time in so many.
func (s *simulation) chance(in int) (happens bool) {
	s.locked(func() { happens = s.faulty && s.random.IntN(in) == 0 })
	return happens
}

func (s *simulation) delay(most time.Duration) {
	var d time.Duration
	s.locked(func() { d = time.Duration(s.random.Int64N(int64(most))) })
	time.Sleep(d) // on the bubble's clock
}

func (s *simulation) members() (names []string) {
	s.locked(func() {
		for _, w := range s.workers {
			if !w.dead {
				names = append(names, w.name)
			}
		}
	})
	return names
}

func (c *simulatedChange) Proposal() Proposal { return c.proposal }

func (c *simulatedChange) Steps() []Step {
	step := func(pauses bool) Step {
		return Step{Pauses: pauses, Do: func(context.Context) error {
			c.locked(func() { c.worker.paused = pauses })
			if c.delay(50 * time.Millisecond); c.chance(40) {
				return errors.New("a step has failed")
			}
			return nil
		}}
	}
	return []Step{step(false), step(true), step(true)}
}

func (c *simulatedChange) Decide(_ context.Context, voters []string) (committed bool) {
	c.delay(5 * time.Millisecond)
	members := c.members()
	c.locked(func() {
		if c.round > c.last {
			c.last, c.decided[c.round] = c.round, !slices.ContainsFunc(members, func(name string) bool { return !slices.Contains(voters, name) })
			if c.decided[c.round] {
				c.version = c.proposal.Version
			}
		}
		committed = c.decided[c.round]
	})
	return committed
}

func (c *simulatedChange) Finish(commit bool) {
	c.locked(func() {
		if c.worker.paused = false; commit {
			c.worker.running = c.proposal.Version
		}
	})
}

func (s *simulation) add(name string) {
	w := &simulatedWorker{name: name, running: s.version}
	w.Reloader = New(Options{
		Worker: name, Lease: time.Second, Log: slog.New(slog.DiscardHandler), Members: s.members,
		Running:   func() (version string) { s.locked(func() { version = w.running }); return version },
		LastRound: func() (round uint64) { s.locked(func() { round = s.last }); return round },
		Read: func(_ context.Context, round uint64) (Change, error) {
			s.delay(20 * time.Millisecond)
			c := &simulatedChange{simulation: s, worker: w, round: round}
			s.locked(func() {
				if c.proposal.Version = s.files; s.files != w.running {
					c.proposal.Changes = []string{"a change"}
				}
			})
			return c, nil
		},
		Publish: func(_ context.Context, data []byte) {
			s.delay(2 * time.Millisecond)
			for _, to := range s.workers {
				if slices.Contains(s.members(), name) && !s.chance(4) {
					to.Receive(data)
				}
			}
		},
	})
	s.workers = append(s.workers, w)
}

// disturb changes the files while every worker is triggered, and returns once all triggers are answered.
func (s *simulation) disturb(ctx context.Context, t *testing.T, turn int) {
	var all sync.WaitGroup
	all.Go(func() {
		s.delay(100 * time.Millisecond)
		dies := s.chance(5)
		s.locked(func() { s.files, s.workers[0].dead = fmt.Sprint("v", turn), s.workers[0].dead || dies })
	})
	for _, w := range s.workers[1:] {
		all.Go(func() {
			s.delay(200 * time.Millisecond)
			if _, err := w.Trigger(ctx); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
}

func TestWorkersEndEveryRoundOnOneVersion(t *testing.T) {
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			s := &simulation{random: rand.New(rand.NewPCG(seed, 0)), faulty: true, files: "v0", version: "v0", decided: map[uint64]bool{}}
			for i := range 4 {
				s.add(fmt.Sprint("w", i))
			}
			ctx, stop := context.WithTimeout(t.Context(), time.Hour)
			var running sync.WaitGroup
			defer running.Wait()
			defer stop()
			for _, w := range s.workers {
				running.Go(func() { w.Run(ctx, ctx.Done()) })
			}
			for turn := 1; turn <= 6; turn++ {
				s.disturb(ctx, t, turn)
				time.Sleep(10 * time.Second)
				s.locked(func() {
					for _, w := range s.workers {
						if !w.dead && (w.paused || w.running != s.version) {
							t.Fatalf("seed %d, turn %d: %s runs %s, and is paused: %t; the table has %s", seed, turn, w.name, w.running, w.paused, s.version)
						}
					}
				})
			}
			s.locked(func() { s.faulty, s.files = false, "last" })
			if o, err := s.workers[1].Trigger(ctx); err != nil || o.Result != Reloaded || o.Version != "last" {
				t.Errorf("seed %d: with no faults the outcome is %+v, and %v", seed, o, err)
			}
		})
	}
}
