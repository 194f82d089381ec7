package worker

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/worker/control"
)

// Counts are totals of records since the worker started. The library's Counts is converted from it.
type Counts struct {
	In      uint64 `json:"in"`
	Out     uint64 `json:"out"`
	Dead    uint64 `json:"dead"`
	Dropped uint64 `json:"dropped"`
	Refused uint64 `json:"refused"` // messages, not records

	UnknownLosses uint64 `json:"unknown_losses,omitempty"`
}

// Counts returns the totals of all partitions so far. They are final once the worker is done.
func (w *Worker) Counts() Counts {
	var total partitionStats
	for _, s := range w.stages {
		for _, one := range s.stats() {
			total = total.plus(one)
		}
	}
	refused, _ := w.conn.Refused()
	return Counts{total.In, total.Out, total.Dead, total.Dropped, refused, w.unknownLosses()}
}

// unknownLosses counts the times that messages may have been lost which nobody can count, so that Dropped is only a minimum.
// A durable pipeline's log keeps what is published while the connection is broken.
func (w *Worker) unknownLosses() uint64 {
	if w.plan.Storage != nil {
		return w.mappings.episodes.Load()
	}
	return w.mappings.episodes.Load() + w.conn.Breaks()
}

// heldPartition returns what worker ctl status shows of a partition.
func (w *Worker) heldPartition(s *localStage, index int, r partitionStats) control.Partition {
	held := control.Partition{
		Index: index, State: s.modeOf(index), Counters: r.Counters, Restarts: r.Restarts,
		Queued: r.unread(), QueuedUnknown: r.LagUnknown || !r.owned, DroppedUnknown: w.unknownLosses() > 0,
	}
	held.In, held.Out = r.allIn(), r.allOut()
	held.Version = cmp.Or(r.version, w.current.Load()).digest()
	if r.Time != nil {
		held.Time = timeOf(s.plan, r)
	}
	for _, k := range r.Executor.Kernels {
		held.Keys += k.Keys
	}
	return held
}

// partitionStats is a partition's totals and its present state. The metrics, the status page and control all show it.
type partitionStats struct {
	stats.Counters
	stats.Observation // its Executor is empty unless one runs
	events            map[transport.ChannelEvent]uint64
	timeTotals        timeTotals
	owned, paused     bool
	version           *version // that it runs, and that Executor is of; nil if it is not here
}

// plus returns s with the totals of another added. What describes the present, such as the lag, stays s's own.
func (s partitionStats) plus(other partitionStats) partitionStats {
	s.In, s.Out, s.Dead, s.Dropped = s.In+other.In, s.Out+other.Out, s.Dead+other.Dead, s.Dropped+other.Dropped
	s.Received, s.Sent = s.Received+other.Received, s.Sent+other.Sent
	s.Restarts, s.MergeWait = s.Restarts+other.Restarts, s.MergeWait+other.MergeWait
	s.timeTotals = s.timeTotals.plus(other.timeTotals)
	s.Latency.Sum += other.Latency.Sum
	for i, count := range other.Latency.Counts {
		s.Latency.Counts[i] += count
	}
	s.Letters = slices.Concat(other.Letters, s.Letters)
	s.Letters = s.Letters[max(len(s.Letters)-stats.RecentLetters, 0):]
	events := maps.Collect(maps.All(s.events))
	for event, count := range other.events {
		events[event] += count
	}
	s.events = events
	return s
}

// allIn and allOut count records whether they travel on subjects or between stages.
func (s partitionStats) allIn() uint64  { return s.In + s.Received }
func (s partitionStats) allOut() uint64 { return s.Out + s.Sent }

// unread counts the messages that wait in the worker, in the log or in users' streams, and the records that wait in rings.
func (s partitionStats) unread() uint64 { return s.Queued + s.Lag }

func (s partitionStats) hasExecutor() bool { return len(s.Executor.Kernels) > 0 }

