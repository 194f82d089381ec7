package lease

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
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
}

type member struct {
	Beat    uint64 `json:"beat"` // rises with each of the worker's writes
	Leaving bool   `json:"leaving,omitempty"`
}

// grant is a partition's latest acquisition. It stays when its owner goes, so that
// an earlier owner can still tell that the partition has been in other hands.
type grant struct {
	Worker      string `json:"worker"`
	Incarnation uint64 `json:"incarnation"`
	Free        bool   `json:"free,omitempty"`
}

// Partition names one running copy of a stage.
type Partition struct {
	Stage string
	Index int
}

func (p Partition) String() string { return p.Stage + "/" + strconv.Itoa(p.Index) }

// Want is a stage that a worker offers to run.
type Want struct {
	Stage      string
	Partitions int
	Most       int // how many of them it may own at once
}

// claim is what a worker brings to a step.
type claim struct {
	worker  string
	member  member
	version plan.Version
	lease   time.Duration
	wants   []Want
	held    map[Partition]uint64 // the incarnations that it runs
}

// outcome is what a step means for the worker, provided that its table is stored.
type outcome struct {
	table   table
	lost    []Partition
	taken   []Partition
	settled bool // nothing that it has room for is with a worker that may be dead
}

// step returns the table after a worker's turn. It leaves t as it is.
func (t table) step(c claim, others *watch) outcome {
	next := table{Version: c.version, Lease: c.lease, Latest: t.Latest, Workers: map[string]member{}, Partitions: map[string]grant{}}
	next.Epoch = cmp.Or(t.Epoch, t.Latest)
	if maps.Equal(t.Version, c.version) {
		maps.Copy(next.Partitions, t.Partitions)
	}
	for name, m := range t.Workers {
		if name != c.worker && !others.expired(name, t.Lease) {
			next.Workers[name] = m
		}
	}
	// This frees the worker's own too. It keeps only those that it still runs.
	for name, g := range next.Partitions {
		if _, present := next.Workers[g.Worker]; !present {
			g.Free = true
			next.Partitions[name] = g
		}
	}
	next.Workers[c.worker] = c.member

	out := outcome{settled: true}
	owned := map[string]int{}
	for p, incarnation := range c.held {
		if next.Partitions[p.String()].Incarnation > incarnation {
			out.lost = append(out.lost, p)
			continue
		}
		next.Partitions[p.String()] = grant{Worker: c.worker, Incarnation: incarnation}
		next.Latest = max(next.Latest, incarnation)
		owned[p.Stage]++
	}
	for _, want := range c.wants {
		if !c.member.Leaving {
			taken, settled := next.take(c.worker, want, want.Most-owned[want.Stage], others)
			out.taken, out.settled = append(out.taken, taken...), out.settled && settled
		}
	}
	out.table = next
	return out
}

// take grants a worker the lowest free partitions of a stage, as many as it has room for.
func (t *table) take(worker string, want Want, room int, others *watch) (taken []Partition, settled bool) {
	settled = true
	for index := 0; index < want.Partitions && len(taken) < room; index++ {
		p := Partition{want.Stage, index}
		switch g, granted := t.Partitions[p.String()]; {
		case !granted || g.Free:
			t.Latest++
			t.Partitions[p.String()] = grant{Worker: worker, Incarnation: t.Latest}
			taken = append(taken, p)
		case g.Worker != worker && (!others.alive(g.Worker) || t.Workers[g.Worker].Leaving):
			settled = false
		}
	}
	return taken, settled || len(taken) == room
}

// standIn returns what replaces a table that the server has lost, given the latest that a worker saw.
func (t table) standIn(blank table) table {
	t.Latest, t.Epoch = max(t.Latest+1, blank.Latest), 0
	return t
}

// rivals returns the workers that keep a worker of another version out:
// those that run for certain, and those that are stopping or may be dead.
func (t table) rivals(others *watch) (running, doubtful []string) {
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
	for name, g := range t.Partitions {
		if g.Worker == worker {
			g.Free = true
			t.Partitions[name] = g
		}
	}
	return t
}
