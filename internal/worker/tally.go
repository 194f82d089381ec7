package worker

import (
	"maps"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition"
)

// keptLetters bounds the dead letters that a partition, and the status page, remember.
const keptLetters = 20

// Counts are totals of records since the node started.
type Counts struct {
	In      uint64 `json:"in"`
	Out     uint64 `json:"out"`
	Dead    uint64 `json:"dead"`
	Dropped uint64 `json:"dropped"`
	Refused uint64 `json:"refused"` // messages; known only for the node as a whole
}

func (c Counts) plus(d Counts) Counts {
	return Counts{In: c.In + d.In, Out: c.Out + d.Out, Dead: c.Dead + d.Dead, Dropped: c.Dropped + d.Dropped}
}

// Counts returns the totals of all partitions so far. They are final once Wait has returned.
func (n *Worker) Counts() (total Counts) {
	for _, s := range n.shares {
		for index := range s.stage.Partitions {
			total = total.plus(s.read(index).Counts)
		}
	}
	total.Refused, _ = n.conn.Refused()
	return total
}

// tally is all that is counted of one partition. It is never changed.
type tally struct {
	Counts
	received, sent uint64
	restarts       uint64
	mergeWait      time.Duration
	latency        partition.Histogram
	events         map[partition.ChannelEvent]uint64
	letters        []partition.DeadLetter // the latest, oldest first
}

func (t tally) plus(u tally) tally {
	sum := tally{
		Counts: t.Counts.plus(u.Counts), received: t.received + u.received, sent: t.sent + u.sent, restarts: t.restarts + u.restarts,
		mergeWait: t.mergeWait + u.mergeWait, latency: t.latency, events: map[partition.ChannelEvent]uint64{}, letters: slices.Concat(t.letters, u.letters),
	}
	sum.letters = sum.letters[max(len(sum.letters)-keptLetters, 0):]
	sum.latency.Sum += u.latency.Sum
	for i, count := range u.latency.Counts {
		sum.latency.Counts[i] += count
	}
	maps.Copy(sum.events, t.events)
	for event, count := range u.events {
		sum.events[event] += count
	}
	return sum
}

// taken and given count records whether they travel on subjects or between stages.
func (t tally) taken() uint64 { return t.In + t.received }
func (t tally) given() uint64 { return t.Out + t.sent }

// reading is a partition's totals, and how it stands now. The metrics, the status page and control all show readings.
type reading struct {
	tally
	owned, paused bool
	queued        uint64         // messages that wait in the worker
	lag           uint64         // those, and the unread entries of its log
	executor      executor.Stats // empty unless one runs
}

func (p *partitionRun) read() reading {
	s := p.stage.Load()
	if s == nil {
		return reading{owned: true}
	}
	c, o := s.Counters(), s.Observe()
	if p.backlog != nil {
		o.Lag = p.backlog.lag(s.Paused(), o.Lag)
	}
	return reading{
		tally: tally{
			Counts: Counts{In: c.In, Out: c.Out, Dead: c.Dead, Dropped: c.Dropped}, received: c.Received, sent: c.Sent,
			restarts: o.Restarts, mergeWait: o.MergeWait, latency: o.Latency, events: s.ChannelEvents(), letters: o.Letters,
		},
		owned: true, paused: s.Paused(), queued: o.Queued, lag: o.Queued + o.Lag, executor: o.Executor,
	}
}

// read gives a partition's totals since the worker started.
func (s *share) read(index int) (r reading) {
	s.mu.Lock()
	at := s.slots[index]
	s.mu.Unlock()
	if at.run != nil {
		r = at.run.read()
	}
	r.tally = at.past.plus(r.tally)
	return r
}

func (r reading) keys() (keys int) {
	for _, k := range r.executor.Kernels {
		keys += k.Keys
	}
	return keys
}
