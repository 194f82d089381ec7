package soak

import (
	"context"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/ringbus/ringbus/internal/testing/conformance"
)

// target is what a kind of fault befalls. Only one befalls the servers at a time, since three replicas survive no more.
type target int

const (
	owner  target = iota // a worker that has partitions
	parent               // one that also has executors
	cluster
)

// fault does harm, and returns once it has undone what the pipeline cannot.
type fault struct {
	kind   string
	target target
	weight int
	strike func(b blow)
}

var faults = []fault{
	{"server killed", cluster, 3, blow.kill},
	{"worker killed", owner, 6, blow.kill},
	{"worker's messages delayed", owner, 3, blow.delay},
	{"executor killed", parent, 6, blow.killExecutor},
	{"leader changed", cluster, 3, blow.stepDown},
	{"worker frozen, and thawed late", owner, 6, blow.freeze},
	{"worker terminated", owner, 3, blow.terminate},
	{"worker frozen for about a lease", owner, 3, blow.pause},
	{"server frozen for about a lease", cluster, 2, blow.pause},
	{"server frozen through an election", cluster, 1, blow.freeze}, // a short soak has no time for a second election
}

// streams returns those whose leaders matter.
func (s *soak) streams() []string {
	return []string{logStream, s.source, "KV_RING_soak_leases", "OBJ_RING_soak"}
}

// blow is one fault, with its victim.
type blow struct {
	*process
	*rand.Rand
	stream string // which the victim leads, if it is a server
}

// suffer strikes in rounds of one or two faults, each while results flow. A count of zero goes through the list.
func (s *soak) suffer(count int) {
	random := s.random(1)
	for _, round := range schedule(random, count) {
		var blows []blow
		for _, f := range round {
			blows = append(blows, s.aim(f, rand.New(rand.NewPCG(random.Uint64(), 0)), blows))
			s.suffered[f.kind]++
		}
		s.together(len(round), func(i int) {
			s.sleep(blows[i].within(time.Duration(i)*lease + publishEvery))
			s.log.Printf("test: %s: %s", round[i].kind, blows[i].name)
			round[i].strike(blows[i])
		})
		s.awaitProgress()
	}
}

func schedule(random *rand.Rand, count int) (rounds [][]fault) {
	var kinds, deck []fault
	for _, f := range faults {
		if f.target != parent || !slices.Equal(conformance.Names(), []string{"go"}) {
			kinds, deck = append(kinds, f), append(deck, slices.Repeat([]fault{f}, f.weight)...)
		}
	}
	if count == 0 {
		return slices.Collect(slices.Chunk(kinds[:len(kinds)-1], 2))
	}
	for count > 0 {
		round := []fault{deck[random.IntN(len(deck))], deck[random.IntN(len(deck))]}
		if count == 1 || random.IntN(2) == 0 || round[0].target == cluster && round[1].target == cluster {
			round = round[:1]
		}
		rounds, count = append(rounds, round), count-len(round)
	}
	return rounds
}

// aim picks a victim that the round's other blows have left. If no owner is left, a standby will do.
func (s *soak) aim(f fault, random *rand.Rand, others []blow) blow {
	streams := s.streams()
	b := blow{Rand: random, stream: streams[random.IntN(len(streams))]}
	if f.target == cluster {
		for _, stream := range streams {
			if leader := s.leader(stream); stream == b.stream {
				b.process = s.servers[slices.IndexFunc(s.servers, func(p *process) bool { return p.name == leader })]
			}
		}
		if random.IntN(3) == 0 {
			b.process = s.servers[random.IntN(len(s.servers))]
		}
		return b
	}
	order := random.Perm(len(s.workers))
	s.await("a worker is ready for a fault", func() bool {
		best := int64(-1)
		for _, i := range order {
			w := s.workers[i]
			worth := min(w.owns.Load(), 1)
			if worth > 0 && f.target == parent && len(w.executors()) > 0 {
				worth++
			}
			if worth > best && !slices.ContainsFunc(others, func(other blow) bool { return other.process == w }) {
				b.process, best = w, worth
			}
		}
		return b.process != nil
	})
	return b
}

func (b blow) within(d time.Duration) time.Duration { return time.Duration(b.Int64N(int64(d))) }

func (b blow) either() bool { return b.IntN(2) == 0 }

// kill starts the victim again at once, or after the others have made up for it.
func (b blow) kill() {
	if b.process.kill(); b.either() {
		b.awaitProgress()
	}
	b.start()
}

func (b blow) terminate() {
	b.process.terminate()
	b.start()
}

// freeze makes a zombie: it wakes once the others have gone on without it, and sometimes to a dead executor.
func (b blow) freeze() {
	b.signal(syscall.SIGSTOP)
	if ids := b.executors(); b.IntN(4) == 0 && len(ids) > 0 {
		_ = syscall.Kill(ids[0], syscall.SIGKILL) // it may have ended just now
	}
	b.sleep(lease + b.within(lease/2))
	b.awaitProgress()
	b.signal(syscall.SIGCONT)
}

// pause wakes its victim while the others are deciding whether it is dead, or are sending a commit again.
func (b blow) pause() {
	b.signal(syscall.SIGSTOP)
	b.sleep(lease/2 + b.within(lease*3/2))
	b.signal(syscall.SIGCONT)
}

// delay is the fault that no lease can make safe: a commit that left in good time arrives after a successor's.
func (b blow) delay() {
	b.link.Lock()
	defer b.link.Unlock()
	b.sleep(lease)
	if b.either() {
		b.process.kill()
		defer b.start()
	}
	b.awaitProgress()
}

// killExecutor turns to any worker if its own has none.
func (b blow) killExecutor() {
	var ids []int
	b.await("there is an executor", func() bool {
		for _, w := range append([]*process{b.process}, b.workers...) {
			if ids = w.executors(); len(ids) > 0 {
				break
			}
		}
		return len(ids) > 0
	})
	_ = syscall.Kill(ids[b.IntN(len(ids))], syscall.SIGKILL) // it may have ended with its partition just now
}

func (b blow) stepDown() {
	before := b.leader(b.stream)
	b.await(b.stream+" has another leader", func() bool {
		b.persist("the leader answers", func(ctx context.Context) error {
			_, err := b.js.Conn().RequestWithContext(ctx, "$JS.API.STREAM.LEADER.STEPDOWN."+b.stream, nil)
			return err
		})
		return b.leader(b.stream) != before
	})
}
