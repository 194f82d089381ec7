package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ringbus/ringbus/gpu"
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
		if s.code().backend == CUDA {
			device = fmt.Sprint(gpu.CUDA, ":", s.plan.Device)
		}
		devices = append(devices, device)
	}
	d := new(deviceMonitors)
	for _, device := range slices.Compact(slices.Sorted(slices.Values(devices))) {
		monitor, err := gpu.NewMonitor(device)
		if err != nil {
			return nil, err
		}
		d.monitors = append(d.monitors, monitor)
	}
	return d, nil
}

func (d *deviceMonitors) health() []gpu.Health {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.readAt) < healthInterval {
		return d.latest
	}
	ctx, cancel := context.WithTimeout(context.Background(), healthTimeout)
	defer cancel()
	d.latest = make([]gpu.Health, len(d.monitors))
	var readers sync.WaitGroup
	for i, monitor := range d.monitors {
		readers.Go(func() { d.latest[i] = monitor.Health(ctx) })
	}
	readers.Wait()
	d.readAt = time.Now()
	return d.latest
}

func (d *deviceMonitors) close() (err error) {
	for _, monitor := range d.monitors {
		err = errors.Join(err, monitor.Close())
	}
	return err
}
