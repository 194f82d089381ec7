package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/internal/tools/rig"
	"github.com/ringbus/ringbus/internal/worker"
)

type testResult struct {
	OK     bool         `json:"ok"`
	Passed int          `json:"passed"`
	Failed int          `json:"failed"`
	Cases  []caseResult `json:"cases"`
}

type caseResult struct {
	File    string       `json:"file"`
	Name    string       `json:"name"`
	OK      bool         `json:"ok"`
	Failure *rig.Failure `json:"failure,omitempty"`
}

func testCommand(out *output) *cobra.Command {
	var backend worker.Backend
	command := &cobra.Command{
		Use:   "test FILE...",
		Short: "Run cases of inputs and expected outputs",
		Long: "Runs each case of a YAML file on a fresh copy of the pipeline that the file names,\n" +
			"with an embedded server and a clock that only the case moves. Exits 1 if one fails.",
		Example: "  pipeline: pipeline.yaml\n" +
			"  cases:\n" +
			"    a jump is reported:\n" +
			"      - publish: {sensors.boiler: [{celsius: 20}, {celsius: 35}]}\n" +
			"      - expect: {alerts.boiler: {rise: 15}}\n\n" +
			"  The other steps are advance: 30s, dead: CODE, request, reply, discard and expect: nothing.",
		Args: arguments(1, 1<<16),
		RunE: func(c *cobra.Command, paths []string) error { return runCases(c.Context(), out, paths, backend) },
	}
	backendFlag(command, &backend)
	return command
}

// runCases checks every file before it runs a case.
func runCases(ctx context.Context, out *output, paths []string, backend worker.Backend) (err error) {
	suites := make([]*rig.Suite, len(paths))
	for i, path := range paths {
		if suites[i], err = rig.LoadSuite(path); err != nil {
			return err
		}
	}
	var result testResult
	for i, suite := range suites {
		chosen, note := rig.BackendFor(suite.Plan, backend), ""
		if chosen != worker.Go {
			note = " (a new kernel takes a few seconds to compile)"
		}
		fmt.Fprintf(out.progress(), "%s, on the %s backend%s\n", paths[i], chosen, note)
		for _, c := range suite.Cases {
			failure, err := suite.Run(ctx, c, backend, out.stderr)
			if err != nil {
				return err
			}
			result.Cases = append(result.Cases, caseResult{paths[i], c.Name, failure == nil, failure})
			if failure == nil {
				result.Passed++
				fmt.Fprintf(out.progress(), "  ok    %s\n", c.Name)
			} else {
				result.Failed++
				fmt.Fprintf(out.progress(), "  FAIL  %s\n        %s\n", c.Name, strings.ReplaceAll(failure.String(), "\n", "\n        "))
			}
		}
	}
	result.OK = result.Failed == 0
	return printOutcome(out, result.OK, result, func(w io.Writer) { fmt.Fprintf(w, "%d passed, %d failed\n", result.Passed, result.Failed) })
}
