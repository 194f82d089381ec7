package causal

import (
	"cmp"
	"container/heap"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

const defaultRuns, shortRuns = 1500, 100

var (
	simRuns = flag.Int("runs", 0, "how many pipelines to simulate, in place of the default")
	simSeed = flag.Uint64("seed", 1, "the seed of the first; each next one has the next")
)

// TestSimulation runs random pipelines in simulated time. A failure names its seed, which replays it:
//
//	go test ./internal/transport/causal -run Simulation -seed N -runs 1
func TestSimulation(t *testing.T) {
	t.Parallel()
	seen, runs := map[Kind]int{}, cmp.Or(*simRuns, defaultRuns)
	if testing.Short() {
		runs = cmp.Or(*simRuns, shortRuns)
	}
	for i := range uint64(runs) {
		w := newWorld(*simSeed+i, seen)
		if w.run(); w.failure != "" {
			t.Fatalf("seed %d: %s", *simSeed+i, w.failure)
		}
	}
	t.Logf("%d runs: %v", runs, seen)
	for _, kind := range []Kind{simHandled, simHandover, Gap, Zombie, Late, SilentSender, SilentReceiver, Resumed, Unconfirmed, FastClock} {
		if runs >= 1000 && seen[kind] == 0 {
			t.Errorf("no run had an event of kind %s", kind)
		}
	}
}

const (
	simWait        = time.Second // max_wait
	simPeriod      = simWait / ticksPerWait
	simFaultsUntil = 2 * simWait // faults and most inputs start before this
	simRecords     = 400         // once there are so many, kernels emit no more until the last burst
	maxProcesses   = 20

	simHandled  Kind = "handled"
	simHandover Kind = "handover"
)

// world is one run. Unless it is faulty, the network only delays, and processes only stop in good order,
// so nothing may be lost or late. A faulty one also has every kind of fault.
type world struct {
	*rand.Rand
	faulty                  bool
	maxDelay                time.Duration
	frameBytes, windowBytes int

	stages    []*simStage
	processes []*process
	records   []simRecord
	allowance int // records that kernels may still emit

	now          time.Duration
	agenda       agenda
	posted       int
	loss         float64       // the share of messages being lost, and of those overtaken
	activeFaults int           // faults that have not ended
	quietAt      time.Duration // when the last that did will have had no more effect
	ending       bool          // the last burst has been made

	seen    map[Kind]int
	failure string
}

type simStage struct {
	name      string
	outside   bool // it reads a subject
	unordered bool
	sorts     bool
	cost      time.Duration // the most that an origin takes
	from, to  []Edge
	owners    []*process // by partition; the latest
}

func newWorld(seed uint64, seen map[Kind]int) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), seen: seen, allowance: simRecords}
	w.faulty = w.chance(0.5)
	w.maxDelay = pick(w, 100*time.Microsecond, 5*time.Millisecond, simPeriod)
	w.frameBytes, w.windowBytes = pick(w, 1, 200, 1000), pick(w, 1, 800, 5000)
	w.buildStages()
	for _, s := range w.stages {
		for partition := range s.owners {
			w.startAfter(w.upTo(pick(w, 0, 0, 0, 0, 0, simPeriod, simFaultsUntil)), s, partition, nil)
		}
	}
	for range 2 + w.IntN(5) {
		w.after(w.upTo(simFaultsUntil), w.burst)
	}
	for range w.IntN(7) {
		w.activeFaults++
		w.after(w.upTo(simFaultsUntil), func() { w.injectFault(); w.endFault() })
	}
	w.after(simFaultsUntil, w.watch)
	return w
}

// buildStages makes a chain and adds edges to it, which gives diamonds of any shape.
func (w *world) buildStages() {
	for i := range 2 + w.IntN(3) {
		w.stages = append(w.stages, &simStage{
			name: string(rune('a' + i)), outside: i == 0 || w.chance(0.2), unordered: w.chance(0.1), sorts: w.chance(0.3),
			cost:   pick(w, 10*time.Microsecond, 10*time.Microsecond, time.Millisecond, 30*time.Millisecond),
			owners: make([]*process, pick(w, 1, 1, 1, 2, 2, 3)),
		})
	}
	for i, from := range w.stages {
		for j, to := range w.stages {
			if j == i+1 && w.chance(0.9) || j > i+1 && w.chance(0.6) {
				connect(from, to, false)
			}
			if w.chance(0.04) {
				connect(from, to, true)
			}
		}
	}
	for _, s := range w.stages {
		if s.sorts {
			s.sortInput()
		}
	}
}

func connect(from, to *simStage, feedback bool) {
	links := map[uint16]Link{0: {RecordBytes: 4, MaxHops: 3}}
	from.to = append(from.to, Edge{Stage: to.name, Partitions: len(to.owners), Feedback: feedback, Links: links})
	to.from = append(to.from, Edge{Stage: from.name, Partitions: len(from.owners), Feedback: feedback, Links: links})
}

func (w *world) owner(a Address) *process { return w.stages[a.Stage[0]-'a'].owners[a.Partition] }

