package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/internal/worker/control"
)

// liveCommands returns the commands that the workers answer.
func liveCommands(c *ctl) []*cobra.Command {
	barrier := c.verbCommand(control.Barrier, "Wait until the kernels that name a barrier have handled all that was received", new(control.Request))
	barrier.Use, barrier.Args = "barrier NAME", arguments(1, 1)

	var request control.Request
	profile := c.verbCommand(control.VerbProfile, "Measure a stage's kernels, and name the bottleneck", &request)
	secondsFlag(profile, &request.Window, "for", control.DefaultWindow, "measure for this `DURATION`")

	return []*cobra.Command{
		statusCommand(c),
		c.verbCommand(control.Pause, "Hold a stage's input back, and keep its state", new(control.Request)),
		c.verbCommand(control.Resume, "Let a paused stage go on", new(control.Request)),
		c.verbCommand(control.Drain, "End a stage once it has handled what it has received", new(control.Request)),
		c.verbCommand(control.Stop, "End a stage at once", new(control.Request)),
		c.verbCommand(control.Launch, "Start a stage that was drained or stopped", new(control.Request)),
		barrier, profile, resetCommand(c), reloadCommand(c), tapCommand(c),
	}
}

func resetCommand(c *ctl) *cobra.Command {
	var request control.Request
	command := c.verbCommand(control.Reset, "Reset a stage's executor, and say what was lost", &request)
	command.Long = "Resets the executor of each partition of a stage. No level resets the card itself.\n\n" +
		"  soft      waits until its queues are empty\n" +
		"  context   also starts a new executor, and carries the state over\n" +
		"  hard      also frees its memory: state is recovered if the pipeline is durable, and otherwise lost\n" +
		"  full      also replaces the executor's process"
	command.Flags().StringVar(&request.Level, "level", control.Soft, "the `LEVEL`: soft, context, hard or full")
	command.Flags().BoolVar(&request.Cancel, "cancel", false, "with hard or full, do not wait for what is in flight")
	_ = command.RegisterFlagCompletionFunc("level", oneOf(control.Levels)) // the flag exists
	return command
}

// verbCommand returns a command that sends a request, with its one argument as the stage or the barrier.
func (c *ctl) verbCommand(verb control.Verb, short string, request *control.Request) *cobra.Command {
	command := &cobra.Command{Use: string(verb) + " [STAGE]", Short: short, Args: arguments(0, 1), ValidArgsFunction: cobra.NoFileCompletions}
	secondsFlag(command, &request.Timeout, "timeout", control.DefaultTimeout, "give the workers this `DURATION` to obey")
	command.PreRunE = func(_ *cobra.Command, args []string) error {
		switch name := strings.Join(args, ""); {
		case notInName.MatchString(name):
			return fmt.Errorf("%q is not a name; a pipeline's file goes after --pipeline", name)
		case verb == control.Barrier:
			request.Barrier = name
		default:
			request.Stage = name
		}
		return request.Check(verb)
	}
	command.RunE = c.byName(func(ctx context.Context, t *target, _ []string) error {
		members, err := control.FindWorkers(ctx, t.conn, t.name)
		if err != nil {
			return err
		}
		sent, err := members.Send(ctx, verb, *request)
		if errors.Is(err, context.Canceled) {
			return errors.New("interrupted; the workers may still obey, so see worker ctl status")
		} else if err != nil {
			return err
		}
		return printCommandResult(c.out, t.name, verb, sent)
	})
	return command
}

func secondsFlag(command *cobra.Command, to *control.Seconds, name string, byDefault time.Duration, usage string) {
	*to = control.Seconds(byDefault.Seconds())
	command.Flags().Func(name, fmt.Sprintf("%s (default %s)", usage, byDefault), func(text string) error {
		d, err := time.ParseDuration(text)
		if err != nil || d <= 0 {
			return errors.New("write a duration above 0, such as 30s or 2m")
		}
		*to = control.Seconds(d.Seconds())
		return nil
	})
}

type commandResult struct {
	OK       bool               `json:"ok"`
	Pipeline string             `json:"pipeline"`
	Workers  []control.Response `json:"workers"`
	Errors   []problem          `json:"errors,omitempty"`
}

