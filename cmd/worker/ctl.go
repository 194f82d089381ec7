package main

import (
	"context"
	"fmt"
	"os"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/internal/worker/control"
)

// ctl holds the flags that all the commands under worker ctl share.
type ctl struct {
	out      *output
	server   *connection
	pipeline string // a name or a file; empty leaves it to discovery

	nameIsEnough bool // the command goes on with a file that lint refuses, since it shows why a reload did too
}

func ctlCommand(out *output) *cobra.Command {
	c := &ctl{out: out}
	command := &cobra.Command{
		Use:   "ctl",
		Short: "See and steer a pipeline, over NATS",
		Long: "Talks to the workers of a pipeline, and reads what it has stored.\n" +
			"With no server named, it tries 127.0.0.1:4222, where worker run embeds one.",
		Example: "  worker ctl status\n" +
			"  worker ctl pause scoring --pipeline plant --server nats://hub:4222",
	}
	flags := command.PersistentFlags()
	flags.StringVar(&c.pipeline, "pipeline", "", "the pipeline's `FILE`, or its name (default the only one whose workers answer)")
	c.server = clientFlags(flags)
	command.AddCommand(liveCommands(c)...)
	for _, stored := range []*cobra.Command{stateCommand(c), exportCommand(c), importCommand(c), partitionsCommand(c), discardCommand(c), deadCommand(c)} {
		c.withData(stored)
		command.AddCommand(stored)
	}
	requireCommand(command, "command")
	return command
}

// target is the pipeline that a command is about, and the connection to its server.
type target struct {
	conn *bus.Conn
	name string
	plan *plan.Plan // nil unless its file was given
}

// action is the work of a command. A signal ends ctx, and nothing else does.
type action func(ctx context.Context, t *target, args []string) error

// byName makes a command of an action that needs no more of the pipeline than its name.
func (c *ctl) byName(act action) func(*cobra.Command, []string) error {
	return func(_ *cobra.Command, args []string) (err error) {
		ctx, t := untilSignal(c.out), &target{name: c.pipeline}
		if c.hasFile() {
			if t.plan, err = loadPlan(c.pipeline); err == nil {
				t.name = t.plan.Name
			} else if t.name = nameIn(c.pipeline); !c.nameIsEnough || t.name == "" {
				return err
			}
		}
		if t.conn, err = c.server.dial("ringbus ctl"); err != nil {
			return err
		}
		defer t.conn.Close()
		if t.name == "" {
			if t.name, err = onlyPipeline(ctx, t.conn); err != nil {
				return err
			}
		}
		return act(ctx, t, args)
	}
}

// byFile makes a command of an action that needs the plan.
func (c *ctl) byFile(act action) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if !c.hasFile() {
			return fmt.Errorf("%s needs the pipeline's file; write --pipeline FILE", command.CommandPath())
		}
		return c.byName(act)(command, args)
	}
}

// nameIn returns the name in a pipeline file that may have other faults, or "".
func nameIn(path string) string {
	src, _ := os.ReadFile(path) // an empty file has no name
	if file, _ := config.Parse(path, src, os.LookupEnv); file != nil && !notInName.MatchString(file.Name.V) {
		return file.Name.V
	}
	return ""
}

// notInName finds what no pipeline's name has, such as the dot of .yaml.
var notInName = regexp.MustCompile(`[^\w-]`)

func (c *ctl) hasFile() bool { return notInName.MatchString(c.pipeline) }

func onlyPipeline(ctx context.Context, conn *bus.Conn) (string, error) {
	const advice = "name the pipeline with --pipeline"
	switch names, err := control.Discover(ctx, conn); {
	case err != nil:
		return "", fmt.Errorf("cannot look for workers: %w; %s", err, advice)
	case len(names) == 0:
		return "", fmt.Errorf("no worker answers on this server; start one, or %s", advice)
	case len(names) > 1:
		return "", fmt.Errorf("%d pipelines run on this server; write --pipeline with %s", len(names), suggest.Or(names))
	default:
		return names[0], nil
	}
}
