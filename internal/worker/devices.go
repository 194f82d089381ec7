package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ringbus/ringbus/gpu"
	"github.com/ringbus/ringbus/internal/worker/status"
)

const (
	healthInterval = time.Second            // the least time between two readings, however often they are asked for
	healthTimeout  = 500 * time.Millisecond // a wedged driver must not hold a scrape up
)

// deviceMonitors watches the devices that a worker's kernels run on. It starts nothing until it is first read.
type deviceMonitors struct {
	monitors []*gpu.Monitor

	mu     sync.Mutex
	latest []gpu.Health
	readAt time.Time
}

func newDeviceMonitors(stages []*localStage) (*deviceMonitors, error) {
	var devices []string
	for _, s := range stages {
		device := string(gpu.CPU)
		if s.backend == CUDA {
			device = fmt.Sprint(gpu.CUDA, ":", s.plan.Device)
		}
		devices = append(devices, device)
	}
	s := new(deviceMonitors)
	for _, device := range slices.Compact(slices.Sorted(slices.Values(devices))) {
		monitor, err := gpu.NewMonitor(device)
		if err != nil {
			return nil, err
		}
		s.monitors = append(s.monitors, monitor)
	}
	return s, nil
}

func (s *deviceMonitors) health() []gpu.Health {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.readAt) < healthInterval {
		return s.latest
	}
	ctx, cancel := context.WithTimeout(context.Background(), healthTimeout)
	defer cancel()
	s.latest = make([]gpu.Health, len(s.monitors))
	var readers sync.WaitGroup
	for i, monitor := range s.monitors {
		readers.Go(func() { s.latest[i] = monitor.Health(ctx) })
	}
	readers.Wait()
	s.readAt = time.Now()
	return s.latest
}

func (s *deviceMonitors) close() (err error) {
	for _, monitor := range s.monitors {
		err = errors.Join(err, monitor.Close())
	}
	return err
}

// collectDevice gives a metric for each sensor that the device has, and none for the others.
func collectDevice(h gpu.Health, to chan<- prometheus.Metric) {
	readings := h.Readings.Metrics()
	if h.Score != nil {
		readings["health_ratio"] = *h.Score
	}
	for _, name := range slices.Sorted(maps.Keys(readings)) {
		kind := prometheus.GaugeValue
		if strings.HasSuffix(name, "_total") {
			kind = prometheus.CounterValue
		}
		desc := prometheus.NewDesc("ringbus_device_"+name, "A reading of the whole device, for all its users.", []string{"device"}, nil)
		to <- prometheus.MustNewConstMetric(desc, kind, readings[name], h.Device)
	}
}

func describeDevice(h gpu.Health) status.Device {
	device, r := status.Device{Name: h.Device, Status: string(h.Status), Reasons: h.Reasons}, h.Readings
	add := func(name, value string) {
		device.Sensors = append(device.Sensors, status.Sensor{Name: name, Value: value})
	}
	if r.Utilization != nil {
		add("in use", fmt.Sprintf("%.0f%%", 100**r.Utilization))
	}
	if used, total := r.MemoryUsedBytes, r.MemoryTotalBytes; used != nil && total != nil {
		add("memory", fmt.Sprintf("%.1f of %.1f GiB", float64(*used)/(1<<30), float64(*total)/(1<<30)))
	}
	if r.TemperatureCelsius != nil {
		add("temperature", fmt.Sprintf("%.0f °C", *r.TemperatureCelsius))
	}
	if r.PowerWatts != nil {
		add("power", fmt.Sprintf("%.0f W", *r.PowerWatts))
	}
	if r.CorrectedErrors != nil && r.UncorrectedErrors != nil {
		add("ECC errors", fmt.Sprint(*r.CorrectedErrors+*r.UncorrectedErrors))
	}
	return device
}
