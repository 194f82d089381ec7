package worker

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/worker/control"
)

// window is a partition's figures at both ends of the time that a profile measures.
type window struct{ before, after partitionStats }

// profile reads a stage's counters twice, so it costs the stage nothing. A standby has no profile.
func (w *Worker) profile(ctx context.Context, s *localStage, length time.Duration) ([]control.Outcome, *control.Profile) {
	var mu sync.Mutex
	var windows []window
	began, lossesBefore := time.Now(), w.unknownLosses()
	outcomes := w.forRunning(s, func(p *partitionRun, _ *control.Outcome) error {
		before := p.stats()
		if err := jsapi.Sleep(ctx, length); err != nil {
			return err
		}
		after := p.stats()
		if after.Restarts != before.Restarts || after.version != before.version || !before.hasExecutor() || !after.hasExecutor() {
			return errors.New("its executor was replaced or reloaded meanwhile; try again")
		}
		mu.Lock()
		defer mu.Unlock()
		windows = append(windows, window{before, after})
		return nil
	})
	if len(windows) == 0 {
		return outcomes, nil
	}
	p := s.profileOf(windows, time.Since(began).Seconds())
	p.DroppedUnknown = w.unknownLosses() > lossesBefore
	return outcomes, p
}

func (s *localStage) profileOf(windows []window, seconds float64) *control.Profile {
	code := windows[0].after.version.of(s)
	windows = slices.DeleteFunc(windows, func(win window) bool { return win.after.version.of(s) != code }) // a reload came as they began
	p := &control.Profile{Stage: s.plan.Name, Backend: string(code.backend), Window: control.Seconds(seconds)}
	var latencies stats.Histogram
	for _, win := range windows {
		before, after := win.before, win.after
		p.Paused = p.Paused || after.paused
		p.InPerSecond += float64(after.allIn()-before.allIn()) / seconds
		p.OutPerSecond += float64(after.allOut()-before.allOut()) / seconds
		p.Dropped += after.Dropped - before.Dropped
		p.Lag += after.unread()
		p.LagUnknown = p.LagUnknown || before.LagUnknown || after.LagUnknown
		p.LagPerSecond += (float64(after.unread()) - float64(before.unread())) / seconds
		p.MergeWait = max(p.MergeWait, min((after.MergeWait-before.MergeWait).Seconds()/seconds, 1))
		for i := range latencies.Counts {
			latencies.Counts[i] += after.Latency.Counts[i] - before.Latency.Counts[i]
		}
	}
	if latencies != (stats.Histogram{}) {
		p.Latency = &control.Percentiles{P50: quantile(latencies, 0.5), P90: quantile(latencies, 0.9), P99: quantile(latencies, 0.99)}
	}
	for i, k := range code.plan.Graph.Kernels {
		p.Kernels = append(p.Kernels, profileKernel(k, i, windows, seconds))
	}
	p.Diagnose()
	return p
}

func profileKernel(k executor.Kernel, number int, windows []window, seconds float64) control.KernelProfile {
	p := control.KernelProfile{Name: k.Name}
	var messages, rounds, queue, handler float64
	for _, win := range windows {
		before, after := win.before.Executor.Kernels[number], win.after.Executor.Kernels[number]
		messages += float64(after.Messages - before.Messages)
		rounds += float64(after.Rounds - before.Rounds)
		queue += (after.Queue - before.Queue).Seconds()
		handler += (after.Handler - before.Handler).Seconds()
		p.Busy = max(p.Busy, min((after.Busy-before.Busy).Seconds()/seconds, 1))
		p.Keys += after.Keys
		p.Stuck = p.Stuck || after.Messages == before.Messages && slices.ContainsFunc(k.Inputs, func(in executor.Input) bool {
			return win.before.Executor.Rings[in.Ring].Depth > 0 && win.after.Executor.Rings[in.Ring].Depth > 0
		})
	}
	if p.PerSecond = messages / seconds; rounds > 0 {
		if p.PerRound = messages / rounds; k.Options.Timestamps {
			p.Queue, p.Handler = new(control.Seconds(queue/rounds)), new(control.Seconds(handler/rounds))
		}
	}
	return p
}

// quantile interpolates within the bucket that holds a fraction of the records, as Prometheus does.
func quantile(h stats.Histogram, fraction float64) control.Seconds {
	var rank, low float64
	for _, count := range h.Counts {
		rank += fraction * float64(count)
	}
	for i, bound := range stats.LatencyBounds {
		count := float64(h.Counts[i])
		if count > 0 && rank <= count {
			return control.Seconds(low + (bound.Seconds()-low)*rank/count)
		}
		rank, low = rank-count, bound.Seconds()
	}
	return control.Seconds(low)
}
