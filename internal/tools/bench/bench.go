// Package bench measures Ringbus through NATS, beside the workers that one would write without it.
//
// A row compares two trials. In each round every trial has a turn: its worker starts as a
// process of its own, is driven from this one, and has every result checked. So a ratio
// is of two figures that were taken seconds apart, on the same server and data.
package bench

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/internal/worker"
)

// The bounds of [Options].
const (
	maxRounds        = 1000
	minSize, maxSize = 0.001, 10
)

// BackendNames lists the backends, in the order in which they are measured.
var BackendNames = []string{string(worker.Go), string(worker.Native), string(worker.CUDA)}

// Options says what to measure.
type Options struct {
	Program  []string // a command that calls [RunProcess]
	Rows     []string // names of rows or of groups; none means all
	Backends []string // of [BackendNames]; none means all
	Rounds   int
	Size     float64 // scales the length of turns, and the data that the recovery rows load
	Python   string  // runs the peers of the model rows
	Models   string  // the folder of the model files that the benchmark cannot make
	Log      *slog.Logger
}

// Run measures the rows. A trial that fails, as by a wrong result, fails only its own rows.
func Run(ctx context.Context, opts Options) (*Report, error) {
	chosen, err := opts.check()
	if err != nil {
		return nil, err
	}
	bed, err := newTestbed(ctx, opts)
	if err != nil {
		return nil, err
	}
	defer bed.close()

	report := &Report{Rounds: opts.Rounds, Size: opts.Size, Machine: machine{
		Processor: processor(), Cores: runtime.GOMAXPROCS(0), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}}
	backends := probeBackends(ctx, opts.Backends, &report.Machine)
	for _, g := range chosen {
		results := g.measure(ctx, bed, backends)
		if ctx.Err() != nil {
			return nil, fmt.Errorf("the benchmark was interrupted in its %s rows", g.name)
		}
		report.Rows = append(report.Rows, results...)
	}
	report.OK = !slices.ContainsFunc(report.Rows, func(r result) bool { return r.Verdict == failed })
	return report, nil
}

// check returns the groups that hold a chosen row, with only those rows.
func (opts Options) check() (chosen []group, _ error) {
	for _, name := range opts.Backends {
		if !slices.Contains(BackendNames, name) {
			return nil, fmt.Errorf("no backend is named %q; %s", name, suggest.Instead(name, BackendNames))
		}
	}
	switch {
	case opts.Rounds < 1 || opts.Rounds > maxRounds:
		return nil, fmt.Errorf("--rounds must be from 1 to %d", maxRounds)
	case !(opts.Size >= minSize && opts.Size <= maxSize):
		return nil, fmt.Errorf("--size must be from %v to %v", minSize, maxSize)
	}
	for _, name := range opts.Rows {
		if !slices.Contains(Names(), name) {
			return nil, fmt.Errorf("no row or group is named %q; %s", name, suggest.Instead(name, Names()))
		}
	}
	for _, g := range groups(opts.Size) {
		if len(opts.Rows) > 0 && !slices.Contains(opts.Rows, g.name) {
			g.rows = slices.DeleteFunc(g.rows, func(r row) bool { return !slices.Contains(opts.Rows, r.name) })
		}
		if len(g.rows) > 0 {
			chosen = append(chosen, g)
		}
	}
	return chosen, nil
}

// Names returns what [Options.Rows] may hold.
func Names() (names []string) {
	for _, g := range groups(1) {
		names = append(names, g.name)
		for _, r := range g.rows {
			names = append(names, r.name)
		}
	}
	return names
}

// Describe lists the groups, and what each of their rows compares.
func Describe() string {
	var text strings.Builder
	for _, g := range groups(1) {
		fmt.Fprintf(&text, "  %s\n", g.name)
		for _, r := range g.rows {
			fmt.Fprintf(&text, "    %-22s %s\n", r.name, r.measure)
		}
	}
	return text.String()
}

// backend is a backend that was asked for.
type backend struct {
	name    worker.Backend
	missing error // why it cannot run here
}

func probeBackends(ctx context.Context, asked []string, m *machine) (backends []backend) {
	for _, name := range BackendNames {
		if len(asked) > 0 && !slices.Contains(asked, name) {
			continue
		}
		b := backend{name: worker.Backend(name)}
		switch b.name {
		case worker.Native:
			_, b.missing = native.FindCompiler()
		case worker.CUDA:
			var gpu cuda.GPU
			if gpu, b.missing = (cuda.Backend{}).Probe(ctx); b.missing == nil {
				m.GPU = gpu.String()
			}
		}
		backends = append(backends, b)
	}
	return backends
}