// stats returns the figures of this run alone.
func (p *partitionRun) stats() partitionStats {
	runner, v := p.runner.Load(), p.version.Load()
	if runner == nil {
		return partitionStats{owned: true, version: v, Observation: stats.Observation{LagUnknown: true}}
	}
	s := partitionStats{Counters: runner.Counters(), Observation: runner.Observe(), events: runner.ChannelEvents(), owned: true, paused: runner.Paused()}
	s.timeTotals, s.version = timeTotalsOf(s.Time), v
	if p.changing.Load() || p.version.Load() != v {
		s.Executor = executor.Stats{}
	}
	if s.hasExecutor() {
		for _, t := range v.of(p.stage).topics {
			s.Queued += uint64(t.fullest(s.Executor.Rings).Depth)
		}
	}
	return s
}

// stats returns the figures of each partition since the worker started, by index.
func (s *localStage) stats() []partitionStats {
	s.mu.Lock()
	slots := slices.Clone(s.slots)
	s.mu.Unlock()
	all := make([]partitionStats, len(slots))
	for index, slot := range slots {
		if slot.run != nil {
			all[index] = slot.run.stats()
		}
		all[index] = all[index].plus(slot.past)
	}
	return all
}

// topicRings is the rings that carry a topic within one stage. Operators know topics, and not rings' numbers.
type topicRings struct {
	topic   string
	rings   []int
	repeats []int // further rings, whose records one of those has too
}

func topicRingsOf(p *plan.Plan, s *plan.Stage) (topics []topicRings) {
	for _, topic := range p.Topics {
		t := topicRings{topic: topic.Name}
		for _, input := range s.Inputs {
			if input.Name() == topic.Name && len(t.rings) > 0 { // its lookups, after its subscribers
				t.repeats = append(t.repeats, input.Rings...)
			} else if input.Name() == topic.Name {
				t.rings, t.repeats = append(t.rings, input.Rings[0]), append(t.repeats, input.Rings[1:]...)
			}
		}
		wanted := slices.ContainsFunc(slices.Concat(topic.Subscribers, topic.Lookups), func(port plan.Port) bool { return kernelIn(s, port.Kernel) != nil })
		for _, port := range topic.Publishers {
			if k := kernelIn(s, port.Kernel); k != nil {
				t.rings = append(t.rings, k.Outputs[port.Port])
			}
			for _, link := range s.LinksIn {
				switch k := kernelIn(link.From, port.Kernel); {
				case !wanted || k == nil || k.Outputs[port.Port] != link.FromRing:
				case link.From == s:
					t.repeats = append(t.repeats, link.ToRing)
				default:
					t.rings = append(t.rings, link.ToRing)
				}
			}
		}
		if len(t.rings) > 0 {
			topics = append(topics, t)
		}
	}
	return topics
}

func kernelIn(s *plan.Stage, name string) *executor.Kernel {
	return firstKernel(s.Graph, func(k executor.Kernel) bool { return k.Name == name })
}

func (t topicRings) written(rings []executor.RingStats) (records uint64) {
	for _, ring := range t.rings {
		records += uint64(rings[ring].Written)
	}
	return records
}

func (t topicRings) fullest(rings []executor.RingStats) (fullest executor.RingStats) {
	for _, ring := range slices.Concat(t.rings, t.repeats) {
		fullest = fuller(fullest, rings[ring])
	}
	return fullest
}

// fuller compares by the fraction in use. Any ring is fuller than the zero one.
func fuller(a, b executor.RingStats) executor.RingStats {
	if a.Capacity == 0 || int64(b.Depth)*int64(a.Capacity) > int64(a.Depth)*int64(b.Capacity) {
		return b
	}
	return a
}

const (
	healthInterval = time.Second            // the least time between two readings, however often they are asked for
	healthTimeout  = 500 * time.Millisecond // a wedged driver must not hold a scrape up
)
