package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/internal/worker/control"
	"github.com/ringbus/ringbus/internal/worker/reload"
)

type reloadResult struct {
	OK       bool   `json:"ok"`
	Pipeline string `json:"pipeline"`
	*reload.Outcome
	Errors []problem `json:"errors,omitempty"`
}

func reloadCommand(c *ctl) *cobra.Command {
	var request control.Request
	command := &cobra.Command{
		Use:   "reload",
		Short: "Have the workers read the pipeline's files again, and change to them with no stop",
		Long: "Each worker reads its own files. Parameters, tables, models and kernel code change between two records, and state stays.\n" +
			"If the files disagree or any worker refuses them, the version before runs on everywhere, and the exit status is 1.",
		Args:    arguments(0, 0),
		PreRunE: func(*cobra.Command, []string) error { c.nameIsEnough = true; return request.Check(control.Reload) },
		RunE: c.byName(func(ctx context.Context, t *target, _ []string) error {
			members, err := control.FindWorkers(ctx, t.conn, t.name)
			if err != nil {
				return err
			}
			outcome, err := members.Reload(ctx, request.Timeout)
			if errors.Is(err, context.Canceled) {
				return errors.New("interrupted; the reload may still go on, so see worker ctl status")
			} else if err != nil {
				return err
			}
			result := reloadResult{OK: outcome.Result != reload.Refused, Pipeline: t.name, Outcome: outcome}
			if !result.OK {
				result.Errors = []problem{{Message: outcome.Reason}}
			}
			return printOutcome(c.out, result.OK, result, func(w io.Writer) { result.print(w, c.out.stderr) })
		}),
	}
	secondsFlag(command, &request.Timeout, "timeout", control.DefaultReloadTimeout, "wait this `DURATION` for the outcome")
	return command
}

func (r reloadResult) print(stdout, stderr io.Writer) {
	switch r.Result {
	case reload.Reloaded:
		fmt.Fprintf(stdout, "%s is reloaded, and runs version %s\n%s\n", r.Pipeline, r.Version, indented(strings.Join(r.Changes, "\n")))
	case reload.Unchanged:
		fmt.Fprintf(stdout, "%s is unchanged, and runs version %s\n", r.Pipeline, r.Version)
	default:
		fmt.Fprintf(stderr, "worker: the reload was refused, so %s still runs version %s:\n%s\n", r.Pipeline, r.Version, indented(r.Reason))
	}
}

// printLastReload is for worker ctl status.
func printLastReload(w io.Writer, o *reload.Outcome) {
	switch {
	case o == nil:
	case o.Result == reload.Refused:
		fmt.Fprintf(w, "the last reload, at %s, was refused:\n%s\n", o.At.Format(time.RFC3339), indented(o.Reason))
	case o.Result == reload.Reloaded:
		fmt.Fprintf(w, "the last reload, at %s, changed to version %s\n", o.At.Format(time.RFC3339), o.Version)
	}
}

func indented(text string) string { return "  " + strings.ReplaceAll(text, "\n", "\n  ") }