// burst gives some partitions inputs from outside. The others stay idle.
func (w *world) burst() {
	for _, p := range w.processes {
		if !p.dead && p.frozenUntil <= w.now && w.chance(0.7) {
			p.wantWatermarks()
		}
		if p.stage.outside && !p.stopping && w.chance(0.7) {
			p.outside += 1 + w.IntN(pick(w, 1, 4, 20))
			p.wakeIngress()
		}
	}
}

func (w *world) injectFault() {
	s := pick(w, w.stages...)
	p, span := pick(w, s.owners...), w.upTo(pick(w, simPeriod, 2*simWait, 3*simWait))
	if p == nil || p.replaced {
		return
	}
	kinds := 4
	if w.faulty {
		kinds = 10
	}
	for range 2 {
		w.after(w.upTo(pick(w, w.maxDelay, span)), w.burst)
	}
	switch w.IntN(kinds) {
	case 0:
		p.skew += w.upTo(8*time.Second) - 4*time.Second
	case 1:
		p.busyUntil = w.now + span // a kernel hangs
	case 2, 3:
		w.activeFaults++
		p.replaced, p.downFor = true, span*time.Duration(w.IntN(2))
		p.after(w.upTo(3*w.maxDelay), p.stop)
	case 4:
		p.replaced, p.dead = true, true
		w.startAfter(span, s, p.self.Partition, nil)
	case 5: // a zombie
		p.replaced, p.frozenUntil = true, w.now+span
		w.startAfter(w.upTo(span), s, p.self.Partition, nil)
		w.after(span, w.burst)
		w.lasting(span+w.upTo(2*simWait), func() { p.dead = true })
	case 6:
		p.frozenUntil = max(p.frozenUntil, w.now+span)
		w.lasting(span, func() {})
	case 7:
		p.cutOff = true
		w.lasting(span, func() { p.cutOff = false })
	case 8: // one link stands still
		link := &p.arrives[pick(w, w.processes...).number]
		*link = max(*link, w.now+span)
		w.lasting(span, func() {})
	case 9:
		w.loss = pick(w, 0.05, 0.4)
		w.lasting(span, func() { w.loss = 0 })
	}
}

func (w *world) lasting(span time.Duration, end func()) {
	w.activeFaults++
	w.after(span, func() { end(); w.endFault() })
}

func (w *world) endFault() {
	w.activeFaults--
	w.quietAt = w.now + 4*w.maxDelay
	if w.faulty { // time to find out that an incarnation with a higher number is dead
		w.quietAt += simWait + 4*simPeriod
	}
}

func (w *world) startAfter(wait time.Duration, s *simStage, partition int, predecessor *process) {
	w.lasting(wait, func() { w.start(s, partition, predecessor) })
}

// watch ends the run once all faults are over and a last burst has gone through.
func (w *world) watch() {
	switch {
	case w.now > 100*simWait:
		w.fail("stall", "the pipeline never emptied")
	case w.activeFaults > 0 || w.now < w.quietAt:
	case !w.ending:
		w.ending, w.allowance = true, simRecords/4
		w.burst()
	case w.empty():
		w.audit()
		w.agenda = nil
		return
	}
	w.after(simPeriod, w.watch)
}

func (w *world) run() {
	for len(w.agenda) > 0 && w.failure == "" {
		e := w.agenda.take()
		w.now = e.at
		switch p := e.of; {
		case p == nil:
			e.do()
		case p.dead:
		case p.frozenUntil > w.now:
			p.after(p.frozenUntil-w.now, e.do)
		default:
			e.do()
			p.heedSignals()
		}
	}
}

func (w *world) fail(rule, format string, args ...any) {
	if w.failure == "" {
		w.failure = fmt.Sprintf("%s: at %v, ", rule, w.now) + fmt.Sprintf(format, args...)
	}
}

func (w *world) chance(p float64) bool { return w.Float64() < p }
func (w *world) upTo(most time.Duration) time.Duration {
	return time.Duration(w.Int64N(int64(most) + 1))
}
func pick[T any](w *world, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *world) after(wait time.Duration, do func()) { w.post(nil, wait, do) }

func (w *world) post(of *process, wait time.Duration, do func()) {
	w.posted++
	w.agenda = append(w.agenda, step{at: w.now + wait, order: w.posted, of: of, do: do})
	heap.Fix(&w.agenda, len(w.agenda)-1)
}

type step struct {
	at    time.Duration
	order int
	of    *process // nil if it is the world's
	do    func()
}

// agenda is a heap that grows and shrinks by heap.Fix, which boxes nothing.
type agenda []step

func (a *agenda) Len() int      { return len(*a) }
func (a *agenda) Swap(i, j int) { (*a)[i], (*a)[j] = (*a)[j], (*a)[i] }
func (a *agenda) Push(any)      { panic("unused") }
func (a *agenda) Pop() any      { panic("unused") }

func (a *agenda) Less(i, j int) bool {
	x, y := &(*a)[i], &(*a)[j]
	return x.at < y.at || x.at == y.at && x.order < y.order
}

func (a *agenda) take() step {
	first, last := (*a)[0], len(*a)-1
	(*a)[0] = (*a)[last]
	if *a = (*a)[:last]; last > 0 {
		heap.Fix(a, 0)
	}
	return first
}
