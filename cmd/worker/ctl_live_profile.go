package main

import (
	"fmt"
	"io"
	"time"

	"github.com/ringbus/ringbus/internal/worker/control"
)

func printProfile(w io.Writer, worker string, p *control.Profile) {
	fmt.Fprintf(w, "%s on %s, %s backend, over %s\n", p.Stage, worker, p.Backend, shortDuration(&p.Window))
	fmt.Fprintf(w, "  records     %.0f/s in, %.0f/s out, %d dropped\n", p.InPerSecond, p.OutPerSecond, p.Dropped)
	fmt.Fprintf(w, "  lag         %d messages, %+.0f/s\n", p.Lag, p.LagPerSecond)
	if l := p.Latency; l != nil {
		fmt.Fprintf(w, "  latency     p50 %s, p90 %s, p99 %s\n", shortDuration(&l.P50), shortDuration(&l.P90), shortDuration(&l.P99))
	}
	if p.MergeWait > 0 {
		fmt.Fprintf(w, "  merge wait  %.0f%% of the time\n", 100*p.MergeWait)
	}
	fmt.Fprintf(w, "  bottleneck  %s: %s\n\n", p.Bottleneck, p.Advice)
	printAligned(w, func(table io.Writer) {
		fmt.Fprintln(table, "  KERNEL\tMESSAGES/S\tPER ROUND\tBUSY\tKEYS\tQUEUE\tHANDLER")
		for _, k := range p.Kernels {
			fmt.Fprintf(table, "  %s\t%.0f\t%.1f\t%.1f%%\t%d\t%s\t%s\n", k.Name, k.PerSecond, k.PerRound, 100*k.Busy, k.Keys, shortDuration(k.Queue), shortDuration(k.Handler))
		}
		fmt.Fprintln(table)
	})
}

// shortDuration gives a duration to three digits, or a dash for none.
func shortDuration(s *control.Seconds) string {
	if s == nil {
		return "-"
	}
	unit := time.Nanosecond
	for s.Duration() >= 1000*unit {
		unit *= 10
	}
	return s.Duration().Round(unit).String()
}
