package main

import (
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/internal/tools/bench"
)

func benchCommand(out *output) *cobra.Command {
	var opts bench.Options
	var plot string
	command := &cobra.Command{
		Use:   "bench",
		Short: "Measure Ringbus on this machine, beside hand-written workers and models' own libraries",
		Long: "Starts a NATS server on a free loopback port, and runs Ringbus and its baselines on it in turn,\n" +
			"each as a process of its own. Every result is checked, and a wrong one fails the command.\n" +
			"A missed target does not. All the rows take about 20 minutes. They are, by group:\n\n" + strings.TrimRight(bench.Describe(), "\n"),
		Example: "  worker bench --rows light,latency\n" +
			"  worker bench --rows option --backends native,cuda --rounds 9\n" +
			"  worker bench --rows models --python .venv/bin/python --models ~/models",
		Args: arguments(0, 0),
		RunE: func(*cobra.Command, []string) error { return runBench(out, opts, plot) },
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&opts.Rows, "rows", nil, "measure only the rows and groups with these `NAMES` (default all)")
	flags.StringSliceVar(&opts.Backends, "backends", nil, "measure only the backends with these `NAMES` (default go, native and cuda)")
	flags.IntVar(&opts.Rounds, "rounds", 3, "give each worker `N` turns")
	flags.Float64Var(&opts.Size, "size", 1, "scale the length of turns, and the data to recover, by this `FACTOR`")
	flags.StringVar(&opts.Python, "python", "python3", "run the models' own libraries with this `PROGRAM`")
	flags.StringVar(&opts.Models, "models", "", "take silero_vad.onnx from this `FOLDER`")
	flags.StringVar(&plot, "plot", "", "also draw the ratios of speeds, as SVG, in `FILE`")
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
	opts.Rows, opts.Backends = each(opts.Rows, strings.TrimSpace), each(opts.Backends, strings.TrimSpace)
	opts.Program, opts.Log = []string{self, "bench", "process"}, out.logger()
	ctx, stop := signal.NotifyContext(untilSignal(out), syscall.SIGHUP) // a closed terminal must not leave the server's files
	defer stop()
	report, err := bench.Run(ctx, opts)
	if err != nil {
		return err
	}
	if plot != "" {
		if err := report.SavePlot(plot); err != nil { // minutes of figures are still worth printing
			opts.Log.Error("cannot save the plot", "error", err)
			report.OK = false
		}
	}
	return printOutcome(out, report.OK, report, report.WriteTable)
}
