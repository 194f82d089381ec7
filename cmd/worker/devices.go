package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/gpu"
)

// deviceReport is a device with its health, which is nil if no GPU could be listed.
type deviceReport struct {
	gpu.Device
	Health *gpu.Health `json:"health,omitempty"`
}

func devicesCommand(out *output) *cobra.Command {
	return &cobra.Command{
		Use:   "devices",
		Short: "List the CPU and each GPU, with their sensors and health",
		Long:  "List the CPU and each GPU, with their sensors and health.\nIt opens none of them, so it is safe beside a running pipeline.",
		Args:  arguments(0, 0),
		RunE: func(c *cobra.Command, _ []string) error {
			reports := each(gpu.Devices(c.Context()), func(d gpu.Device) deviceReport { return reportDevice(c.Context(), d) })
			return printResult(out, reports, func(w io.Writer) {
				printAligned(w, func(table io.Writer) {
					for _, report := range reports {
						report.print(table)
					}
				})
			})
		},
	}
}

func reportDevice(ctx context.Context, d gpu.Device) deviceReport {
	monitor, err := gpu.NewMonitor(d.Name)
	if err != nil || d.Name == string(gpu.CUDA) {
		return deviceReport{Device: d}
	}
	defer func() { _ = monitor.Close() }() // it cannot fail
	return deviceReport{d, new(monitor.Health(ctx))}
}

func (d deviceReport) print(w io.Writer) {
	row := func(label, format string, args ...any) {
		fmt.Fprintf(w, "  %s\t%s\n", label, fmt.Sprintf(format, args...))
	}
	fmt.Fprintln(w, strings.TrimSpace(d.Name+"  "+d.Model))
	if d.Processors > 0 {
		row("processors", "%d, %s", d.Processors, d.Architecture)
	}
	if d.Available {
		row("compiler", "%s", d.Compiler)
	} else {
		row("unavailable", "%s", d.Reason)
	}
	if d.Health == nil {
		return
	}
	r := d.Health.Readings
	if r.MemoryUsedBytes != nil && r.MemoryTotalBytes != nil {
		row("memory", "%s of %s", formatBytes(int64(*r.MemoryUsedBytes)), formatBytes(int64(*r.MemoryTotalBytes)))
	}
	if r.Utilization != nil {
		row("utilisation", "%.0f%%", 100**r.Utilization)
	}
	if r.TemperatureCelsius != nil {
		row("temperature", "%.0f °C", *r.TemperatureCelsius)
	}
	if r.PowerWatts != nil {
		row("power", "%.0f W", *r.PowerWatts)
	}
	if r.CorrectedErrors != nil && r.UncorrectedErrors != nil {
		row("ECC errors", "%d corrected, %d not", *r.CorrectedErrors, *r.UncorrectedErrors)
	}
	if d.Health.Score == nil {
		row("health", "%s", d.Health.Status)
	} else {
		row("health", "%s, %.2f", d.Health.Status, *d.Health.Score)
	}
	for _, reason := range d.Health.Reasons {
		row("", "%s", reason)
	}
}
