package gpu

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/backend/accel"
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

// recentSamples is how many runs and copies a profile covers.
const recentSamples = 1024

// traffic is bytes that were copied one way, and the time that took.
type traffic struct {
	bytes int64
	time  time.Duration
}

func (t *traffic) add(more traffic) { t.bytes, t.time = t.bytes+more.bytes, t.time+more.time }

// sample is a run, or a buffer's copy to or from the host.
type sample struct {
	began                     time.Time
	queued, elapsed, function time.Duration
	up, down                  traffic
	ran, failed               bool
}

// totals cover an accelerator's whole life.
type totals struct {
	runs, failures int64
	function       time.Duration
	up, down       traffic

	lastFailure  error
	lastFailedAt time.Time
}

type history struct {
	mu     sync.Mutex
	totals totals
	recent []sample // those that succeeded, the oldest first
}

// addRun leaves out one that never reached the device.
func (h *history) addRun(s sample, err error) {
	if !s.ran {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.totals.runs++; s.failed {
		h.totals.failures++
		h.totals.lastFailure, h.totals.lastFailedAt = err, time.Now()
	} else if err == nil {
		h.add(s)
	}
}

func (h *history) addCopy(op accel.Op, moved traffic) {
	if moved.bytes == 0 {
		return
	}
	s := sample{began: time.Now().Add(-moved.time), elapsed: moved.time, up: moved}
	if op == accel.Read {
		s.up, s.down = traffic{}, moved
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.add(s)
}

func (h *history) add(s sample) {
	h.totals.function += s.function
	h.totals.up.add(s.up)
	h.totals.down.add(s.down)
	h.recent = keepLast(h.recent, s, recentSamples)
}

func (h *history) snapshot() (totals, []sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.totals, slices.Clone(h.recent)
}

// keepLast appends a value, and drops the oldest of more than most.
func keepLast[T any](values []T, value T, most int) []T {
	return append(values[max(len(values)+1-most, 0):], value)
}
