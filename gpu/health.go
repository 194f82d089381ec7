package gpu

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/ringbus/ringbus/internal/backend/accel"
)

// Readings are a device's sensors. One that the device cannot report is nil.
type Readings struct {
	TemperatureCelsius *float64 `json:"temperature_celsius,omitempty"`
	SlowdownCelsius    *float64 `json:"slowdown_celsius,omitempty"` // where the device slows itself down
	PowerWatts         *float64 `json:"power_watts,omitempty"`
	PowerLimitWatts    *float64 `json:"power_limit_watts,omitempty"`
	// Utilization is from 0 to 1, for all users of the device. A resident kernel holds it at 1, even when idle.
	Utilization      *float64 `json:"utilization_ratio,omitempty"`
	MemoryUsedBytes  *uint64  `json:"memory_used_bytes,omitempty"`
	MemoryTotalBytes *uint64  `json:"memory_total_bytes,omitempty"`
	// These count ECC errors since the driver was loaded.
	CorrectedErrors   *uint64 `json:"ecc_corrected_total,omitempty"`
	UncorrectedErrors *uint64 `json:"ecc_uncorrected_total,omitempty"`
	// Throttling says what holds the clocks down: "power cap", "temperature", "power brake" or "hardware".
	// It is empty, but not nil, if the device reports that nothing does.
	Throttling []string `json:"throttling,omitzero"`
}

// Metrics returns the readings that are present, under their JSON names. Throttling becomes throttled, which is 0 or 1.
func (r Readings) Metrics() map[string]float64 {
	metrics := map[string]float64{}
	for field, value := range reflect.ValueOf(r).Fields() {
		if value.Kind() == reflect.Pointer && !value.IsNil() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			metrics[name] = value.Elem().Convert(reflect.TypeFor[float64]()).Float()
		}
	}
	if r.Throttling != nil {
		metrics["throttled"] = float64(min(len(r.Throttling), 1))
	}
	return metrics
}

// Status sums up a device's health.
type Status string

// The statuses, by score.
const (
	Healthy   Status = "healthy"   // 0.9 or more
	Degraded  Status = "degraded"  // 0.5 or more
	Unhealthy Status = "unhealthy" // less
	Unknown   Status = "unknown"   // there is nothing to judge by
)

// Health is a device's state at one time.
type Health struct {
	Device   string    `json:"device"`
	Time     time.Time `json:"time"`
	Status   Status    `json:"status"`
	Score    *float64  `json:"score,omitempty"`   // from 0 to 1; nil if the status is Unknown
	Reasons  []string  `json:"reasons,omitempty"` // for each loss of score, and for missing sensors
	Readings Readings  `json:"readings"`
}

// finding is something wrong, and the hundredths of the score that it costs.
type finding struct {
	cost   int
	reason string
}

// findings leaves utilisation out: a busy device is not a sick one.
func (r Readings) findings() (found []finding) {
	add := func(cost int, format string, args ...any) {
		found = append(found, finding{cost, fmt.Sprintf(format, args...)})
	}
	if n := r.UncorrectedErrors; n != nil && *n > 0 {
		add(60, "uncorrected memory errors: %d, so results may be wrong", *n)
	}
	if n := r.CorrectedErrors; n != nil && *n > 0 {
		add(5, "corrected memory errors: %d", *n)
	}
	if now, limit := r.TemperatureCelsius, r.SlowdownCelsius; now != nil && limit != nil && *now >= *limit-5 {
		cost := 20
		if *now >= *limit {
			cost = 40
		}
		add(cost, "it is at %.0f °C, and slows down at %.0f °C", *now, *limit)
	}
	if causes := strings.Join(r.Throttling, ", "); causes == "power cap" { // as any card does under full load
		add(5, "its clocks are held down by its power cap")
	} else if causes != "" {
		add(25, "its clocks are held down by: %s", causes)
	}
	if used, total := r.MemoryUsedBytes, r.MemoryTotalBytes; used != nil && total != nil && *used > *total/20*19 {
		add(20, "its memory is nearly full: %d of %d MiB", *used>>20, *total>>20)
	}
	return found
}

