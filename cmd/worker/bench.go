package main

import (
	"bytes"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/internal/tools/bench"
	"github.com/ringbus/ringbus/internal/worker"
)

var benchBackends = []string{string(worker.Go), string(worker.Native), string(worker.CUDA)}

func benchCommand(out *output) *cobra.Command {
	var opts bench.Options
	var backends []string
	var plot string
	command := &cobra.Command{
		Use:   "bench",
		Short: "Measure Ringbus on this machine, beside hand-written workers",
		Long: "Starts a NATS server on a free loopback port, and runs Ringbus and its baselines on it in turn,\n" +
			"each as a process of its own. Every result is checked, and a wrong one fails the command.\n" +
			"A missed target does not. All the rows take about six minutes. They are, by group:\n\n" + strings.TrimRight(bench.Describe(), "\n"),
		Example: "  worker bench --rows light,latency\n" +
			"  worker bench --rows option --backends native,cuda --rounds 9",
		Args: arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			for _, name := range each(backends, strings.TrimSpace) {
				if !slices.Contains(benchBackends, name) {
					return fmt.Errorf("no backend is named %q; %s", name, suggest.Instead(name, benchBackends))
				}
				opts.Backends = append(opts.Backends, worker.Backend(name))
			}
			opts.Rows = each(opts.Rows, strings.TrimSpace)
			return runBench(out, opts, plot)
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&opts.Rows, "rows", nil, "measure only the rows and groups with these `NAMES` (default all)")
	flags.StringSliceVar(&backends, "backends", nil, "measure only the backends with these `NAMES` (default go, native and cuda)")
	flags.IntVar(&opts.Rounds, "rounds", 3, "give each worker `N` turns")
	flags.Float64Var(&opts.Size, "size", 1, "scale the length of turns, and the data to recover, by this `FACTOR`")
	flags.StringVar(&plot, "plot", "", "also draw the ratios of speeds, as SVG, in `FILE`")
	for name, values := range map[string][]string{"rows": bench.Names(), "backends": benchBackends} {
		_ = command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)) // both flags exist
	}
	command.AddCommand(&cobra.Command{
		Use: "process", Hidden: true,
		RunE: func(*cobra.Command, []string) error { return bench.RunProcess(os.Stdin, out.stdout, out.logger()) },
	})
	return command
}

func runBench(out *output, opts bench.Options, plot string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	opts.Program, opts.Log = []string{self, "bench", "process"}, out.logger()
	ctx, stop := signal.NotifyContext(untilSignal(out), syscall.SIGHUP) // a closed terminal must not leave the server's files
	defer stop()
	report, err := bench.Run(ctx, opts)
	if err != nil {
		return err
	}
	if plot != "" {
		if err := savePlot(report, plot); err != nil { // minutes of figures are still worth printing
			opts.Log.Error("cannot save the plot", "error", err)
			report.OK = false
		}
	}
	return printOutcome(out, report.OK, report, report.WriteTable)
}

func savePlot(report *bench.Report, path string) error {
	var svg bytes.Buffer
	if err := report.WritePlot(&svg); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o666)
}
