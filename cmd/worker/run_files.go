package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/file"
	"github.com/ringbus/ringbus/internal/worker"
)

// flagsWithInput are those of run that mean something with no server.
var flagsWithInput = []string{"input", "backend", "watchdog", "show-payloads", "json"}

// errInterrupted ends a run on files with the status that a shell gives for Ctrl-C, since its results are incomplete.
var errInterrupted = errors.New("interrupted before the end of the input")

// runFiles is run with --input. Only results go to stdout.
func runFiles(out *output, path string, inputs []string, flags *pflag.FlagSet, opts worker.Options) (err error) {
	flags.Visit(func(f *pflag.Flag) {
		if !slices.Contains(flagsWithInput, f.Name) && (f.Name != "http" || opts.HTTP != "off") {
			err = fmt.Errorf("--%s has no use beside --input, which runs the whole pipeline once and with no server; leave it out", f.Name)
		}
	})
	if err != nil {
		return err
	}
	p, err := plan.LoadForFiles(path, plan.Options{LookupEnv: os.LookupEnv})
	if err != nil {
		return err
	}
	screen := &statusLine{to: out.stderr}
	options := file.Options{Plan: p, Stdin: os.Stdin, Results: out.stdout, DeadLetter: func(l file.DeadLetter) error { return printDeadLetter(screen, l, out.json) }}
	for _, text := range inputs {
		topic, name, _ := strings.Cut(text, "=")
		if topic == "" || name == "" {
			return fmt.Errorf("--input %q is not TOPIC=FILE; the input topics are: %s", text, strings.Join(p.InputTopics(), ", "))
		}
		options.Inputs = append(options.Inputs, file.Input{Topic: topic, Path: name})
	}
	if isTerminal(out.stdout) {
		options.Results = screen.above(out.stdout)
	}
	run, err := file.New(options)
	if err != nil {
		return err
	}
	if opts.Log = slog.New(slog.NewTextHandler(screen, nil)); out.json {
		opts.Log = out.logger()
	}
	for _, warning := range p.Warnings {
		opts.Log.Warn(warning.Error())
	}

	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // so that a write fails, and the executors are stopped
	ctx, onTerminal := untilSignal(out), isTerminal(out.stderr) && !out.json
	stopShowing := func() {}
	if typed := slices.ContainsFunc(inputs, func(text string) bool { return strings.HasSuffix(text, "=-") }) && isTerminal(os.Stdin); onTerminal && !typed {
		stopShowing = screen.follow(run)
	}
	err = worker.RunFiles(ctx, run, opts)
	stopShowing()
	done := run.Progress()
	switch {
	case errors.Is(err, syscall.EPIPE): // the reader has had all that it wants
	case errors.Is(err, context.Canceled):
		fmt.Fprintf(out.stderr, "%s was interrupted, and open windows give no results: %s\n", p.Name, totals(done))
		return errInterrupted
	case err != nil:
		return err
	case onTerminal:
		fmt.Fprintf(out.stderr, "%s has finished: %s\n", p.Name, totals(done))
	}
	if done.Dead > 0 {
		return errReported
	}
	return nil
}

func totals(p file.Progress) string {
	return fmt.Sprintf("%d in, %d out, %d dead", p.In, p.Out, p.Dead)
}

func printDeadLetter(to io.Writer, l file.DeadLetter, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(to).Encode(l)
	}
	text := l.Reason
	if l.Line > 0 {
		text = fmt.Sprintf("%s: line %d: %s", l.File, l.Line, text)
	}
	_, err := fmt.Fprintln(to, text)
	return err
}

// statusLine is a terminal's last line, which shows progress. It is also a writer, whose text goes above that line.
type statusLine struct {
	mu    sync.Mutex
	to    io.Writer
	shown bool
}

const (
	eraseLine      = "\r\x1b[K"
	statusInterval = 100 * time.Millisecond
)

func (s *statusLine) Write(text []byte) (int, error) { return s.above(s.to).Write(text) }

// above returns a writer to another file on the same terminal.
func (s *statusLine) above(to io.Writer) io.Writer { return aboveStatus{s, to} }

type aboveStatus struct {
	line *statusLine
	to   io.Writer
}

func (a aboveStatus) Write(text []byte) (int, error) {
	a.line.mu.Lock()
	defer a.line.mu.Unlock()
	if a.line.shown {
		fmt.Fprint(a.line.to, eraseLine)
		a.line.shown = false
	}
	return a.to.Write(text)
}

// follow shows a run's progress until stop is called.
func (s *statusLine) follow(run *file.Run) (stop func()) {
	ticker, stopped := time.NewTicker(statusInterval), make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		for {
			select {
			case <-ticker.C:
				s.show(run.Progress())
			case <-stopped:
				_, _ = s.Write(nil) // erases it
				return
			}
		}
	})
	return func() { ticker.Stop(); close(stopped); showing.Wait() }
}

func (s *statusLine) show(p file.Progress) {
	text := totals(p)
	if p.Size > 0 {
		text = fmt.Sprintf("%d%%  %s", min(100*p.Bytes/p.Size, 100), text)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprint(s.to, eraseLine, text)
	s.shown = true
}
