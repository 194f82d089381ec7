package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// step is one part of the check.
type step struct {
	name      string
	seconds   int // its time limit on a GPU
	run       action
	exact     bool // the limit is part of what it checks, so nothing lengthens it
	essential bool // no later step can pass if it fails
}

// action does a step's work. It returns once ctx ends, and leaves it to its caller to end the processes.
type action func(ctx context.Context, r *stepRun) error

// notRunError says why a step does not apply here, which is no failure.
type notRunError string

func (e notRunError) Error() string { return string(e) }

// swapTests change what resident kernels read, which only a real GPU's caches can get wrong.
const swapTests = "Swap|LiveSearch"

// steps come in the order of their worth when GPU time is short: the main job, the figures, and the long suites.
var steps = []step{
	{name: "smoke", seconds: 30, run: withData("nab", tests("worker.test", "^TestNAB$", "")), exact: true},
	{name: "partitions", seconds: 10, run: tests("gpu.test", "^TestPartitionsComeAndGo$", "")},

	{name: "rings", seconds: 25, run: rings},
	{name: "option", seconds: 20, run: benchRows("option")},
	{name: "nearest", seconds: 20, run: benchRows("nearest")},
	{name: "spectrum", seconds: 15, run: benchRows("spectrum")},
	{name: "ewma", seconds: 15, run: benchRows("ewma")},
	{name: "models", seconds: 50, run: benchRows("dense-gpu,search-gpu")},
	{name: "light", seconds: 45, run: benchRows("batch,batch-same,latency,hot-key")},
	{name: "restart", seconds: 15, run: restart},
	{name: "launches", seconds: 10, run: launches},

	{name: "recovery", seconds: 10, run: recovery},
	{name: "swap", seconds: 15, run: tests("conformance.test", swapTests, "")},
	{name: "reset", seconds: 10, run: tests("process.test", "Reset", "")},
	{name: "worker", seconds: 20, run: tests("worker.test", "^TestSignalLosesNothing$|^TestKilled|^TestAKilledExecutorsRecords|^TestTheWatchdogEndsALoop", "")},
	{name: "silero", seconds: 20, run: withData("models", tests("worker.test", "^TestModel", ""))},
	{name: "sanitizer", seconds: 10, run: sanitizer},
	// ExampleOpen needs a C++ compiler.
	{name: "accelerators", seconds: 30, run: tests("gpu.test", ".", "^TestACardRecovers|^TestPartitionsComeAndGo$|^ExampleOpen$")},
	{name: "stock", seconds: 25, run: tests("stock.test", ".", "")},
	{name: "conformance", seconds: 55, run: tests("conformance.test", ".", swapTests)},
	{name: "soak", seconds: 45, run: tests("soak.test", "^TestSoak$", "")},
}

// choose returns the named steps in their usual order, or all if none is named.
func choose(names []string) (chosen []step, _ error) {
	var known []string
	for _, s := range steps {
		if known = append(known, s.name); len(names) == 0 || slices.Contains(names, s.name) {
			chosen = append(chosen, s)
		}
	}
	for _, name := range names {
		if strings.HasPrefix(name, "-") {
			return nil, fmt.Errorf("%s must come first, before native and the steps", name)
		}
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("no step is named %q; the steps are %s", name, strings.Join(known, ", "))
		}
	}
	return chosen, nil
}

// withData returns an action that runs only if the kit has a folder of public data.
func withData(folder string, run action) action {
	return func(ctx context.Context, r *stepRun) error {
		if _, err := os.Stat(r.inKit("data/" + folder)); errors.Is(err, os.ErrNotExist) {
			return notRunError("the kit was built without data/" + folder)
		}
		return run(ctx, r)
	}
}

// recovery breaks the GPU's context on purpose, so its tests run one after the other.
func recovery(ctx context.Context, r *stepRun) error {
	if r.backend != "cuda" {
		return notRunError("it needs cuda")
	}
	r.lanes = make(chan struct{}, 1)
	return tests("gpu.test", "^TestACardRecovers", "")(ctx, r)
}

// device comes before the chosen steps on a GPU.
var device = step{name: "device", seconds: 15, run: openDevice, essential: true}

// openDevice starts an idle executor, which names the device. It also keeps the driver loaded, which shortens every later start.
func openDevice(ctx context.Context, r *stepRun) error {
	replies, childEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = replies.Close() })()
	cmd := r.prepare("worker-cuda", "serve", "0")
	cmd.Env, cmd.ExtraFiles = append(cmd.Env, "CUDA_MODULE_LOADING=EAGER"), []*os.File{childEnd}
	if r.idleInput, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err := errors.Join(err, childEnd.Close()); err != nil {
		return err
	}
	hello, err := bufio.NewReader(replies).ReadString('\n')
	if err != nil {
		return cmp.Or(context.Cause(ctx), errors.New("worker-cuda did not start"))
	}
	r.note, r.idleExecutor = strings.TrimSpace(hello), cmd.Process.Pid
	return nil
}

// findNVRTC puts the machine's NVRTC on the loader's path. It is too large to carry, and the probe is linked to it.
func findNVRTC() error {
	for _, name := range []string{"libnvrtc.so.13", "libnvrtc.so.12"} {
		// Its status says only that some folder is absent.
		found, _ := exec.Command("find", "-H", toolkit(), "/usr/local", "/opt", "-name", name, "-print", "-quit").Output()
		if len(found) > 0 {
			return os.Setenv("LD_LIBRARY_PATH", strings.TrimPrefix(os.Getenv("LD_LIBRARY_PATH")+":"+filepath.Dir(string(found)), ":"))
		}
	}
	return nil
}

func toolkit() string { return cmp.Or(os.Getenv("CUDA_HOME"), "/usr/local/cuda") }

// sanitizer runs some conformance tests with worker-cuda under compute-sanitizer's memory check.
func sanitizer(ctx context.Context, r *stepRun) error {
	tool, err := exec.LookPath("compute-sanitizer")
	if err != nil {
		tool, err = exec.LookPath(filepath.Join(toolkit(), "bin", "compute-sanitizer"))
	}
	if !r.precompiling {
		if r.backend != "cuda" || err != nil {
			return notRunError("it needs cuda, and compute-sanitizer")
		}
		wrapper := filepath.Join(r.temp, "worker-cuda")
		script := fmt.Sprintf("#!/bin/sh\nexec %q --error-exitcode 9 --log-file %q/$$-sanitizer.log %q \"$@\"\n", tool, r.temp, r.inKit("worker-cuda"))
		if err := os.WriteFile(wrapper, []byte(script), 0o700); err != nil {
			return err
		}
		r.env = append(r.env, "RINGBUS_CUDA_EXECUTOR="+wrapper)
	}
	err = r.command(ctx, "conformance.test", "-test.v", "-test.run=EffectIsStamped|FaultEndsOnly|LongStall|AModelsState|ALookupFollows|LargeLookup")
	r.attachLogs()
	switch log := r.printed(); {
	case strings.Contains(strings.ToLower(log), "device not supported"):
		return notRunError("compute-sanitizer refuses this device")
	case err == nil && !strings.Contains(log, "ERROR SUMMARY: 0 errors"):
		return errors.New("compute-sanitizer did not report 0 errors")
	}
	return err
}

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
