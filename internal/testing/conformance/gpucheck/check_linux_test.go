package main

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/compiler/catalog"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// No test here is parallel, since a check ends all of its process's descendants.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newCheck has a kit of shell scripts, by name. Its scale makes the limits minutes, for a busy machine.
func newCheck(t *testing.T, scripts map[string]string) *check {
	c := &check{
		backend: "cuda", scale: 60, kit: t.TempDir(), work: t.TempDir(),
		tarball: filepath.Join(t.TempDir(), "logs.tar.gz"), out: t.Output(), lanes: make(chan struct{}, 2),
	}
	for name, script := range scripts {
		must(t, os.WriteFile(c.inKit(name), []byte("#!/bin/sh\n"+script), 0o700))
	}
	return c
}

func script(name string) action {
	return func(ctx context.Context, r *stepRun) error { return r.command(ctx, name) }
}

// logsOf runs steps of which one must fail, and returns the files of the tarball.
func logsOf(ctx context.Context, t *testing.T, c *check, chosen ...step) map[string]string {
	t.Helper()
	if c.run(ctx, chosen) == nil {
		t.Error("the check passed")
	}
	file, err := os.Open(c.tarball)
	must(t, err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	must(t, err)
	logs, archive := map[string]string{}, tar.NewReader(unzipped)
	for header, err := archive.Next(); err != io.EOF; header, err = archive.Next() {
		must(t, err)
		text, err := io.ReadAll(archive)
		must(t, err)
		logs[header.Name] = string(text)
	}
	return logs
}

func wantMatches(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("nothing matches %q in:\n%s", pattern, text)
		}
	}
}

func TestStepsAreChosenByNameAndKeepTheirOrder(t *testing.T) {
	if chosen, err := choose([]string{"soak", "smoke"}); err != nil || len(chosen) != 2 || chosen[0].name != "smoke" || chosen[1].name != "soak" {
		t.Errorf("got %v, %v", chosen, err)
	}
	if chosen, _ := choose(nil); len(chosen) != len(steps) {
		t.Errorf("no name chose %d steps of %d", len(chosen), len(steps))
	}
	_, err := choose([]string{"smoke", "sock"})
	wantMatches(t, fmt.Sprint(err), `no step is named "sock"; the steps are smoke, .*, soak$`)
}

func TestTheCheckFitsInTenMinutesIfEveryStepHangs(t *testing.T) {
	total := 20 * time.Second // for unpacking the kit and packing the logs
	for _, s := range append([]step{device}, steps...) {
		total += (&check{scale: 1}).limit(s) + 2*grace
	}
	if total > 10*time.Minute {
		t.Errorf("it takes %v", total)
	}
}

func TestAStepMayUseTimeThatEarlierOnesLeftUpToTwiceItsLimit(t *testing.T) {
	var minutes []float64
	note := func(ctx context.Context, _ *stepRun) error {
		deadline, _ := ctx.Deadline()
		minutes = append(minutes, time.Until(deadline).Round(time.Minute).Minutes())
		return nil
	}
	must(t, newCheck(t, nil).run(t.Context(), []step{
		{name: "a", seconds: 2, run: note}, {name: "b", seconds: 10, run: note}, {name: "c", seconds: 3, run: note}, {name: "d", seconds: 60, run: note, exact: true},
	}))
	if want := []float64{2, 12, 6, 1}; !slices.Equal(minutes, want) {
		t.Errorf("the steps had %v minutes, want %v", minutes, want)
	}
}

func TestAStepThatHangsOrFailsLeavesNoProcessAndSparesTheNext(t *testing.T) {
	conformance.SkipIfShort(t)
	c := newCheck(t, map[string]string{
		"hang":  "exec sleep 1000",
		"leave": "setsid sleep 1000 & echo $! >orphan",
		"suite": `case $* in -test.list*) printf 'TestGood\nTestBad\nTestLeftOut\n' ;; *Good*) echo '--- PASS' ;; *) echo wrong; exit 1 ;; esac`,
		"flood": "! kill -0 $(cat orphan) && head -c 9000000 /dev/zero && echo the end",
	})
	logs := logsOf(t.Context(), t, c,
		step{name: "hang", seconds: 1, run: script("hang"), exact: true},
		step{name: "leave", seconds: 5, run: script("leave")},
		step{name: "suite", seconds: 5, run: tests("suite", ".", "LeftOut")},
		step{name: "flood", seconds: 5, run: script("flood")})
	wantMatches(t, logs["summary.txt"],
		`^FAILED +hang .*: it timed out$`, `^ok +leave +\d+ s, \d+ kernels compiled$`, `^FAILED +suite .*, 1 passed: TestBad$`, `^ok +flood `)
	wantMatches(t, logs["hang.log"], `^ +\d+ +\d+ .*(/hang|sleep 1000)$`)
	wantMatches(t, logs["suite.log"], `^wrong$`)
	if flood := logs["flood.log"]; len(flood) > 6<<20 || !strings.HasSuffix(flood, "the end\n") {
		t.Errorf("the flooded log has %d bytes", len(flood))
	}
}

