package gpu

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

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
