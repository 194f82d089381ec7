package gpu

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestReadingsAreJudged(t *testing.T) {
	hot := func(celsius float64) Readings {
		return Readings{TemperatureCelsius: &celsius, SlowdownCelsius: new(90.0)}
	}
	for _, c := range []struct {
		readings Readings
		status   Status
		score    float64
		reason   string
	}{
		{Readings{Utilization: new(1.0), Throttling: []string{}, UncorrectedErrors: new(uint64(0))}, Healthy, 1, ""},
		{Readings{TemperatureCelsius: new(99.0)}, Healthy, 1, ""}, // with no limit to hold it to
		{hot(84), Healthy, 1, ""},
		{hot(85), Degraded, 0.8, "it is at 85 °C, and slows down at 90 °C"},
		{hot(90), Degraded, 0.6, "it is at 90 °C"},
		{Readings{Throttling: []string{"power cap"}}, Healthy, 0.95, "power cap"},
		{Readings{Throttling: []string{"power cap", "temperature"}}, Degraded, 0.75, "power cap, temperature"},
		{Readings{CorrectedErrors: new(uint64(3))}, Healthy, 0.95, "corrected memory errors: 3"},
		{Readings{UncorrectedErrors: new(uint64(1))}, Unhealthy, 0.4, "results may be wrong"},
		{Readings{MemoryUsedBytes: new(uint64(96 << 20)), MemoryTotalBytes: new(uint64(100 << 20))}, Degraded, 0.8, "96 of 100 MiB"},
	} {
		h := assess("cuda:0", c.readings, nil)
		if h.Status != c.status || *h.Score != c.score || !strings.Contains(strings.Join(h.Reasons, "\n"), c.reason) || (c.reason == "") != (h.Reasons == nil) {
			t.Errorf("%v gave %s, %v, %q", c.readings.Metrics(), h.Status, *h.Score, h.Reasons)
		}
	}
	if h := assess("cuda:0", Readings{}, errors.New("no NVML")); h.Status != Unknown || h.Score != nil || !strings.Contains(h.Reasons[0], "no NVML") {
		t.Errorf("nothing gave %+v", h)
	}
}

func TestAProfileIsWorkedOutFromItsSamples(t *testing.T) {
	const ms = time.Millisecond
	start, now := time.Now(), time.Duration(0)
	var samples []sample
	for i := range 100 { // each run is longer, and so they come more slowly
		s := sample{began: start.Add(now), ran: true, queued: ms, elapsed: time.Duration(4*(i+1)) * ms, function: time.Duration(3*(i+1)) * ms, up: traffic{1000, ms}}
		samples, now = append(samples, s), now+s.elapsed
	}
	got := profile(samples, start.Add(2*now))
	want := Profile{
		Time: got.Time, Runs: 100, Latency: &Percentiles{200 * ms, 360 * ms, 396 * ms, 400 * ms},
		Function: &Percentiles{150 * ms, 270 * ms, 297 * ms, 300 * ms}, Queued: &Percentiles{ms, ms, ms, ms},
		UploadBytesPerSecond: new(1e6), BusyShare: new(0.375), LatencyTrend: Rising, RateTrend: Falling, Bottleneck: ComputeBound, Advice: got.Advice,
	}
	if diff := cmp.Diff(want, got); diff != "" || len(got.Advice) != 2 || !strings.Contains(got.Advice[1], "getting slower") {
		t.Error(diff, got.Advice)
	}
	for want, bytes := range map[Bottleneck]int64{TransferBound: 1 << 20, OverheadBound: 4} {
		p := profile([]sample{{began: start, ran: true, queued: time.Second, elapsed: 10 * ms, function: ms, down: traffic{bytes, 8 * ms}}}, start.Add(time.Second))
		if p.Bottleneck != want || p.LatencyTrend != "" || p.Advice[0] != adviceFor[want] || !strings.Contains(p.Advice[1], "wait longer") {
			t.Errorf("copying %d bytes gave %+v", bytes, p)
		}
	}
}

func TestAnEstimateFollowsTheMeasurementsAndNotAStall(t *testing.T) {
	line := []measurement{{10, 520}, {100, 700}, {1000, 2500}, {100, 1e9}, {10, 520}, {1000, 2500}}
	for want, got := range map[Estimate]Estimate{
		{Time: 104_000}:          estimate(nil, 4000),
		{Time: 8500, Runs: 6}:    estimate(line, 4000),
		{Time: 208_000, Runs: 2}: estimate([]measurement{{1000, 202_000}, {1000, 1e9}}, 4000),
	} {
		if got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}
