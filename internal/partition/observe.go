package partition

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/partition/stats"
)

const (
	recentLetters = 20
	letterBytes   = 512 // of a recent dead letter's payload
)

var LatencyBounds = stats.LatencyBounds

type (
	Histogram   = stats.Histogram
	DeadLetter  = stats.DeadLetter
	Observation = stats.Observation
)

// gauges are written by the ingress and the egress, for Observe.
type gauges struct {
	latency    [len(LatencyBounds) + 1]atomic.Uint64
	latencySum atomic.Int64
	queued     atomic.Int64
	restarts   atomic.Uint64

	lettersMu sync.Mutex
	letters   []DeadLetter
}

func (g *gauges) noteLatency(took time.Duration, records uint64) {
	bucket, _ := slices.BinarySearch(LatencyBounds[:], took)
	g.latency[bucket].Add(records)
	g.latencySum.Add(int64(max(took, 0)) * int64(records))
}

func (g *gauges) noteLetter(reason, subject string, payload []byte) {
	l := DeadLetter{time.Now(), reason, subject, slices.Clone(payload[:min(len(payload), letterBytes)]), len(payload)}
	g.lettersMu.Lock()
	defer g.lettersMu.Unlock()
	g.letters = append(g.letters[max(len(g.letters)-recentLetters+1, 0):], l)
}

// Observe may be called at any time, from any goroutine. Executor starts again from zero with each restart.
func (s *Runner) Observe() Observation {
	g := &s.counters.gauges
	o := Observation{Queued: uint64(g.queued.Load()), Restarts: g.restarts.Load(), Executor: s.shift.Load().partition.Stats()}
	for i := range g.latency {
		o.Latency.Counts[i] = g.latency[i].Load()
	}
	o.Latency.Sum = time.Duration(g.latencySum.Load())
	if s.links != nil {
		o.MergeWait = s.links.Waited()
	}
	if o.Lag = s.streamLag(); s.opts.Journal != nil {
		o.Lag = s.opts.Journal.Lag()
	}
	g.lettersMu.Lock()
	defer g.lettersMu.Unlock()
	o.Letters = slices.Clone(g.letters)
	return o
}
