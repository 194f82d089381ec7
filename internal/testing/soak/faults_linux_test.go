package soak

import (
	"context"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/ringbus/ringbus/internal/testing/conformance"
)

// target is the kind of process that a fault hits. Only one fault hits the servers at a time, since three replicas survive no more.
type target int

const (
	owner         target = iota // a worker that has partitions
	executorOwner               // one that also has executors
	cluster
)

// fault is one kind of failure. Its inject returns once it has undone what the pipeline cannot, such as by restarting the victim.
type fault struct {
	kind   string
	target target
	weight int
	inject func(in injection)
}

var faults = []fault{
	{"server killed", cluster, 3, injection.kill},
	{"worker killed", owner, 6, injection.kill},
	{"worker's messages delayed", owner, 3, injection.delay},
	{"executor killed", executorOwner, 6, injection.killExecutor},
	{"leader changed", cluster, 3, injection.stepDown},
	{"worker frozen, and thawed late", owner, 6, injection.freeze},
	{"worker terminated", owner, 3, injection.terminate},
	{"worker frozen for about a lease", owner, 3, injection.pause},
	{"server frozen for about a lease", cluster, 2, injection.pause},
	{"server frozen through an election", cluster, 1, injection.freeze}, // a short soak has no time for a second election
}

// streams returns the streams whose leaders matter.
func (s *soak) streams() []string {
	return []string{logStream, s.source, "KV_RING_soak_leases", "OBJ_RING_soak"}
}

// injection is one fault, with its victim.
type injection struct {
	*process
	*rand.Rand
	stream string // which the victim leads, if it is a server
}

// injectFaults injects faults in rounds of one or two, each while results flow. A count of zero goes through the list.
func (s *soak) injectFaults(count int) {
	random := s.random(1)
	for _, round := range schedule(random, count) {
		var injections []injection
		for _, f := range round {
			injections = append(injections, s.pickVictim(f, rand.New(rand.NewPCG(random.Uint64(), 0)), injections))
			s.injected[f.kind]++
		}
		s.parallel(len(round), func(i int) {
			s.sleep(injections[i].randomDuration(time.Duration(i)*lease + publishEvery))
			s.log.Printf("test: %s: %s", round[i].kind, injections[i].name)
			round[i].inject(injections[i])
		})
		s.awaitProgress()
	}
}

func schedule(random *rand.Rand, count int) (rounds [][]fault) {
	var kinds, weighted []fault
	for _, f := range faults {
		if f.target != executorOwner || !slices.Equal(conformance.Names(), []string{"go"}) {
			kinds, weighted = append(kinds, f), append(weighted, slices.Repeat([]fault{f}, f.weight)...)
		}
	}
	if count == 0 {
		return slices.Collect(slices.Chunk(kinds[:len(kinds)-1], 2))
	}
	for count > 0 {
		round := []fault{weighted[random.IntN(len(weighted))], weighted[random.IntN(len(weighted))]}
		if count == 1 || random.IntN(2) == 0 || round[0].target == cluster && round[1].target == cluster {
			round = round[:1]
		}
		rounds, count = append(rounds, round), count-len(round)
	}
	return rounds
}

// pickVictim picks a victim that the round's other faults have not taken. If no owner is left, a standby will do.
func (s *soak) pickVictim(f fault, random *rand.Rand, others []injection) injection {
	streams := s.streams()
	in := injection{Rand: random, stream: streams[random.IntN(len(streams))]}
	if f.target == cluster {
		for _, stream := range streams {
			if leader := s.leader(stream); stream == in.stream {
				in.process = s.servers[slices.IndexFunc(s.servers, func(p *process) bool { return p.name == leader })]
			}
		}
		if random.IntN(3) == 0 {
			in.process = s.servers[random.IntN(len(s.servers))]
		}
		return in
	}
	order := random.Perm(len(s.workers))
	s.await("a worker is ready for a fault", func() bool {
		best := int64(-1)
		for _, i := range order {
			w := s.workers[i]
			score := min(w.owns.Load(), 1)
			if score > 0 && f.target == executorOwner && len(w.executors()) > 0 {
				score++
			}
			if score > best && !slices.ContainsFunc(others, func(other injection) bool { return other.process == w }) {
				in.process, best = w, score
			}
		}
		return in.process != nil
	})
	return in
}

func (in injection) randomDuration(d time.Duration) time.Duration {
	return time.Duration(in.Int64N(int64(d)))
}

func (in injection) coinFlip() bool { return in.IntN(2) == 0 }

// kill starts the victim again at once, or after the others have made up for it.
func (in injection) kill() {
	if in.process.kill(); in.coinFlip() {
		in.awaitProgress()
	}
	in.start()
}

func (in injection) terminate() {
	in.process.terminate()
	in.start()
}

// freeze makes a zombie: it wakes once the others have gone on without it, and sometimes to a dead executor.
func (in injection) freeze() {
	in.signal(syscall.SIGSTOP)
	if ids := in.executors(); in.IntN(4) == 0 && len(ids) > 0 {
		_ = syscall.Kill(ids[0], syscall.SIGKILL) // it may have ended just now
	}
	in.sleep(lease + in.randomDuration(lease/2))
	in.awaitProgress()
	in.signal(syscall.SIGCONT)
}

// pause wakes its victim while the others are deciding whether it is dead, or are sending a commit again.
func (in injection) pause() {
	in.signal(syscall.SIGSTOP)
	in.sleep(lease/2 + in.randomDuration(lease*3/2))
	in.signal(syscall.SIGCONT)
}

// delay is the fault that no lease can make safe: a commit that left in good time arrives after a successor's.
func (in injection) delay() {
	in.link.Lock()
	defer in.link.Unlock()
	in.sleep(lease)
	if in.coinFlip() {
		in.process.kill()
		defer in.start()
	}
	in.awaitProgress()
}

// killExecutor turns to any worker if its own has none.
func (in injection) killExecutor() {
	var ids []int
	in.await("there is an executor", func() bool {
		for _, w := range append([]*process{in.process}, in.workers...) {
			if ids = w.executors(); len(ids) > 0 {
				break
			}
		}
		return len(ids) > 0
	})
	_ = syscall.Kill(ids[in.IntN(len(ids))], syscall.SIGKILL) // it may have ended with its partition just now
}

func (in injection) stepDown() {
	before := in.leader(in.stream)
	in.await(in.stream+" has another leader", func() bool {
		in.retry("the leader answers", func(ctx context.Context) error {
			_, err := in.js.Conn().RequestWithContext(ctx, "$JS.API.STREAM.LEADER.STEPDOWN."+in.stream, nil)
			return err
		})
		return in.leader(in.stream) != before
	})
}
