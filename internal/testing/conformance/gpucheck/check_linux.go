package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ringbus/ringbus/internal/backend/buildcache"
)

// grace is the most time after a step for taking stacks, and then again for its processes to end.
const grace = 1500 * time.Millisecond

// check is one run of some steps.
type check struct {
	backend      string
	scale        float64 // of the time limits
	precompiling bool    // the steps run only so that their kernels are compiled
	kit          string  // the folder of programs
	work         string  // a folder for logs and temporary files
	tarball      string
	out          io.Writer
	lanes        chan struct{} // holds a token for each program that runs

	idleExecutor int       // the id of the one process that outlasts its step
	idleInput    io.Closer // it exits if this is closed, as by the garbage collector
	results      []result
}

// result is a line of the summary.
type result struct {
	verdict      verdict
	name, detail string
}

type verdict string

const (
	ok     verdict = "ok"
	notRun verdict = "not run"
	missed verdict = "MISSED"
	failed verdict = "FAILED"
)

func (r result) String() string { return fmt.Sprintf("%-8s %-14s %s", r.verdict, r.name, r.detail) }
func (r result) bad() bool      { return r.verdict == missed || r.verdict == failed }

func (c *check) inKit(name string) string { return filepath.Join(c.kit, name) }
func (c *check) logs() string             { return filepath.Join(c.work, "logs") }

func (c *check) scaled(d time.Duration) time.Duration { return time.Duration(float64(d) * c.scale) }

func (c *check) limit(s step) time.Duration {
	if s.exact {
		return time.Duration(s.seconds) * time.Second
	}
	return c.scaled(time.Duration(s.seconds) * time.Second)
}

// run returns an error if a step fails or misses a target. A step may take up to twice its limit, out of
// the time that earlier steps have left unused. So each has its own limit whatever those before it did.
func (c *check) run(ctx context.Context, chosen []step) error {
	if err := becomeSubreaper(); err != nil {
		return err
	}
	defer func() { _ = killDescendants(0, grace) }() // only the idle executor can be left unreported
	began, unused := time.Now(), time.Duration(0)
	for _, s := range chosen {
		limit, start := c.limit(s), time.Now()
		// The logs are packed after each step, in case the check is killed.
		if err := errors.Join(c.runStep(ctx, s, limit+min(unused, limit)), c.packLogs()); err != nil {
			return err
		}
		unused = max(unused+limit-time.Since(start), 0)
		if ctx.Err() != nil || s.essential && slices.ContainsFunc(c.results, result.bad) {
			break
		}
	}
	fmt.Fprintf(c.out, "\nThe check on %s took %.0f s. Its logs are in %s\n%s", c.backend, time.Since(began).Seconds(), c.tarball, c.summary())
	if slices.ContainsFunc(c.results, result.bad) {
		return errors.New("not every step passed")
	}
	return ctx.Err()
}

func (c *check) summary() string {
	var text strings.Builder
	for _, r := range c.results {
		fmt.Fprintln(&text, r)
	}
	return text.String()
}

// runStep reports how the step went. Its own error is one of the check itself.
func (c *check) runStep(ctx context.Context, s step, limit time.Duration) error {
	r, err := c.begin(s)
	if err != nil {
		return err
	}
	if s.exact {
		limit = c.limit(s)
	}
	began, compiled := time.Now(), compilations()
	bounded, cancel := context.WithTimeoutCause(ctx, limit, errors.New("it timed out"))
	defer cancel()
	err = s.run(bounded, r)
	took, lastLines := time.Since(began), r.lastLines()
	if err != nil && bounded.Err() != nil {
		r.dumpDescendants()
	}
	err = errors.Join(err, killDescendants(c.idleExecutor, c.scaled(grace)))

	own := result{ok, s.name, fmt.Sprintf("%.0f s, %d kernels compiled", took.Seconds(), compilations()-compiled)}
	if r.note != "" {
		own.detail += ", " + r.note
	}
	if reason, is := errors.AsType[notRunError](err); is {
		own.verdict, own.detail = notRun, string(reason)
	} else if err != nil {
		r.attachLogs()
		fmt.Fprintf(r.log, "\nThe step failed: %v\n", err)
		fmt.Fprint(c.out, lastLines)
		own.verdict, own.detail = failed, fmt.Sprintf("%s: %.200s", own.detail, strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	for _, line := range append([]result{own}, r.figures...) {
		c.results = append(c.results, line)
		fmt.Fprintln(c.out, line)
	}
	_ = os.RemoveAll(r.temp) // what is left goes with the kit
	return r.log.Close()
}

var routineLine = regexp.MustCompile(`^\s*(=== |--- PASS|PASS\n|\$ )`)

// lastLines returns the end of the log, without what tests print when all is well.
func (r *stepRun) lastLines() string {
	var text strings.Builder
	lines := slices.DeleteFunc(slices.Collect(strings.Lines(r.printed())), routineLine.MatchString)
	for _, line := range lines[max(len(lines)-20, 0):] {
		fmt.Fprintf(&text, "%.300s\n", strings.TrimSuffix(line, "\n"))
	}
	return text.String()
}

// compilations counts what every process has had to compile into the cache. Without a cache, the steps say what is wrong.
func compilations() int64 {
	cache, err := buildcache.Default()
	if err != nil {
		return 0
	}
	stats, _ := cache.Stats()
	return stats.Misses
}

// A long log keeps only its start and its end, so that a step which floods it leaves a tarball that can be sent.
const logStartBytes, logEndBytes = 1 << 20, 4 << 20

// packLogs replaces the tarball, in one step, with the summary and the logs so far.
func (c *check) packLogs() error {
	if err := os.WriteFile(filepath.Join(c.logs(), "summary.txt"), []byte(c.summary()), 0o600); err != nil {
		return err
	}
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	logs, err := os.ReadDir(c.logs())
	for _, log := range logs {
		text, readErr := os.ReadFile(filepath.Join(c.logs(), log.Name()))
		if len(text) > logStartBytes+logEndBytes {
			text = slices.Concat(text[:logStartBytes], []byte("\n[the middle of this log is left out]\n"), text[len(text)-logEndBytes:])
		}
		err = errors.Join(err, readErr, archive.WriteHeader(&tar.Header{Name: log.Name(), Mode: 0o644, Size: int64(len(text)), ModTime: time.Now().Truncate(time.Second)}))
		_, _ = archive.Write(text) // Close reports a failure
	}
	if err := errors.Join(err, archive.Close(), zipped.Close(), os.WriteFile(c.tarball+".part", packed.Bytes(), 0o666)); err != nil {
		return err
	}
	return os.Rename(c.tarball+".part", c.tarball)
}