// TestFreezeAnExecutor is the program that the next test's step starts. It stops
// one partition with two records in flight, and waits for ever on another with three.
func TestFreezeAnExecutor(t *testing.T) {
	if os.Getenv("FREEZE") == "" {
		t.Skip("another test starts it")
	}
	def, err := catalog.Lookup("ewma")
	must(t, err)
	g, key := &executor.Graph{}, []byte("a")
	conformance.AddWithSources(t, g, def, nil).MaxKeys = 1
	freeze := func(records int) *executor.Instance {
		p, _ := conformance.Start(t, native.Backend{}, g)
		for _, child := range descendants(0) {
			must(t, syscall.Kill(child.PID, syscall.SIGSTOP))
			_, _ = syscall.Wait4(child.PID, nil, syscall.WUNTRACED, nil)
		}
		for range records {
			p.Inlet.Push(key, 1, 1, 0)
		}
		p.Inlet.Flush()
		return p
	}
	_ = freeze(2).Close() // it reports the kill
	p := freeze(3)
	must(t, os.WriteFile("frozen", []byte(strconv.Itoa(descendants(0)[0].PID)), 0o600))
	_, _, _ = p.Outlet.Take()
}

func TestAnInterruptLeavesTheStacksAndCursorsOfAHungChild(t *testing.T) {
	conformance.SkipIfShort(t)
	self, err := os.Executable()
	must(t, err)
	c := newCheck(t, map[string]string{"parent": "FREEZE=1 " + self + " -test.run=TestFreezeAnExecutor >/dev/null 2>&1; exit"})
	ctx, interrupt := context.WithCancel(t.Context())
	frozen := func() int {
		text, _ := os.ReadFile(c.inKit("frozen"))
		id, _ := strconv.Atoi(string(text))
		return id
	}
	go func() {
		defer interrupt()
		eventually.True(t, "the executor is frozen", func() bool { return frozen() != 0 || ctx.Err() != nil })
	}()
	logs := logsOf(ctx, t, c, step{name: "hang", seconds: 5, run: script("parent")}, step{name: "later", seconds: 5, run: script("parent")})
	wantMatches(t, logs["hang.log"], `^ +\d+ +\d+ +T `, `^goroutine \d+ `, `gpucheck\.TestFreezeAnExecutor\(`, `^  kernel \w+: \{.*Messages:0`,
		`stopped at .* with work in flight:\n.*\n  ring 0 \(input, \d+ slots\): tail 2, frontier 2, cursors \[0\]$`,
		`An open partition:\n.*\n  ring 0 \(input, \d+ slots\): tail 3, frontier 3, cursors \[0\]$`)
	if _, ran := logs["later.log"]; ran {
		t.Error("a step ran after the interrupt")
	}
	if frozen() == 0 || syscall.Kill(frozen(), 0) == nil {
		t.Error("the executor did not start, or was not ended")
	}
}

func TestFiguresAreHeldToTheirTargets(t *testing.T) {
	c := newCheck(t, map[string]string{
		"conformance.test": `echo 'BenchmarkRingRoundTrip/cuda/kernels=1-16   50000   9100 ns/op   9000 median-ns   9900 p99-ns   0 B/op
BenchmarkRingFlood/cuda/kernels=1-16   20000000   33.3 ns/op   4560.00 MB/s   30000000 records/s   0 B/op'`,
		"probe": `echo '64-byte message, 1 stages     p50 4.5µs      p99 5.1µs
64-byte flood, 1 stages     84.0 M msg/s'`,
		"worker": `echo 'ROW     BACKEND  RINGBUS           BASELINE  UNIT       RATIO             TARGET          VERDICT
option  cuda     41.0k (40k-42k)   2.05k     records/s  20.0 (19.0-21.0)  >= 30, aim 100  missed
batch   cuda     1.00M             100k      records/s  10.0              >= 6, aim 15    met
p99     cuda     -                 -         µs         -                 <= 1.5          not measured'`,
	})
	logs := logsOf(t.Context(), t, c, step{name: "rings", seconds: 5, run: rings}, step{name: "rows", seconds: 5, run: benchRows("all")})
	wantMatches(t, logs["summary.txt"],
		`^MISSED +ring-trip +2.00 times the probe's 4500 ns; the target is <= 1.5$`,
		`^ok +ring-rate +0.85 times the probe's 5376 MB/s$`, // in records it would be 0.36
		`^MISSED +option .*the target is >= 30, aim 100$`, `^ok +batch +1.00M records/s, 10.0 times`, `^FAILED +p99 `)
}
