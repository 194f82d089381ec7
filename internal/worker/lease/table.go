package lease

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
)

// table is the one value in a pipeline's bucket. Every change to it is a compare-and-set
// of the whole, so joining, checking the version and taking partitions are one atomic step.
type table struct {
	Version    plan.Version      `json:"version"`
	Lease      time.Duration     `json:"lease_ns"`
	Workers    map[string]member `json:"workers"`
	Partitions map[string]grant  `json:"partitions"`  // by Partition.String
	Latest     uint64            `json:"incarnation"` // ≥ every incarnation ever granted
	Epoch      uint64            `json:"epoch"`       // differs each time that the table is made anew; zero until it is stored

	Reload reloadDecision `json:"reload,omitzero"`

	Orders      map[string]Order `json:"orders,omitempty"` // by stage; they outlast workers and versions
	Receipts    []receipt        `json:"receipts,omitempty"`
	Replacement *replacement     `json:"replacement,omitempty"`
	Replaced    history          `json:"replaced,omitzero"`
}

type member struct {
	Heartbeat uint64 `json:"beat"` // rises with each of the worker's writes
	Leaving   bool   `json:"leaving,omitempty"`

	Joined   uint64         `json:"joined,omitempty"`   // greater than that of each member that came before; zero in a table that an earlier release wrote
	Capacity map[string]int `json:"capacity,omitempty"` // by stage, how many partitions it may own

	Replaceable bool    `json:"replaceable,omitempty"` // false in a table that a release without replacements wrote
	Answer      *answer `json:"answer,omitempty"`
}

// grant is a partition's latest acquisition. It stays when its owner goes, so that
// an earlier owner can still tell that the partition has had another owner since.
type grant struct {
	Worker      string `json:"worker"`
	Incarnation uint64 `json:"incarnation"`
	Free        bool   `json:"free,omitempty"`
	Successor   string `json:"successor,omitempty"` // the only worker that may take it next; a member that is not leaving
}

// Partition names one running copy of a stage.
type Partition struct {
	Stage string
	Index int
}

func (p Partition) String() string { return p.Stage + "/" + strconv.Itoa(p.Index) }

// stageOf returns the stage in a partition's name.
func stageOf(partition string) string {
	stage, _, _ := strings.Cut(partition, "/")
	return stage
}

// Capacity says how much of one stage a worker can run.
type Capacity struct {
	Stage      string
	Partitions int
	MaxOwned   int // how many of the partitions it may own at once
}

// claim is a worker's input to a renewal: who it is, what it runs and what it has room for.
type claim struct {
	worker  string
	member  member
	version plan.Version
	lease   time.Duration
	stages  []Capacity
	held    map[Partition]uint64 // the incarnations that it runs
	offers  map[Partition]*offer // those of them that are to have a successor
	started []string             // those of them that have started
	overdue bool                 // the workers that it has replaced are not to wait any longer
	orders  []*pendingOrder
}

// entryIn returns the worker's entry in the table that follows t.
func (c claim) entryIn(t table) member {
	m := c.member
	if m.Joined = t.Workers[c.worker].Joined; m.Joined == 0 {
		for _, other := range t.Workers {
			m.Joined = max(m.Joined, other.Joined)
		}
		m.Joined++
	}
	m.Capacity = map[string]int{}
	for _, capacity := range c.stages {
		m.Capacity[capacity.Stage] = capacity.MaxOwned
	}
	return m
}

// outcome is the result of a renewal. It holds only if its table is stored.
type outcome struct {
	table    table
	lost     []Partition
	taken    []Partition
	assigned bool // no partition that the worker has room for belongs to a worker that may be dead
}

// renew returns the table after a worker's renewal. It does no I/O, and leaves t as it is.
func (t table) renew(c claim, others *failureDetector) outcome {
	next := table{Version: c.version, Lease: c.lease, Latest: t.Latest, Workers: map[string]member{}, Partitions: map[string]grant{}}
	next.Epoch, next.Reload = cmp.Or(t.Epoch, t.Latest), t.Reload
	if maps.Equal(t.Version, c.version) {
		maps.Copy(next.Partitions, t.Partitions)
	}
	for name, m := range t.Workers {
		if name != c.worker && !others.expired(name, t.Lease) {
			next.Workers[name] = m
		}
	}
	next.Workers[c.worker] = c.entryIn(t)
	next.carryReplacement(t, c, others)
	next.carryOrders(t, c)
	// This frees the worker's own partitions too. Below, it gets back those that it still runs.
	for name, g := range next.Partitions {
		if _, present := next.Workers[g.Worker]; !present || g.Worker == c.worker {
			g.Free = true
		}
		if !next.canSucceed(g.Successor) {
			g.Successor = ""
		}
		next.Partitions[name] = g
	}

	out := outcome{assigned: true}
	for p, incarnation := range c.held {
		stored := next.Partitions[p.String()]
		if stored.Incarnation > incarnation {
			out.lost = append(out.lost, p)
			continue
		}
		next.Partitions[p.String()] = grant{Worker: c.worker, Incarnation: incarnation}
		next.Latest = max(next.Latest, incarnation)
		if o := c.offers[p]; o != nil {
			next.Partitions[p.String()] = grant{Worker: c.worker, Incarnation: incarnation, Successor: stored.Successor}
			next.nameSuccessor(p, o)
		}
	}
	for _, capacity := range c.stages {
		if !c.member.Leaving {
			taken, assigned := next.take(c.worker, capacity, others)
			out.taken, out.assigned = append(out.taken, taken...), out.assigned && assigned
		}
	}
	out.table = next
	return out
}