func printCommandResult(out *output, pipeline string, verb control.Verb, sent control.Result) error {
	result := commandResult{
		OK: len(sent.Problems) == 0, Pipeline: pipeline, Workers: append([]control.Response{}, sent.Responses...),
		Errors: each(sent.Problems, func(message string) problem { return problem{Message: message} }),
	}
	return printOutcome(out, result.OK, result, func(w io.Writer) {
		for _, a := range sent.Responses {
			printResponse(w, verb, a)
		}
		if advice := adviceAfter[verb]; advice != "" && result.OK {
			fmt.Fprintln(w, advice)
		}
		for _, p := range sent.Problems {
			fmt.Fprintln(out.stderr, "worker:", p)
		}
	})
}

const untilLaunch = "It stays stopped until worker ctl launch. With JetStream, that holds for workers that start later too."

var adviceAfter = map[control.Verb]string{
	control.Pause: "Input waits until worker ctl resume. With JetStream, that holds for workers that start later too.",
	control.Drain: untilLaunch,
	control.Stop:  untilLaunch,
}

func printResponse(w io.Writer, verb control.Verb, a control.Response) {
	if a.Profile != nil {
		printProfile(w, a.Worker, a.Profile)
		return
	}
	if len(a.Outcomes) == 0 && a.Error == "" && verb.SetsMode() {
		fmt.Fprintf(w, "%s stands by, and would keep to this if it took over\n", a.Worker)
	}
	for _, o := range a.Outcomes {
		if o.Error == "" {
			fmt.Fprintf(w, "%s/%d on %s %s\n", o.Stage, o.Partition, a.Worker, describeOutcome(verb, o))
		}
	}
}

func describeOutcome(verb control.Verb, o control.Outcome) string {
	var losses []string
	if o.StateLost {
		losses = append(losses, "state lost")
	}
	if o.Dropped+o.Dead > 0 {
		losses = append(losses, fmt.Sprintf("%d dropped, %d dead", o.Dropped, o.Dead))
	}
	lost := cmp.Or(strings.Join(losses, ", "), "nothing lost")
	switch verb {
	case control.Barrier:
		return "has passed the barrier"
	case control.Reset:
		return "is reset: " + lost
	case control.Drain, control.Stop:
		return "is stopped: " + lost
	}
	return "is " + string(o.State)
}

func printProfile(w io.Writer, worker string, p *control.Profile) {
	fmt.Fprintf(w, "%s on %s, %s backend, over %s\n", p.Stage, worker, p.Backend, shortDuration(&p.Window))
	fmt.Fprintf(w, "  records     %.0f/s in, %.0f/s out, %s dropped\n", p.InPerSecond, p.OutPerSecond, atLeast(p.Dropped, p.DroppedUnknown))
	fmt.Fprintf(w, "  lag         %s messages, %+.0f/s\n", atLeast(p.Lag, p.LagUnknown), p.LagPerSecond)
	if l := p.Latency; l != nil {
		fmt.Fprintf(w, "  latency     p50 %s, p90 %s, p99 %s\n", shortDuration(&l.P50), shortDuration(&l.P90), shortDuration(&l.P99))
	}
	if p.MergeWait > 0 {
		fmt.Fprintf(w, "  merge wait  %.0f%% of the time\n", 100*p.MergeWait)
	}
	fmt.Fprintf(w, "  bottleneck  %s: %s\n\n", p.Bottleneck, p.Advice)
	printAligned(w, func(table io.Writer) {
		fmt.Fprintln(table, "  KERNEL\tMESSAGES/S\tPER ROUND\tBUSY\tKEYS\tQUEUE\tHANDLER")
		for _, k := range p.Kernels {
			fmt.Fprintf(table, "  %s\t%.0f\t%.1f\t%.1f%%\t%d\t%s\t%s\n", k.Name, k.PerSecond, k.PerRound, 100*k.Busy, k.Keys, shortDuration(k.Queue), shortDuration(k.Handler))
		}
		fmt.Fprintln(table)
	})
}

// atLeast marks a count that may be too low by any amount.
func atLeast(count uint64, unknown bool) string {
	if unknown {
		return fmt.Sprint(count, "+?")
	}
	return fmt.Sprint(count)
}

// shortDuration gives a duration to three digits, or a dash for none.
func shortDuration(s *control.Seconds) string {
	if s == nil {
		return "-"
	}
	unit := time.Nanosecond
	for s.Duration() >= 1000*unit {
		unit *= 10
	}
	return s.Duration().Round(unit).String()
}
