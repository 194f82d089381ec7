package main

import (
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/internal/tools/scaffold"
)

type newResult struct {
	OK bool `json:"ok"`
	scaffold.Project
}

func newCommand(out *output) *cobra.Command {
	var source string
	command := &cobra.Command{
		Use:   "new DIR",
		Short: "Write a pipeline, a kernel and their tests to start from",
		Long:  "Writes a small Go module with a pipeline, a kernel, a sample CSV file, a Go test and a file of cases.\nIt makes the folder if need be, and never overwrites a file.",
		Args:  arguments(1, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			project, err := scaffold.Write(args[0], source)
			if err != nil {
				return err
			}
			return printResult(out, newResult{true, project}, func(w io.Writer) { printProject(w, project) })
		},
	}
	command.Flags().StringVar(&source, "ringbus", "", "build on the copy of Ringbus in `DIR` (default: the clone that this worker was built from)")
	return command
}

func printProject(w io.Writer, project scaffold.Project) {
	fmt.Fprintf(w, "wrote %s\nnext:\n", strings.Join(project.Files, ", "))
	if project.Dir != "." {
		fmt.Fprintln(w, "  cd", shellPath(project.Dir))
	}
	if project.Ringbus == "" {
		fmt.Fprintln(w, "  go mod tidy")
	}
	fmt.Fprint(w, "  worker run pipeline.yaml --input readings=readings.csv\n  worker test cases.yaml\n  go test\n  worker run pipeline.yaml\n")
}

var needsNoQuotes = regexp.MustCompile(`^[\pL\pN_./:+-]+$`)

// shellPath writes a path so that it can be pasted after a command.
func shellPath(path string) string {
	if path = filepath.ToSlash(path); strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	if needsNoQuotes.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