// take grants a worker the free partitions of a stage that are reserved for it, and the lowest others that it has room for.
func (t *table) take(worker string, capacity Capacity, others *failureDetector) (taken []Partition, assigned bool) {
	room, inDoubt, awaited := t.room(worker, capacity.Stage), false, false
	for index := range capacity.Partitions {
		p := Partition{capacity.Stage, index}
		g, granted := t.Partitions[p.String()]
		switch reserved := g.Successor == worker; {
		case g.Free && reserved, room > 0 && (!granted || g.Free && g.Successor == ""):
			if !reserved {
				room--
			}
			t.Latest++
			t.Partitions[p.String()] = grant{Worker: worker, Incarnation: t.Latest}
			taken = append(taken, p)
		case reserved:
			awaited = true
		case g.Free, g.Worker != worker && (!others.alive(g.Worker) || t.Workers[g.Worker].Leaving):
			inDoubt = true
		}
	}
	return taken, !awaited && (!inDoubt || room <= 0)
}

// replacement returns what stands in for a table that the server has lost. t is the latest that this worker saw.
func (t table) replacement(empty table) table {
	t.Latest, t.Epoch = max(t.Latest+1, empty.Latest), 0
	return t
}

// blockers returns the workers that keep a worker of another version out:
// those that run for certain, and those that are stopping or may be dead.
func (t table) blockers(others *failureDetector) (running, doubtful []string) {
	for _, name := range slices.Sorted(maps.Keys(t.Workers)) {
		switch {
		case others.expired(name, t.Lease):
		case others.alive(name) && !t.Workers[name].Leaving:
			running = append(running, name)
		default:
			doubtful = append(doubtful, name)
		}
	}
	return running, doubtful
}

// without returns the table once a worker has gone. It leaves t as it is.
func (t table) without(worker string) table {
	t.Workers, t.Partitions = maps.Clone(t.Workers), maps.Clone(t.Partitions)
	delete(t.Workers, worker)
	t.Replacement = t.Replacement.withoutCandidates(func(name string) bool { return name == worker })
	for name, g := range t.Partitions {
		if g.Worker == worker {
			g.Free = true
			t.Partitions[name] = g
		}
	}
	return t
}

// failureDetector times the silence of other workers on this worker's own clock, so clocks need not agree.
type failureDetector struct {
	seen       map[string]observation
	epoch      uint64 // of the table that they were seen in
	observedAt time.Time

	outage     bool      // no renewal has succeeded since one failed, or since a reconnect
	graceUntil time.Time // no worker expires before this, after an outage
}

// observation is what has been seen of one worker's heartbeat.
type observation struct {
	heartbeat uint64
	advanced  bool          // the heartbeat has risen since it was first seen, so the worker is alive
	silence   time.Duration // ≤ the real time since its latest write
}

// observe notes a table that was read just before now. Of the time since the last call it counts no more than maxStep:
// whatever held this worker up may have held up the others too. After an outage, the grace allows for that.
func (d *failureDetector) observe(t table, now time.Time, maxStep time.Duration) {
	if t.Epoch != d.epoch { // renewals that this worker never saw may have been lost with the table
		d.seen, d.epoch = nil, t.Epoch
	}
	passed := now.Sub(d.observedAt)
	if !d.outage {
		passed = min(passed, maxStep)
	}
	seen := make(map[string]observation, len(t.Workers))
	for name, m := range t.heartbeats() {
		o, known := d.seen[name]
		if known && m.Heartbeat <= o.heartbeat { // less, if the read was stale
			o.silence += passed
		} else {
			o = observation{heartbeat: m.Heartbeat, advanced: known}
		}
		seen[name] = o
	}
	d.seen, d.observedAt = seen, now
}

// interrupt notes that the others may be unable to renew. Their timers run on, but none expires.
func (d *failureDetector) interrupt() { d.outage = true }

// resume notes a renewal that succeeded. If that ends an outage, which it reports, the others have until then to renew.
func (d *failureDetector) resume(until time.Time) (ended bool) {
	if ended = d.outage; ended {
		d.outage, d.graceUntil = false, until
	}
	return ended
}

func (d *failureDetector) alive(worker string) bool { return d.seen[worker].advanced }

func (d *failureDetector) expired(worker string, lease time.Duration) bool {
	return d.seen[worker].silence >= lease && !d.outage && !d.observedAt.Before(d.graceUntil)
}
