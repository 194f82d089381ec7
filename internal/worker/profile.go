package worker

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/worker/control"
)

// span is a partition's readings at both ends of a window.
type span struct{ before, after reading }

// profile reads a stage's counters twice, so it costs the stage nothing. A standby has no profile.
func (n *Worker) profile(ctx context.Context, s *share, window time.Duration) ([]control.Outcome, *control.Profile) {
	var mu sync.Mutex
	var spans []span
	began := time.Now()
	outcomes := n.forRunning(s, func(p *partitionRun, _ *control.Outcome) error {
		before := p.read()
		select {
		case <-time.After(window):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		after := p.read()
		if after.restarts != before.restarts || len(before.executor.Kernels) == 0 || len(after.executor.Kernels) == 0 {
			return errors.New("its executor was replaced meanwhile; try again")
		}
		mu.Lock()
		defer mu.Unlock()
		spans = append(spans, span{before, after})
		return nil
	})
	if len(spans) == 0 {
		return outcomes, nil
	}
	return outcomes, s.profileOf(spans, time.Since(began).Seconds())
}

func (s *share) profileOf(spans []span, seconds float64) *control.Profile {
	p := &control.Profile{Stage: s.stage.Name, Backend: string(s.backend), Window: control.Seconds(seconds)}
	var latencies partition.Histogram
	for _, span := range spans {
		before, after := span.before, span.after
		p.Paused = p.Paused || after.paused
		p.InPerSecond += float64(after.taken()-before.taken()) / seconds
		p.OutPerSecond += float64(after.given()-before.given()) / seconds
		p.Dropped += after.Dropped - before.Dropped
		p.Lag += after.lag
		p.LagPerSecond += (float64(after.lag) - float64(before.lag)) / seconds
		p.MergeWait = max(p.MergeWait, min((after.mergeWait-before.mergeWait).Seconds()/seconds, 1))
		for i := range latencies.Counts {
			latencies.Counts[i] += after.latency.Counts[i] - before.latency.Counts[i]
		}
	}
	if latencies != (partition.Histogram{}) {
		p.Latency = &control.Percentiles{P50: quantile(latencies, 0.5), P90: quantile(latencies, 0.9), P99: quantile(latencies, 0.99)}
	}
	for i, k := range s.stage.Graph.Kernels {
		p.Kernels = append(p.Kernels, profileKernel(k, i, spans, seconds))
	}
	p.Judge()
	return p
}

func profileKernel(k executor.Kernel, number int, spans []span, seconds float64) control.KernelProfile {
	p := control.KernelProfile{Name: k.Name}
	var messages, rounds, queue, handler float64
	for _, span := range spans {
		before, after := span.before.executor.Kernels[number], span.after.executor.Kernels[number]
		messages += float64(after.Messages - before.Messages)
		rounds += float64(after.Rounds - before.Rounds)
		queue += (after.Queue - before.Queue).Seconds()
		handler += (after.Handler - before.Handler).Seconds()
		p.Busy = max(p.Busy, min((after.Busy-before.Busy).Seconds()/seconds, 1))
		p.Keys += after.Keys
		p.Stuck = p.Stuck || after.Messages == before.Messages && slices.ContainsFunc(k.Inputs, func(in executor.Input) bool {
			return span.before.executor.Rings[in.Ring].Depth > 0 && span.after.executor.Rings[in.Ring].Depth > 0
		})
	}
	if p.PerSecond = messages / seconds; rounds > 0 {
		if p.PerRound = messages / rounds; k.Options.Timestamps {
			p.Queue, p.Handler = new(control.Seconds(queue/rounds)), new(control.Seconds(handler/rounds))
		}
	}
	return p
}

// quantile interpolates within the bucket that holds a share of the records, as Prometheus does.
func quantile(h partition.Histogram, share float64) control.Seconds {
	var rank, low float64
	for _, count := range h.Counts {
		rank += share * float64(count)
	}
	for i, bound := range partition.LatencyBounds {
		count := float64(h.Counts[i])
		if count > 0 && rank <= count {
			return control.Seconds(low + (bound.Seconds()-low)*rank/count)
		}
		rank, low = rank-count, bound.Seconds()
	}
	return control.Seconds(low)
}