// assess judges readings, or their failure, together with what else is known.
func assess(device string, r Readings, failure error, others ...finding) Health {
	h := Health{Device: device, Time: time.Now(), Status: Unknown, Readings: r}
	if errors.Is(failure, accel.ErrDeviceLost) {
		others = append(others, finding{100, "it has fallen off the bus, or needs a reset by nvidia-smi"})
	}
	points, found := 100, append(r.findings(), others...)
	for _, f := range found {
		points, h.Reasons = max(points-f.cost, 0), append(h.Reasons, f.reason)
	}
	if len(r.Metrics()) == 0 {
		reason := "the device reports no sensors"
		if failure != nil {
			reason = "the sensors cannot be read: " + failure.Error()
		}
		if h.Reasons = append(h.Reasons, reason); len(found) == 0 {
			return h
		}
	}
	switch h.Score = new(float64(points) / 100); {
	case points >= 90:
		h.Status = Healthy
	case points >= 50:
		h.Status = Degraded
	default:
		h.Status = Unhealthy
	}
	return h
}

const (
	// A driver that has been idle takes seconds to start. One that is wedged never answers.
	sensorTimeout = time.Minute
	// sensorRetry keeps a frequent caller from starting a failing process each time.
	sensorRetry = 10 * time.Second
)

// Monitor reads a device's sensors. It opens no context there, so it can watch a GPU that a pipeline
// is using, and it answers while a function hangs. It is safe for concurrent use.
type Monitor struct {
	address  address
	lifetime context.Context
	end      context.CancelCauseFunc
	flight   singleflight.Group

	mu       sync.Mutex // held during a reading
	host     hostSensors
	child    *accel.Executor // an idle worker-cuda, from the first reading on
	failure  error           // of the last start
	failedAt time.Time
}

// NewMonitor returns a monitor for a device, such as cpu or cuda:0. It fails only if the name is malformed.
func NewMonitor(device string) (*Monitor, error) {
	at, err := parseAddress(device)
	if err != nil {
		return nil, err
	}
	return newMonitor(at), nil
}

func newMonitor(at address) *Monitor {
	m := &Monitor{address: at}
	m.lifetime, m.end = context.WithCancelCause(context.Background())
	return m
}

// Health reads the sensors and judges them. If they cannot be read before ctx ends, the status is Unknown.
func (m *Monitor) Health(ctx context.Context) Health {
	r, err := m.readings(ctx)
	return assess(m.address.String(), r, err)
}

// readings lets a reading outlast its caller. Otherwise a caller with a short deadline would never see the child start.
func (m *Monitor) readings(ctx context.Context) (Readings, error) {
	select {
	case result := <-m.flight.DoChan("", func() (any, error) { return m.read() }):
		r, _ := result.Val.(Readings)
		return r, result.Err
	case <-ctx.Done():
		return Readings{}, ctx.Err()
	}
}

func (m *Monitor) read() (Readings, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ctx, cancel := context.WithTimeoutCause(m.lifetime, sensorTimeout, accel.ErrNoAnswer)
	defer cancel()
	switch {
	case ctx.Err() != nil:
		return Readings{}, context.Cause(ctx)
	case m.address.kind == CPU:
		return m.host.read(), nil
	case m.child != nil && m.child.Ended() != nil:
		m.closeChild()
	}
	if m.child == nil && time.Since(m.failedAt) > sensorRetry {
		if m.child, m.failure = accel.StartCUDA(ctx, m.address.ordinal); m.failure != nil {
			m.failedAt = time.Now()
		}
	}
	if m.child == nil {
		return Readings{}, m.failure
	}
	return accel.Ask[Readings](ctx, m.child, accel.ReadSensors, nil)
}

func (m *Monitor) closeChild() {
	if m.child != nil {
		m.child.Close()
		m.child = nil
	}
}

// Close ends the monitor's process, if it has one. The error is always nil.
func (m *Monitor) Close() error {
	m.end(errors.New("the monitor is closed"))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closeChild()
	return nil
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
