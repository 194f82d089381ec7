package durable

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// simulatedWorker has an election, and the presences that are on their way to it.
type simulatedWorker struct {
	election
	inbox   []presence
	frozen  int // for so many more rounds
	clock   time.Time
	leaving bool
}

// step is one beat of a worker: it reads what it was sent, decides, and tells all workers.
func (w *simulatedWorker) step(t *testing.T, workers []*simulatedWorker, lastClaim *int64) {
	publish := func(p presence) {
		for _, to := range workers {
			to.inbox = append(to.inbox, p)
		}
	}
	for _, p := range w.inbox {
		w.hear(p)
	}
	if w.inbox = nil; w.self.Group != 0 && w.self.Group != *lastClaim {
		t.Fatalf("worker %s stays in a former group", w.self.Worker)
	}
	w.beat()
	w.clock = w.clock.Add(beatPeriod)
	w.self.Candidate = !w.leaving
	group, claims := w.decide(w.clock)
	if w.self.Group = group; claims {
		*lastClaim = group
		publish(presence{Worker: w.self.Worker, Candidate: true, Group: group, Claims: true})
	}
	publish(w.self)
}

// Workers start, freeze and leave at random, with clocks that disagree. A worker that has read all that was sent to it never
// shares the requests with a group that was claimed after its own, and once all is calm, exactly one takes them.
func TestTheElectionEndsWithOneTaker(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var workers []*simulatedWorker
		var lastClaim int64
		for round := range 100 {
			troubled := round < 70
			if round == 0 || round == 70 || troubled && random.IntN(15) == 0 {
				workers = append(workers, &simulatedWorker{clock: time.Unix(random.Int64N(1000), 0), election: election{self: presence{Worker: fmt.Sprint(random.Uint64())}, peers: map[string]*elector{}}})
			}
			for _, i := range random.Perm(len(workers)) {
				switch w := workers[i]; {
				case w.frozen > 0:
					w.frozen--
				case troubled && random.IntN(20) == 0:
					w.frozen = random.IntN(3 * silentBeats)
				default:
					w.leaving = w.leaving || troubled && random.IntN(40) == 0
					w.step(t, workers, &lastClaim)
				}
			}
		}
		takers := slices.DeleteFunc(workers, func(w *simulatedWorker) bool { return w.self.Group == 0 })
		if len(takers) != 1 || takers[0].leaving {
			t.Fatalf("seed %d: %d workers take requests", seed, len(takers))
		}
	}
}
