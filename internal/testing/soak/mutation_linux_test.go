package soak

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var mutant = flag.Bool("mutant", false, "build the soak without the commit guard, and see it fail")

func TestSoakFailsWithoutTheCommitGuard(t *testing.T) {
	const guard = "m.Header.Set(jetstream.ExpectedLastSubjSeqHeader, "
	source, err := filepath.Abs("../../transport/durable/writer.go")
	if err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(source)
	if err != nil || strings.Count(string(text), guard) != 1 {
		t.Fatalf("%s does not have %q once: %v", source, guard, err)
	}
	if !*mutant { // after the check above, so that an edit of the guard's line cannot go unseen
		t.Skip("it builds another program; run it with -mutant")
	}
	dir := t.TempDir()
	write := func(name string, content []byte) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	mutated := write("writer.go", []byte(strings.Replace(string(text), guard, `m.Header.Set("Unguarded", `, 1)))
	overlay, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{source: mutated}})
	if err != nil {
		t.Fatal(err)
	}
	out, err := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-count=1", "-overlay", write("overlay.json", overlay),
		"-run=^TestSoak$", fmt.Sprint("-faults=", *faultCount), fmt.Sprint("-seed=", *firstSeed)).CombinedOutput()
	found := regexp.MustCompile(`the results differ from .*`).Find(out)
	if err == nil || found == nil {
		t.Fatalf("want results that differ, got:\n%s", out)
	}
	t.Logf("%s", found)
}
