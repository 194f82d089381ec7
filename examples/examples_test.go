package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/worker"
)

// TestOutputIsAsDocumented runs each example and compares it with its README.
func TestOutputIsAsDocumented(t *testing.T) {
	t.Chdir("..")
	backend := regexp.MustCompile(`on the \w+ backend`) // which one auto picks depends on the machine
	// The kernels of these are compiled in, and compared across backends elsewhere, so they are spared a compilation.
	compiledIn := map[string]worker.Backend{"bearing": worker.Go, "options": worker.Go, "nexmark/q7": worker.Go}
	for name := range clients {
		if strings.HasPrefix(name, "nexmark/") && name != "nexmark/q7" { // its README shows one query
			continue
		}
		t.Run(name, func(t *testing.T) {
			if testing.Short() && compiledIn[name] == "" {
				t.Skip("it compiles a kernel")
			}
			readme, err := os.ReadFile(filepath.Join(folderOf(name), "README.md"))
			if err != nil {
				t.Fatal(err)
			}
			_, shown, _ := strings.Cut(string(readme), "$ go run ./examples "+name+"\n")
			shown, _, _ = strings.Cut(shown, "```")

			var printed strings.Builder
			if err := run(t.Context(), name, compiledIn[name], &printed); err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(backend.ReplaceAllString(shown, ""), backend.ReplaceAllString(printed.String(), "")); diff != "" {
				t.Errorf("-README +printed:\n%s", diff)
			}
		})
	}
}
