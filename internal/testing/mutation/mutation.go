// Package mutation checks that a package's seeded simulation can fail: it takes the rules out of the code, one at a time.
package mutation

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Mutant takes one rule out of a file, by replacing a text that stands there once. In Replacement, the word OFF is true while it is out.
// It is an alias, so that go vet lets a table leave out the fields' names.
type Mutant = struct {
	Rule, File, Old, Replacement string
	Breaks                       string // a pattern of the checks that may catch it
}

// Check runs TestSimulation of the package in the working directory once for each mutant, for some runs.
// That test must fail with a line "seed N: CHECK: ...".
func Check(t *testing.T, pkg string, runs int, mutants []Mutant) {
	t.Helper()
	if testing.Short() {
		t.Skip("compiles the package again, and simulates thousands of runs")
	}
	t.Parallel()
	program := build(t, pkg, mutants)
	for i, m := range mutants {
		t.Run(m.Rule, func(t *testing.T) {
			run := exec.CommandContext(t.Context(), program, "-test.run=^TestSimulation$", fmt.Sprint("-runs=", runs))
			run.Env = append(os.Environ(), fmt.Sprint("MUTANT=", i))
			out, err := run.CombinedOutput()
			found := regexp.MustCompile(`seed \d+: (` + m.Breaks + `): .*`).Find(out)
			if err == nil || found == nil {
				t.Fatalf("want a failure of kind %s, got:\n%s", m.Breaks, out)
			}
			t.Logf("%s", found)
		})
	}
}

// build compiles the package's tests once, with every mutant in them and the environment choosing one.
func build(t *testing.T, pkg string, mutants []Mutant) (program string) {
	t.Helper()
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("needs the go command")
	}
	sources := map[string]string{"mutation_test.go": `package ` + pkg + `; import "os"; var mutant = os.Getenv("MUTANT")`}
	for i, m := range mutants {
		if sources[m.File] == "" {
			text, err := os.ReadFile(m.File)
			if err != nil {
				t.Fatal(err)
			}
			sources[m.File] = string(text)
		}
		if n := strings.Count(sources[m.File], m.Old); n != 1 {
			t.Fatalf("%s has %q %d times, not once", m.File, m.Old, n)
		}
		replacement := strings.ReplaceAll(m.Replacement, "OFF", fmt.Sprintf(`(mutant == "%d")`, i))
		sources[m.File] = strings.Replace(sources[m.File], m.Old, replacement, 1)
	}

	dir := t.TempDir()
	write := func(name string, content []byte) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for name, text := range sources {
		overlay.Replace[name] = write(name, []byte(text))
	}
	text, err := json.Marshal(overlay)
	if err != nil {
		t.Fatal(err)
	}
	program = filepath.Join(dir, "mutants.exe")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", write("overlay.json", text), "-o", program)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}
