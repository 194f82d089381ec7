package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/control"
)

func runCommand(out *output) *cobra.Command {
	var opts worker.Options
	var server *connection
	var watch bool
	var inputs []string
	command := &cobra.Command{
		Use:   "run FILE",
		Short: "Run a pipeline",
		Long: "Runs a pipeline until SIGTERM or SIGINT, which finish what is in flight and exit 0.\n" +
			"A second signal stops at once, and SIGHUP reloads the files. With no server named, it embeds one.\n" +
			"With --input it runs on files, with no server: it prints each result as a line of JSON, and ends.",
		Args: arguments(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			if c.Flags().Changed("input") {
				return runFiles(out, args[0], inputs, c.Flags(), opts)
			}
			opts.Log = out.logger()
			if err := server.apply(&opts); err != nil {
				return err
			}
			switch { // these seem to ask for nothing, and would otherwise mean everything
			case c.Flags().Changed("stage") && len(opts.Stages) == 0:
				return errors.New("--stage needs a name; leave it out to run every stage")
			case c.Flags().Changed("max-partitions") && opts.MaxPartitions < 1:
				return errors.New("--max-partitions must be 1 or more; leave it out for no limit")
			case opts.Watchdog < time.Millisecond:
				return errors.New("--watchdog must be 1ms or more; write a long one, such as 24h, for handlers that take their time")
			}
			if embedded := opts.Embedded; embedded.ListenWithoutAuth && embedded.User+embedded.Token != "" {
				return errors.New("--listen-without-auth has no use beside a login, and would open the server to anyone if that went missing; leave it out")
			}
			if opts.HTTP == "off" {
				opts.HTTP = ""
			}
			return server.explain(run(untilSignal(out), out, newPipelineFiles(args[0], watch), opts))
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&inputs, "input", nil, "read a topic from JSON Lines or CSV, as `TOPIC=FILE`; - is standard input; may be repeated")
	flags.StringVar(&opts.Listen, "listen", "127.0.0.1:4222", "the embedded server's `ADDRESS`; port 0 picks a free one")
	flags.StringVar(&opts.Embedded.Data, "data", "", "give the embedded server JetStream, stored in `DIR`")
	flags.BoolVar(&opts.Embedded.NoSync, "no-sync", false, "with --data, acknowledge writes before they are on disk: faster, but a power failure loses some")
	backendFlag(command, &opts.Backend)
	flags.StringSliceVar(&opts.Stages, "stage", nil, "run only the stage with this `NAME`; may be repeated")
	flags.IntVar(&opts.MaxPartitions, "max-partitions", 0, "own at most `N` partitions of each stage (default all)")
	flags.BoolVar(&watch, "watch", false, "reload whenever the pipeline file, or a file that it names, has changed")
	flags.BoolVar(&opts.Replace, "replace", false, "take the partitions over from workers of another version, which then exit")
	flags.DurationVar(&opts.Watchdog, "watchdog", 10*time.Second, "replace an executor whose handler has not returned for this `DURATION`")
	flags.Var(&opts.AcceptReplay, "accept-replay", "after a crash, allow the replay whose refusal printed this `ID`; may be repeated")
	flags.Var(&opts.AcceptLoss, "accept-loss", "go on after the loss whose error printed this `ID`; may be repeated")
	flags.StringVar(&opts.HTTP, "http", "127.0.0.1:4280", "the `ADDRESS` of the status page, /healthz, /ready and /metrics, or off")
	flags.BoolVar(&opts.ShowPayloads, "show-payloads", false, "show dead letters' payloads and values in the log and on the status page, which has no login")
	server = clientFlags(flags)
	flags.BoolVar(&opts.Embedded.ListenWithoutAuth, "listen-without-auth", false, "let --listen go beyond loopback although anyone may connect")
	return command
}

func backendFlag(command *cobra.Command, backend *worker.Backend) {
	*backend = worker.Auto
	command.Flags().Var(backend, "backend", "where kernels run: auto, cuda, native or go")
}

type runResult struct {
	OK       bool           `json:"ok"`
	Pipeline string         `json:"pipeline"`
	Backend  worker.Backend `json:"backend,omitempty"`
	Records  worker.Counts  `json:"records"`
	Errors   []problem      `json:"errors,omitempty"`
}

func run(ctx context.Context, out *output, files *pipelineFiles, opts worker.Options) error {
	p, err := files.load()
	if err != nil {
		return err
	}
	for _, warning := range p.Warnings {
		opts.Log.Warn(warning.Error())
	}
	opts.Load, opts.OwnsPlans, opts.Edition = files.load, true, func() string { return modified(files.path) }
	result := runResult{OK: true, Pipeline: p.Name}
	w, err := worker.Start(ctx, p, opts)
	if errors.Is(err, context.Canceled) { // a signal during the start is a clean stop
		return printResult(out, result, result.print)
	} else if err != nil {
		return err
	}
	printReady(out.progress(), p, w)
	if out.json {
		opts.Log.Info("ready", "nats", w.EmbeddedURL(), "http", w.HTTPURL())
	}
	stopReloading := files.triggerReloads(ctx, w, opts.Log)
	err = w.Wait(ctx)
	stopReloading()
	result.Backend, result.Records = w.Backend(), w.Counts()
	if err == nil {
		return printResult(out, result, result.print)
	}
	if result.Records.Refused > 0 { // the totals say how much the server refused
		result.OK, result.Errors = false, []problem{{Message: err.Error()}}
		if printResult(out, result, result.print) == nil && out.json {
			return errReported
		}
	}
	return err
}

// modified returns when a file last changed, or "" if that is unknown.
func modified(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return info.ModTime().UTC().String()
}

func (r runResult) print(w io.Writer) {
	n := r.Records
	fmt.Fprintf(w, "%s has stopped: %d in, %d out, %d dead, %s dropped, %d refused\n", r.Pipeline, n.In, n.Out, n.Dead, atLeast(n.Dropped, n.UnknownLosses > 0), n.Refused)
	if n.UnknownLosses > 0 {
		fmt.Fprintln(w, "How many more were lost is unknown: the connection broke, or a mapping was missing.")
	}
}

func printReady(to io.Writer, p *plan.Plan, w *worker.Worker) {
	text := p.Name + " is ready\n"
	if backend := w.Backend(); backend != "" {
		text = fmt.Sprintf("%s is ready, on the %s backend\n", p.Name, backend)
	}
	if url := w.EmbeddedURL(); url != "" {
		text += "  NATS  " + url + " (embedded)\n"
	}
	if url := w.HTTPURL(); url != "" {
		text += "  HTTP  " + url + "\n"
	}
	for _, s := range w.Stages() {
		switch {
		case control.Mode(s.Mode) != control.Running:
			text += fmt.Sprintf("  stage %s: %s by an order, on %s\n", s.Name, s.Mode, s.Backend)
		case len(s.Owned) == 0:
			text += fmt.Sprintf("  stage %s: standing by, on %s\n", s.Name, s.Backend)
		case worker.MultiPartition(p):
			owned := strings.Join(each(s.Owned, strconv.Itoa), ", ")
			text += fmt.Sprintf("  stage %s: %s %s of %d, on %s\n", s.Name, plural(len(s.Owned), "partition"), owned, s.Partitions, s.Backend)
		}
	}
	fmt.Fprint(to, text, subjectsOf(p))
}
