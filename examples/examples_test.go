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
	// Stock kernels are compared across backends elsewhere, so these are spared a compilation.
	stockOnly := map[string]worker.Backend{"bearing": worker.Go, "options": worker.Go}
	for name := range clients {
		t.Run(name, func(t *testing.T) {
			if testing.Short() && stockOnly[name] == "" {
				t.Skip("it compiles a kernel")
			}
			readme, err := os.ReadFile(filepath.Join("examples", name, "README.md"))
			if err != nil {
				t.Fatal(err)
			}
			_, shown, _ := strings.Cut(string(readme), "$ go run ./examples "+name+"\n")
			shown, _, _ = strings.Cut(shown, "```")

			var printed strings.Builder
			if err := run(t.Context(), name, stockOnly[name], &printed); err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(backend.ReplaceAllString(shown, ""), backend.ReplaceAllString(printed.String(), "")); diff != "" {
				t.Errorf("-README +printed:\n%s", diff)
			}
		})
	}
}
