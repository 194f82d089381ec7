package gpu

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Profile describes an accelerator's last 1,024 runs and copies. What those do not show is nil or empty.
type Profile struct {
	Time time.Time `json:"time"`
	Runs int       `json:"runs"` // among them

	Latency  *Percentiles `json:"latency,omitempty"`  // from a run's turn to its end
	Function *Percentiles `json:"function,omitempty"` // of the function alone
	Queued   *Percentiles `json:"queued,omitempty"`   // before a run's turn

	UploadBytesPerSecond   *float64 `json:"upload_bytes_per_second,omitempty"`
	DownloadBytesPerSecond *float64 `json:"download_bytes_per_second,omitempty"`
	// BusyShare is how much of the time since the first of them was spent in functions, from 0 to 1.
	// Unlike the device's utilization it counts only this accelerator, and only real work.
	BusyShare *float64 `json:"busy_share,omitempty"`

	// The trends compare the later half of the runs with the earlier, once there are 20.
	LatencyTrend Trend `json:"latency_trend,omitempty"`
	RateTrend    Trend `json:"rate_trend,omitempty"` // of runs a second

	Bottleneck Bottleneck `json:"bottleneck,omitempty"`
	Advice     []string   `json:"advice,omitempty"`
}

// Percentiles sum up some durations. Each is one that was measured.
type Percentiles struct {
	P50 time.Duration `json:"p50_ns"`
	P90 time.Duration `json:"p90_ns"`
	P99 time.Duration `json:"p99_ns"`
	Max time.Duration `json:"max_ns"`
}

// Trend is the way that a figure is going.
type Trend string

// A figure is steady within a factor of 1.25.
const (
	Rising  Trend = "rising"
	Steady  Trend = "steady"
	Falling Trend = "falling"
)

// Bottleneck is what takes the most time.
type Bottleneck string

// The bottlenecks.
const (
	ComputeBound  Bottleneck = "compute"  // the functions
	TransferBound Bottleneck = "transfer" // copies of 64 KiB or more
	OverheadBound Bottleneck = "overhead" // the fixed cost of each call
)

var adviceFor = map[Bottleneck]string{
	ComputeBound:  "Most time is in functions: compile at O3, and give them enough threads to fill the device.",
	TransferBound: "Most time is in copies: keep data in a Buffer between calls, or use narrower types.",
	OverheadBound: "Most time is the fixed cost of calls: do more in each, as ExecuteBatch does.",
}

// Profile reports on recent work. It does not wait for any.
func (a *Accelerator) Profile() Profile {
	_, samples := a.history.snapshot()
	return profile(samples, time.Now())
}

func profile(samples []sample, now time.Time) Profile {
	p := Profile{Time: now}
	if len(samples) == 0 {
		return p
	}
	var up, down traffic
	spent := map[Bottleneck]time.Duration{}
	for _, s := range samples {
		up.add(s.up)
		down.add(s.down)
		copying := s.up.bulkTime() + s.down.bulkTime()
		spent[ComputeBound] += s.function
		spent[TransferBound] += copying
		spent[OverheadBound] += s.elapsed - s.function - copying
	}
	p.UploadBytesPerSecond, p.DownloadBytesPerSecond = up.rate(), down.rate()
	p.BusyShare = new(min(float64(spent[ComputeBound])/float64(max(now.Sub(samples[0].began), 1)), 1))
	for _, b := range slices.Sorted(maps.Keys(spent)) {
		if p.Bottleneck == "" || spent[b] > spent[p.Bottleneck] {
			p.Bottleneck = b
		}
	}
	p.Advice = []string{adviceFor[p.Bottleneck]}
	if runs := slices.DeleteFunc(samples, func(s sample) bool { return !s.ran }); len(runs) > 0 {
		p.describeRuns(runs)
	}
	return p
}

func (p *Profile) describeRuns(runs []sample) {
	elapsed := func(s sample) time.Duration { return s.elapsed }
	p.Runs, p.Latency = len(runs), percentiles(runs, elapsed)
	p.Function = percentiles(runs, func(s sample) time.Duration { return s.function })
	p.Queued = percentiles(runs, func(s sample) time.Duration { return s.queued })
	if p.Queued.P50 > 2*p.Latency.P50 {
		p.Advice = append(p.Advice, "Calls wait longer than they run: merge them into batches, or spread them over more devices.")
	}
	if half := len(runs) / 2; half >= 10 {
		earlier, later := runs[:half], runs[len(runs)-half:]
		span := func(runs []sample) time.Duration { return runs[half-1].began.Sub(runs[0].began) }
		p.LatencyTrend = trend(percentiles(earlier, elapsed).P50, percentiles(later, elapsed).P50)
		p.RateTrend = trend(span(later), span(earlier)) // as many runs in less time
	}
	if p.LatencyTrend == Rising {
		p.Advice = append(p.Advice, "Runs are getting slower: unless their inputs grew, see Health for throttling, and look for other users of the device.")
	}
}

// bulkTime is nothing for small copies, whose time is the cost of a call and not of their bytes.
func (t traffic) bulkTime() time.Duration {
	if t.bytes < 64<<10 {
		return 0
	}
	return t.time
}

func (t traffic) rate() *float64 {
	if t.time <= 0 {
		return nil
	}
	return new(float64(t.bytes) / t.time.Seconds())
}

func percentiles(samples []sample, of func(sample) time.Duration) *Percentiles {
	times := make([]time.Duration, len(samples))
	for i, s := range samples {
		times[i] = of(s)
	}
	slices.Sort(times)
	rank := func(percent int) time.Duration { return times[(len(times)*percent+99)/100-1] }
	return &Percentiles{rank(50), rank(90), rank(99), rank(100)}
}

func trend(from, to time.Duration) Trend {
	switch {
	case 4*to > 5*from:
		return Rising
	case 5*to < 4*from:
		return Falling
	}
	return Steady
}

// Health is a [Monitor]'s, and also counts a lost executor and a run that failed in the last five minutes.
// It does not wait for running work.
func (a *Accelerator) Health(ctx context.Context) Health {
	var found []finding
	if err := a.unusable(); err != nil {
		found = append(found, finding{100, err.Error()})
	} else if t, _ := a.history.snapshot(); time.Since(t.lastFailedAt) < 5*time.Minute {
		found = append(found, finding{15, fmt.Sprintf("a run failed at %s: %v", t.lastFailedAt.Format(time.TimeOnly), t.lastFailure)})
	}
	r, err := a.monitor.readings(ctx)
	return assess(a.device.Name, r, err, found...)
}

// Metrics returns raw figures by name: those of [Readings.Metrics], and the accelerator's own since it was opened.
func (a *Accelerator) Metrics(ctx context.Context) map[string]float64 {
	r, _ := a.monitor.readings(ctx) // Health gives the reason
	t, _ := a.history.snapshot()
	u, metrics := a.memory.Usage(), r.Metrics()
	maps.Copy(metrics, map[string]float64{
		"runs_total": float64(t.runs), "failures_total": float64(t.failures), "resets_total": float64(a.resets.Load()),
		"function_seconds_total": t.function.Seconds(), "queued_calls": float64(len(a.queue.jobs)),
		"upload_bytes_total": float64(t.up.bytes), "upload_seconds_total": t.up.time.Seconds(),
		"download_bytes_total": float64(t.down.bytes), "download_seconds_total": t.down.time.Seconds(),
		"buffers": float64(u.Buffers), "buffer_bytes": float64(u.Bytes), "pooled_bytes": float64(u.PooledBytes),
	})
	return metrics
}
