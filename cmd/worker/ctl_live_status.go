package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/internal/transport/durable"
	"github.com/ringbus/ringbus/internal/worker/control"
	"github.com/ringbus/ringbus/internal/worker/reload"
)

func statusCommand(c *ctl) *cobra.Command {
	return &cobra.Command{
		Use:   "status [PIPELINE]",
		Short: "Show a pipeline's workers and partitions",
		Long:  "Shows who runs each partition, and its counts. For a stage that sorts by time it adds watermarks, held records and what holds time back. For a durable pipeline it adds positions, lag and the consumers that keep the log from being trimmed, also when no worker runs.",
		Args:  arguments(0, 1),
		PreRunE: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 && c.pipeline != "" {
				return fmt.Errorf("the pipeline is named twice; leave out %s or --pipeline", args[0])
			}
			c.pipeline, c.nameIsEnough = c.pipeline+strings.Join(args, ""), true
			return nil
		},
		RunE: c.byName(func(ctx context.Context, t *target, _ []string) error {
			status, err := statusOf(ctx, t)
			if err != nil {
				return err
			}
			return printResult(c.out, status, status.print)
		}),
	}
}

type pipelineStatus struct {
	OK         bool              `json:"ok"`
	Pipeline   string            `json:"pipeline"`
	Durable    bool              `json:"durable"`
	Workers    []workerStatus    `json:"workers"`
	Partitions []partitionStatus `json:"partitions"`
	HeldBy     []durable.Hold    `json:"held_by,omitempty"` // the consumers that keep the log from being trimmed
	Reload     *reload.Outcome   `json:"last_reload,omitempty"`
	Warnings   []problem         `json:"warnings"`
}

type workerStatus struct {
	Name    string        `json:"name"`
	State   string        `json:"state"`
	Version string        `json:"version,omitempty"`
	Stages  []stageStatus `json:"stages"` // those that it may run
}

type stageStatus struct {
	Name    string       `json:"name"`
	Backend string       `json:"backend"`
	Mode    control.Mode `json:"mode"`
	Held    int          `json:"held"`
}

type partitionStatus struct {
	Stage  string `json:"stage"`
	Worker string `json:"worker,omitempty"`
	control.Partition
	Stored *durable.Progress `json:"stored,omitempty"`
}

// The states that worker ctl itself gives: to a worker that does not answer, and to a partition that nobody holds.
const (
	silent  = "silent"
	unowned = "unowned"
)

func statusOf(ctx context.Context, t *target) (*pipelineStatus, error) {
	members, err := control.FindWorkers(ctx, t.conn, t.name)
	if err != nil {
		return nil, err
	}
	s := &pipelineStatus{OK: true, Pipeline: t.name, Reload: members.LastReload(), Workers: []workerStatus{}, Partitions: []partitionStatus{}, Warnings: []problem{}}
	for _, name := range members.Names() {
		s.addWorker(name, members.Workers[name])
	}
	for _, name := range members.Silent() {
		s.Workers = append(s.Workers, workerStatus{Name: name, State: silent, Stages: []stageStatus{}})
		s.warn("worker " + name + " is in the table of leases, but does not answer: it is dead, frozen or cut off, or its control is off")
	}
	for _, stage := range members.Stages() {
		for index := range stage.Partitions {
			s.addPartition(members, stage.Name, index)
		}
	}
	s.noteSlowestSenders()
	if len(members.Workers) > 0 && !s.Durable {
		return s, nil
	}
	switch err := s.addStored(ctx, t); {
	case len(members.Workers) > 0 && err != nil:
		s.warn("cannot read positions and lag: " + err.Error())
	case errors.Is(err, durable.ErrNothingStored):
		return nil, members.ErrNoWorkers()
	case err != nil:
		return nil, fmt.Errorf("%w; nor can its stream be read: %w", members.ErrNoWorkers(), err)
	case len(members.Workers) == 0:
		s.warn("no worker answers")
	}
	return s, nil
}

// storeTimeout ends a wait for JetStream, which would otherwise last through any outage.
const storeTimeout = 15 * time.Second

func (s *pipelineStatus) addStored(ctx context.Context, t *target) error {
	ctx, cancel := context.WithTimeoutCause(ctx, storeTimeout, fmt.Errorf("JetStream has not answered in %s", storeTimeout))
	defer cancel()
	store, err := durable.Attach(ctx, t.conn, t.name)
	if err != nil {
		return err
	}
	stored, err := store.Partitions(ctx)
	if err == nil && len(stored) == 0 { // it is no longer durable, or its first start is under way
		return durable.ErrNothingStored
	}
	for _, p := range stored {
		i := slices.IndexFunc(s.Partitions, func(listed partitionStatus) bool { return listed.Stage == p.Stage && listed.Index == p.Index })
		if i < 0 {
			i, s.Partitions = len(s.Partitions), append(s.Partitions, partitionStatus{Stage: p.Stage, Partition: control.Partition{Index: p.Index, State: unowned}})
		}
		s.Durable, s.Partitions[i].Stored = true, &p.Progress
		s.Partitions[i].Version = cmp.Or(s.Partitions[i].Version, p.Commit.Pipeline) // with no owner, the one that ran it last
	}
	if err != nil {
		return err
	}
	if s.HeldBy, err = store.Holds(ctx); err != nil {
		s.warn("cannot tell which consumers keep the log from being trimmed: " + err.Error())
	}
	return nil
}

