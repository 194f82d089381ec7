package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// benchmark runs Go benchmarks for so many iterations.
func (r *stepRun) benchmark(ctx context.Context, program, match string, iterations int) error {
	if r.precompiling {
		iterations = 1
	}
	return r.command(ctx, program, "-test.v", "-test.run=^$", "-test.bench="+match, fmt.Sprintf("-test.benchtime=%dx", iterations))
}

// find returns what a pattern's group first matches in the log, or "".
func (r *stepRun) find(pattern string) string {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(r.printed()); match != nil {
		return match[1]
	}
	return ""
}

// metric returns one figure of a Go benchmark, or 0 if the log lacks it.
func (r *stepRun) metric(benchmark, unit string) float64 {
	figure, _ := strconv.ParseFloat(r.find(`(?m)^Benchmark`+benchmark+`(?:-\d+)?\s.*\s(\S+) `+unit+`(?:\s|$)`), 64)
	return figure
}

// report adds a figure below the step's line. Targets apply only on cuda.
func (r *stepRun) report(name string, measured, met bool, detail, target string) {
	line := result{ok, "  " + name, detail}
	if !measured {
		line.verdict, line.detail = failed, "the log has no figure for it"
	} else if !met && r.backend == "cuda" {
		line.verdict, line.detail = missed, detail+"; the target is "+target
	}
	r.figures = append(r.figures, line)
}

func rings(ctx context.Context, r *stepRun) error {
	if err := r.benchmark(ctx, "conformance.test", "RingRoundTrip", 50_000); err != nil {
		return err
	}
	if err := r.benchmark(ctx, "conformance.test", "RingFlood", 20_000_000); err != nil {
		return err
	}
	chain := "/" + r.backend + "/kernels=1"
	trip, rate := r.metric("RingRoundTrip"+chain, "median-ns"), r.metric("RingFlood"+chain, "MB/s")
	r.report("one kernel", trip > 0 && rate > 0, true,
		fmt.Sprintf("median round trip %.0f ns; flood %.0f MB/s, %.0f records/s", trip, rate, r.metric("RingFlood"+chain, "records/s")), "")
	if r.backend != "cuda" || r.precompiling {
		r.figures = append(r.figures, result{notRun, "  probe", "it needs cuda"})
		return nil
	}
	if err := r.command(ctx, "probe", "rings"); err != nil {
		return fmt.Errorf("the rings were not compared with the probe: %w", err)
	}
	const probeSlotBytes = 64
	probeTrip, _ := time.ParseDuration(r.find(`64-byte message, 1 stages +p50 (\S+)`))
	millions, _ := strconv.ParseFloat(r.find(`64-byte flood, 1 stages +(\S+) M msg/s`), 64)
	trips, rates := trip/float64(probeTrip), rate/(millions*probeSlotBytes)
	r.report("ring-trip", trip > 0 && probeTrip > 0, trips <= 1.5, fmt.Sprintf("%.2f times the probe's %d ns", trips, probeTrip), "<= 1.5")
	r.report("ring-rate", rate > 0 && millions > 0, rates >= 0.7, fmt.Sprintf("%.2f times the probe's %.0f MB/s", rates, millions*probeSlotBytes), ">= 0.7")
	return nil
}

var betweenColumns = regexp.MustCompile(`  +`)

// benchRows reports rows of worker bench, which knows their targets.
func benchRows(rows string) action {
	return func(ctx context.Context, r *stepRun) error {
		args := []string{"bench", "--backends", r.backend, "--rows", rows}
		if r.precompiling {
			args = append(args, "--rounds", "1", "--size", "0.001")
		}
		err := r.command(ctx, "worker", args...)
		for line := range strings.SplitSeq(r.printed(), "\n") {
			if cells := betweenColumns.Split(line, -1); len(cells) == 8 && cells[1] == r.backend {
				row, ours, theirs, unit, ratio, target, verdict := cells[0], cells[2], cells[3], cells[4], cells[5], cells[6], cells[7]
				r.report(row, ratio != "-", verdict != "missed", fmt.Sprintf("%s %s, %s times the baseline's %s", ours, unit, ratio, theirs), target)
			}
		}
		if err == nil && len(r.figures) == 0 {
			return errors.New("the log has no rows")
		}
		return err
	}
}

func restart(ctx context.Context, r *stepRun) error {
	if err := r.benchmark(ctx, "worker.test", "ExecutorRecovery", 5); err != nil {
		return err
	}
	worst := r.metric("ExecutorRecovery/"+r.backend, "worst-ms")
	r.report("resumed", worst > 0, worst <= 2000, fmt.Sprintf("answers resumed at most %.0f ms after an executor was killed", worst), "<= 2000")
	return nil
}

func launches(ctx context.Context, r *stepRun) error {
	if err := r.benchmark(ctx, "gpu.test", "^Benchmark(Batch|Start)$", 3); err != nil {
		return err
	}
	batch, cached := r.metric("Batch", "x-single"), r.metric("Start", "x-cold-kernel")
	r.report("batching", batch > 0, batch >= 20, fmt.Sprintf("a batch is %.1f times as fast as one call for each item", batch), ">= 20")
	r.report("cache", cached > 0, cached >= 5,
		fmt.Sprintf("a cached kernel starts %.1f times as fast; %.1f with the driver's start", cached, r.metric("Start", "x-cold")), ">= 5")
	return nil
}
