// Command worker runs Ringbus pipelines. It holds only flags and printing: each subcommand
// calls a package that does the work. With --json, stdout gets exactly one JSON value.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

// errReported fails a command whose result has already said why.
var errReported = errors.New("the failure has been reported")

func main() {
	out := &output{stdout: os.Stdout, stderr: os.Stderr}
	if err := rootCommand(out).Execute(); err != nil {
		if errors.Is(err, errInterrupted) {
			os.Exit(128 + int(syscall.SIGINT))
		}
		// Parsing stops at a wrong flag or command, perhaps before it has seen --json.
		out.json = out.json || asksForJSON(os.Args[1:])
		if !errors.Is(err, errReported) {
			out.failure(err)
		}
		os.Exit(1)
	}
}

func rootCommand(out *output) *cobra.Command {
	root := &cobra.Command{
		Use:   "worker",
		Short: "Ringbus runs kernels on NATS streams, on a GPU or without one",
		Example: "  worker demo                see it work; needs nothing else\n" +
			"  worker new plant           start from a pipeline and a kernel that work\n" +
			"  worker run pipeline.yaml   run your own",
		Version:       thisBuild().String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("{{.Version}}\n")
	root.PersistentFlags().BoolVar(&out.json, "json", false, "print one JSON value, also on failure")
	cobra.EnableCommandSorting = false
	root.AddCommand(demoCommand(out), newCommand(out), runCommand(out), lintCommand(out), testCommand(out), kernelsCommand(out),
		devicesCommand(out), cacheCommand(out), ctlCommand(out), benchCommand(out), versionCommand(out))
	addCompletion(root)
	return root
}

func asksForJSON(args []string) bool {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	return slices.Contains(args, "--json") || slices.Contains(args, "--json=true")
}

// arguments accepts from least to most arguments, and otherwise shows the command's form.
func arguments(least, most int) cobra.PositionalArgs {
	return func(c *cobra.Command, args []string) error {
		form := strings.TrimSuffix(c.UseLine(), " [flags]")
		switch {
		case len(args) < least:
			return fmt.Errorf("an argument is missing; write %s", form)
		case len(args) > most:
			return fmt.Errorf("unexpected argument %q; write %s", args[most], form)
		}
		return nil
	}
}

// repeatedSignal is the time in which a signal counts as the same one: timeout(1) and shells signal a process and then its group.
const repeatedSignal = 100 * time.Millisecond

// untilSignal returns a context that the first SIGINT or SIGTERM ends. The
// second ends the process, with the status that a shell gives for that signal.
func untilSignal(out *output) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		first, began := <-signals, time.Now()
		cancel()
		next := <-signals
		for next == first && time.Since(began) < repeatedSignal {
			next = <-signals
		}
		second, _ := next.(syscall.Signal)
		out.failure(errors.New("stopped at once by a second signal; what was in flight is lost"))
		os.Exit(128 + int(second))
	}()
	return ctx
}

type build struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// thisBuild reads the version that the go command stamped from the repository's tag or commit.
func thisBuild() build {
	b := build{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		b.Version = info.Main.Version
	}
	return b
}

func (b build) String() string {
	return fmt.Sprintf("Ringbus worker %s, %s, %s", b.Version, b.Go, b.Platform)
}

func versionCommand(out *output) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			b := thisBuild()
			return printResult(out, b, func(w io.Writer) { fmt.Fprintln(w, b) })
		},
	}
}