func (s *pipelineStatus) warn(message string) {
	s.Warnings = append(s.Warnings, problem{Message: message})
}

func (s *pipelineStatus) addWorker(name string, status control.Status) {
	worker := workerStatus{Name: name, State: status.State, Version: status.Version}
	for _, stage := range status.Stages {
		if stage.Mode != "" {
			worker.Stages = append(worker.Stages, stageStatus{stage.Name, stage.Backend, stage.Mode, len(stage.Held)})
		}
	}
	for _, cause := range status.Waits {
		s.warn("worker " + name + " is not ready: " + cause)
	}
	s.Workers, s.Durable = append(s.Workers, worker), status.Durable
}

func (s *pipelineStatus) addPartition(members *control.Membership, stage string, index int) {
	holders := members.Holders(stage, index)
	switch owner := members.LeaseOwner(stage, index); {
	case len(holders) > 1:
		s.warn(fmt.Sprintf("%s/%d runs on %d workers, so its results are repeated; stop all but one, or give the server JetStream", stage, index, len(holders)))
	case len(holders) == 1:
	case slices.Contains(members.Silent(), owner):
		holders = []control.Holder{{Worker: owner, Partition: control.Partition{Index: index, State: silent}}}
	default:
		holders = []control.Holder{{Partition: control.Partition{Index: index, State: unowned}}}
		s.warn(members.Unreached(stage, index))
	}
	for _, h := range holders {
		s.Partitions = append(s.Partitions, partitionStatus{Stage: stage, Worker: h.Worker, Partition: h.Partition})
	}
}

func (s *pipelineStatus) print(w io.Writer) {
	printAligned(w, s.printTables)
	s.printTimes(w)
	printLastReload(w, s.Reload)
	for _, h := range s.HeldBy {
		if h.Offline {
			fmt.Fprintf(w, "consumer %s holds the whole log: it does not answer\n", h.Consumer)
		} else {
			fmt.Fprintf(w, "consumer %s holds the log from %d on: %d unacknowledged\n", h.Consumer, h.From, h.Unread)
		}
	}
	for _, warning := range s.Warnings {
		fmt.Fprintln(w, "warning:", warning.Message)
	}
}

func (s *pipelineStatus) printTables(table io.Writer) {
	if len(s.Workers) > 0 {
		fmt.Fprintf(table, "WORKER OF %s\tSTATE\tSTAGES\n", s.Pipeline)
		for _, worker := range s.Workers {
			fmt.Fprintf(table, "%s\t%s\t%s\n", worker.Name, worker.State, cmp.Or(strings.Join(each(worker.Stages, stageStatus.String), ", "), "-"))
		}
		fmt.Fprintln(table)
	}
	fmt.Fprint(table, "PARTITION\tSTATE\tWORKER\tIN\tOUT\tDEAD\tDROPPED\tQUEUED\tKEYS\tRESTARTS")
	if s.Durable {
		fmt.Fprint(table, "\tPOSITION\tLAG\tSNAPSHOT")
	}
	fmt.Fprint(table, "\tVERSION")
	for _, p := range s.Partitions {
		counts := fmt.Sprintf("%d\t%d\t%d\t%s\t%s\t%d\t%d", p.In, p.Out, p.Dead, atLeast(p.Dropped, p.DroppedUnknown), atLeast(p.Queued, p.QueuedUnknown), p.Keys, p.Restarts)
		if p.State == silent || p.State == unowned {
			counts = "-\t-\t-\t-\t-\t-\t-"
		}
		fmt.Fprintf(table, "\n%s/%d\t%s\t%s\t%s", p.Stage, p.Index, p.State, cmp.Or(p.Worker, "-"), counts)
		if p.Stored != nil {
			fmt.Fprintf(table, "\t%d\t%s\t%d", p.Stored.Position, atLeast(p.Stored.Lag, p.Stored.LagUnknown), p.Stored.Snapshot)
		} else if s.Durable {
			fmt.Fprint(table, "\t-\t-\t-")
		}
		fmt.Fprint(table, "\t", cmp.Or(p.Version, "-"))
	}
	fmt.Fprintln(table)
}

func (s stageStatus) String() string {
	notes := []string{s.Backend}
	if s.Held == 0 {
		notes = append(notes, "standby")
	}
	if s.Mode != control.Running {
		notes = append(notes, string(s.Mode))
	}
	return fmt.Sprintf("%s (%s)", s.Name, strings.Join(notes, ", "))
}
