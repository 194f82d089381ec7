package main

import (
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/internal/tools/demo"
	"github.com/ringbus/ringbus/internal/worker"
)

const demoLength = 5 * time.Second

func demoCommand(out *output) *cobra.Command {
	var backend worker.Backend
	command := &cobra.Command{
		Use:   "demo",
		Short: "Watch generated sensors go through kernels; ends by itself",
		Long: "Starts a NATS server on a free loopback port, sends it sensor readings with a few\n" +
			"anomalies planted, and shows the results as they come back. It needs no compiler.",
		Args: arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			terminal := isTerminal(out.stdout)
			report, err := demo.Run(untilSignal(out), demo.Options{
				Backend: backend,
				Length:  demoLength,
				Out:     out.progress(),
				Animate: terminal,
				Colour:  terminal && os.Getenv("NO_COLOR") == "",
			})
			if err != nil {
				return err
			}
			return printResult(out, report, func(io.Writer) {}) // the show ends with its own summary
		},
	}
	backendFlag(command, &backend)
	return command
}

// isTerminal reports whether f is a terminal that takes ANSI escapes.
func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	name := os.Getenv("TERM")
	return err == nil && info.Mode()&os.ModeCharDevice != 0 && name != "" && name != "dumb"
}
