package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/text/quantity"
	"github.com/ringbus/ringbus/internal/worker"
)

type lintResult struct {
	OK       bool           `json:"ok"`
	Pipeline string         `json:"pipeline"`
	Subjects subjects       `json:"subjects"`
	Stream   *streamSummary `json:"stream,omitempty"`
	Stages   []stageSummary `json:"stages"`
	Mappings []plan.Mapping `json:"mappings"`
	Warnings []problem      `json:"warnings"`

	OnArrival []onArrival     `json:"on_arrival,omitempty"`
	Lookups   []lookupSummary `json:"lookups,omitempty"`
	Models    []modelSummary  `json:"models,omitempty"`
}

func lintCommand(out *output) *cobra.Command {
	var schema bool
	command := &cobra.Command{
		Use:   "lint FILE",
		Short: "Check a pipeline and its kernels, and start nothing",
		Args: func(c *cobra.Command, args []string) error {
			if schema && len(args) > 0 {
				return errors.New("--schema takes no file; write worker lint --schema")
			} else if schema {
				return nil
			}
			return arguments(1, 1)(c, args)
		},
		RunE: func(_ *cobra.Command, args []string) error {
			if schema {
				_, err := io.WriteString(out.stdout, config.Schema())
				return err
			}
			return lint(out, args[0])
		},
	}
	command.Flags().BoolVar(&schema, "schema", false, "print the JSON Schema of a pipeline file, for editors")
	return command
}

func lint(out *output, path string) error {
	p, err := loadPlan(path)
	if err != nil {
		return err
	}
	result := lintResult{
		OK: true, Pipeline: p.Name, Subjects: subjectsOf(p), Stages: each(p.Stages, summarise),
		Mappings: append([]plan.Mapping{}, p.Mappings()...), Warnings: problemsOf(p.Warnings), OnArrival: handledOnArrival(p),
		Models: each(p.Models, summariseModel), Lookups: lookupsOf(p),
	}
	if s := p.Storage; s != nil {
		result.Stream = &streamSummary{
			Name: names.Stream(p.Name), Replicas: s.Replicas, MaxAge: quantity.FormatDuration(s.MaxAge), MaxBytes: s.MaxBytes,
			Inputs: append([]string{}, s.Captured...), Requests: p.Requests(), Results: s.Results, Log: names.LogPrefix(p.Name) + ">",
		}
	}
	return printResult(out, result, func(w io.Writer) {
		for _, warning := range p.Warnings {
			fmt.Fprintf(out.stderr, "%s: warning: %s\n", warning.Pos, warning.Message)
		}
		fmt.Fprintf(w, "%s is ok\n%s", path, result.Subjects)
		if worker.MultiPartition(p) {
			for _, s := range result.Stages {
				fmt.Fprintln(w, "  stage", s)
			}
		}
		for _, l := range result.Lookups {
			fmt.Fprintln(w, "  table", l)
		}
		for _, o := range result.OnArrival {
			fmt.Fprintf(w, "  note  stage %s handles %s on arrival, not in time order, because %s\n", o.Stage, o.Topic, o.Reason)
		}
		for _, m := range result.Models {
			m.print(w)
		}
		if result.Stream != nil {
			result.Stream.print(w)
		}
		printMappings(w, result.Mappings)
	})
}

// streamSummary is the stream of a durable pipeline.
type streamSummary struct {
	Name     string   `json:"name"`
	Replicas int      `json:"replicas,omitempty"` // like MaxBytes, zero if the file states none
	MaxAge   string   `json:"max_age"`
	MaxBytes int64    `json:"max_bytes,omitempty"`
	Inputs   []string `json:"inputs"`
	Requests []string `json:"requests,omitempty"` // a worker takes these, and appends them
	Results  []string `json:"results"`
	Log      string   `json:"log"`
}

func (s *streamSummary) print(w io.Writer) {
	fmt.Fprintf(w, "\nstream %s: ", s.Name)
	if s.Replicas > 0 {
		fmt.Fprintf(w, "replicas %d, ", s.Replicas)
	}
	fmt.Fprint(w, "max_age ", s.MaxAge)
	if s.MaxBytes > 0 {
		fmt.Fprint(w, ", max_bytes ", quantity.FormatBytes(s.MaxBytes))
	}
	fmt.Fprintln(w)
	rows := each(s.Inputs, func(filter string) string { return "inputs\t" + filter })
	rows = append(rows, each(s.Requests, func(filter string) string { return "requests\t" + filter })...)
	rows = append(rows, each(s.Results, func(filter string) string { return "results\t" + filter })...)
	printColumns(w, "  ", append(rows, "log\t"+s.Log))
}

type stageSummary struct {
	Name       string   `json:"name"`
	Partitions int      `json:"partitions"`
	Backend    string   `json:"backend,omitempty"`
	Kernels    []string `json:"kernels"`
	Feeds      []string `json:"feeds"` // stages
}

