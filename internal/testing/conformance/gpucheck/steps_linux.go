package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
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

// steps come in the order of their worth when GPU time is short: the main job, the figures, and the long suites.
var steps = []step{
	{name: "smoke", seconds: 30, run: smoke, exact: true},
	{name: "partitions", seconds: 15, run: tests("gpu.test", "^TestPartitionsComeAndGo$", "")},

	{name: "rings", seconds: 25, run: rings},
	{name: "option", seconds: 25, run: benchRows("option")},
	{name: "nearest", seconds: 25, run: benchRows("nearest")},
	{name: "spectrum", seconds: 20, run: benchRows("spectrum")},
	{name: "ewma", seconds: 20, run: benchRows("ewma")},
	{name: "light", seconds: 60, run: benchRows("batch,batch-same,latency,hot-key")},
	{name: "restart", seconds: 20, run: restart},
	{name: "launches", seconds: 15, run: launches},

	{name: "recovery", seconds: 15, run: recovery},
	{name: "reset", seconds: 10, run: tests("process.test", "Reset", "")},
	{name: "worker", seconds: 25, run: tests("worker.test", "^TestSignalLosesNothing$|^TestKilled|^TestAKilledExecutorsRecords|^TestTheWatchdogEndsALoop", "")},
	{name: "sanitizer", seconds: 15, run: sanitizer},
	// ExampleOpen needs a C++ compiler.
	{name: "accelerators", seconds: 30, run: tests("gpu.test", ".", "^TestACardRecovers|^TestPartitionsComeAndGo$|^ExampleOpen$")},
	{name: "stock", seconds: 20, run: tests("stock.test", ".", "")},
	{name: "conformance", seconds: 60, run: tests("conformance.test", ".", "")},
	{name: "soak", seconds: 70, run: tests("soak.test", "^TestSoak$", "")},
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

func smoke(ctx context.Context, r *stepRun) error {
	if _, err := os.Stat(r.inKit("data/nab")); errors.Is(err, os.ErrNotExist) {
		return notRunError("the kit was built without the NAB series")
	}
	return tests("worker.test", "^TestNAB$", "")(ctx, r)
}

// recovery breaks the GPU's context on purpose, so its tests run one after the other.
func recovery(ctx context.Context, r *stepRun) error {
	if r.backend != "cuda" {
		return notRunError("it needs cuda")
	}
	r.lanes = make(chan struct{}, 1)
	return tests("gpu.test", "^TestACardRecovers", "")(ctx, r)
}
