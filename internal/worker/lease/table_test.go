package lease

import (
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
)

const (
	modelLease = 5 * time.Second
	modelGrace = 2500 * time.Millisecond
	modelTick  = 100 * time.Millisecond
)

// modelWorker renews in two halves, a read and a write, and may stall before either.
type modelWorker struct {
	claim  claim
	others failureDetector
	last   table
	until  time.Time
	wakes  time.Time

	began    time.Time
	pending  *outcome
	revision int
}

// model is workers around a table that keeps its history, so that reads can be stale.
type model struct {
	t       *testing.T
	random  *rand.Rand
	now     time.Time
	history []table
	workers []*modelWorker
	latest  map[Partition]uint64
	started int
	oldest  int       // the first revision since the table was lost
	down    time.Time // until then, writes fail
}

func (m *model) newWorker() *modelWorker {
	m.started++
	return &modelWorker{claim: claim{
		worker: strconv.Itoa(m.started), version: plan.Version{"name": "p"}, lease: modelLease,
		stages: []Capacity{{Stage: "main", Partitions: 4, MaxOwned: 2}}, held: map[Partition]uint64{},
	}}
}

func (m *model) advance(w *modelWorker, faults bool) {
	if w.pending == nil {
		w.began, w.revision = m.now, len(m.history)-1
		if faults && m.random.IntN(4) == 0 {
			w.revision = m.oldest + m.random.IntN(len(m.history)-m.oldest)
		}
		if read := m.history[w.revision]; w.revision == m.oldest {
			w.last = w.last.replacement(table{Latest: uint64(m.now.UnixNano())})
		} else {
			w.last = read
		}
		w.others.observe(w.last, m.now, 2*modelLease/renewalsPerLease)
		w.claim.member.Heartbeat++
		out := w.last.renew(w.claim, &w.others)
		if w.pending = &out; faults {
			return
		}
	}
	out := w.pending
	if w.pending = nil; m.now.Before(m.down) {
		w.others.interrupt()
		return
	}
	if w.revision != len(m.history)-1 {
		return
	}
	m.history = append(m.history, out.table)
	if faults && m.random.IntN(10) == 0 { // the answer is lost
		w.others.interrupt()
		return
	}
	w.last = out.table
	w.others.resume(m.now.Add(modelGrace))
	for _, p := range out.lost {
		delete(w.claim.held, p)
	}
	for _, p := range out.taken {
		incarnation := out.table.Partitions[p.String()].Incarnation
		if incarnation <= m.latest[p] {
			m.t.Fatalf("%s has incarnation %d after %d", p, incarnation, m.latest[p])
		}
		w.claim.held[p], m.latest[p] = incarnation, incarnation
	}
	w.until, w.wakes = w.began.Add(modelLease), m.now.Add(modelLease/renewalsPerLease)
}

// run returns how many partitions have an owner at the end.
func (m *model) run(length time.Duration, faults bool) (owned int) {
	for end := m.now.Add(length); m.now.Before(end); m.now = m.now.Add(modelTick) {
		for i, w := range m.workers {
			switch dice := m.random.IntN(300); {
			case faults && dice == 0:
				m.workers[i] = m.newWorker()
			case faults && dice < 4:
				w.wakes = m.now.Add(time.Duration(m.random.Int64N(int64(3 * modelLease))))
			case faults && dice == 4 && w.pending == nil:
				clear(w.claim.held)
			case faults && dice == 5 && m.random.IntN(4) == 0:
				m.down = m.now.Add(time.Duration(m.random.Int64N(int64(2 * modelLease))))
			case !m.now.Before(w.wakes):
				m.advance(w, faults)
			}
		}
		owned = m.owned()
	}
	return owned
}

func (m *model) owned() int {
	owners := map[Partition]string{}
	for _, w := range m.workers {
		for p := range w.claim.held {
			if !m.now.Before(w.until) {
				continue
			}
			if other, taken := owners[p]; taken {
				m.t.Fatalf("workers %s and %s both trust their lease of %s", other, w.claim.worker, p)
			}
			owners[p] = w.claim.worker
		}
	}
	return len(owners)
}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{t: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1, 0), history: []table{{}}, latest: map[Partition]uint64{}}
	m.workers = []*modelWorker{m.newWorker(), m.newWorker(), m.newWorker()}
	return m
}

func TestAfterAnOutageTheDeadLoseSoonAndTheLiveLoseNothing(t *testing.T) {
	for seed := range uint64(50) {
		m := newModel(t, seed)
		m.run(modelLease+time.Duration(m.random.Int64N(int64(modelLease))), false)
		live := m.workers[1]
		before, outage := maps.Clone(live.claim.held), modelLease+time.Duration(m.random.Int64N(int64(modelLease)))
		m.workers, m.down = m.workers[1:], m.now.Add(outage)
		m.run(outage, false)
		live.wakes = m.now.Add(renewalTimeout) // its last request goes unanswered
		if owned := m.run(modelGrace+modelLease/renewalsPerLease, false); owned != 4 || !maps.Equal(live.claim.held, before) {
			t.Errorf("seed %d: %d of 4 partitions have an owner, and the live one's %v became %v", seed, owned, before, live.claim.held)
		}
	}
}

func TestARenewalThatIsLostWithTheTableStillHolds(t *testing.T) {
	m := newModel(t, 0)
	m.run(modelLease, false)
	owner := m.workers[0]
	owner.wakes = m.now.Add(time.Hour)
	m.run(modelLease/2, false)
	m.advance(owner, false) // nobody sees this one
	owner.wakes = m.now.Add(time.Hour)
	m.oldest, m.history = len(m.history), append(m.history, table{})
	if owned := m.run(2*modelLease, false); owned != 4 {
		t.Errorf("%d of 4 partitions have an owner", owned)
	}
}

func TestOneOwnerAtATimeAndAnOwnerInTheEnd(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			m := newModel(t, seed)
			m.run(2*time.Minute, true)
			m.run(5*modelLease, false)

			m.workers = m.workers[1:] // one dies
			if owned := m.run(10*time.Second, false); owned != 4 {
				t.Errorf("%d of 4 partitions have an owner 10 s after a death", owned)
			}
		})
	}
}