func summarise(s *plan.Stage) stageSummary {
	summary := stageSummary{
		Name: s.Name, Partitions: s.Partitions, Backend: s.Backend,
		Kernels: each(s.Graph.Kernels, func(k executor.Kernel) string { return k.Name }), Feeds: []string{},
	}
	for _, link := range s.LinksOut {
		summary.Feeds = appendNew(summary.Feeds, link.To.Name)
	}
	return summary
}

func (s stageSummary) String() string {
	text := fmt.Sprintf("%s: %s, in %s", s.Name, strings.Join(s.Kernels, ", "), counted(s.Partitions, "partition"))
	if s.Backend != "" {
		text += " on " + s.Backend
	}
	if len(s.Feeds) > 0 {
		text += "; feeds " + strings.Join(s.Feeds, ", ")
	}
	return text
}

// onArrival is a topic whose records a stage does not sort, though it sorts others.
type onArrival struct {
	Stage  string `json:"stage"`
	Topic  string `json:"topic"`
	Reason string `json:"reason"`
}

func handledOnArrival(p *plan.Plan) (list []onArrival) {
	for _, s := range p.Stages {
		if !s.Timing.Sorts() {
			continue
		}
		for i, in := range s.Inputs {
			switch {
			case s.SourceOf(i) >= 0:
			case in.Lookup != nil:
				list = append(list, onArrival{s.Name, in.Name(), "it updates a lookup"})
			case in.Start == plan.StartLastPerSubject:
				list = append(list, onArrival{s.Name, in.Topic, "it is reference data"})
			default:
				list = append(list, onArrival{s.Name, in.Topic, "it has no event_time"})
			}
		}
		for _, l := range s.LinksIn {
			switch {
			case l.Sorted:
			case l.Broadcast:
				list = appendNew(list, onArrival{s.Name, l.Topic, "it updates a lookup"})
			case l.Feedback:
				list = appendNew(list, onArrival{s.Name, l.Topic, "it is feedback"})
			default:
				list = appendNew(list, onArrival{s.Name, l.Topic, "no event_time input leads to stage " + l.From.Name})
			}
		}
	}
	return list
}

func printMappings(w io.Writer, mappings []plan.Mapping) {
	if len(mappings) == 0 {
		return
	}
	fmt.Fprint(w, "\n{partition} needs this in the configuration of each NATS server:\n\nmappings {\n")
	for _, m := range mappings {
		fmt.Fprintf(w, "  %q: %q\n", m.From, m.To)
	}
	fmt.Fprintln(w, "}")
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func loadPlan(path string) (*plan.Plan, error) { return loadPlanNoting(path, nil) }

func loadPlanNoting(path string, beforeOpen func(path string)) (*plan.Plan, error) {
	if filepath.Ext(path) == ".go" {
		return nil, fmt.Errorf("%s is not a pipeline file; to check a kernel alone, write worker kernels %[1]s", path)
	}
	return plan.Load(path, plan.Options{LookupEnv: os.LookupEnv, BeforeOpen: beforeOpen})
}

// subjects is where a pipeline meets NATS.
type subjects struct {
	In   []string `json:"in"`
	Out  []string `json:"out"`
	Dead string   `json:"dead"`

	Streams []streamInput `json:"streams,omitempty"` // of the inputs that read a stream

	replies bool
}

type streamInput struct {
	Subject string     `json:"subject"`
	Stream  string     `json:"stream"`
	Start   plan.Start `json:"start"`
}

func subjectsOf(p *plan.Plan) subjects {
	s := subjects{In: []string{}, Out: []string{}, Dead: p.DeadSubject}
	for _, stage := range p.Stages {
		for _, input := range stage.Inputs {
			s.In = appendNew(s.In, input.Subject.String())
			if input.Stream != "" {
				s.Streams = appendNew(s.Streams, streamInput{input.Subject.String(), input.Stream, input.Start})
			}
		}
		for _, output := range stage.Outputs {
			if output.Subject != nil {
				s.Out = appendNew(s.Out, output.Subject.String())
			}
			s.replies = s.replies || output.Reply
		}
	}
	return s
}

func (s subjects) String() string {
	var text strings.Builder
	for _, subject := range s.In {
		fmt.Fprint(&text, "  in    ", subject)
		for _, from := range s.Streams {
			if from.Subject == subject {
				fmt.Fprintf(&text, " (stream %s, start %s)", from.Stream, from.Start)
			}
		}
		fmt.Fprintln(&text)
	}
	for _, subject := range s.Out {
		fmt.Fprintln(&text, "  out  ", subject)
	}
	if s.replies {
		fmt.Fprintln(&text, "  out   (replies to requests)")
	}
	fmt.Fprintln(&text, "  dead ", s.Dead)
	return text.String()
}
