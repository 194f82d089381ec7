package causal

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

// mutants each take one rule out of the code, where the word OFF is true.
var mutants = []struct {
	rule, file, old, replacement string
	breaks                       string // which of the simulator's checks may catch it
}{
	{"a flush has one stamp", "sender.go", "e.seal(c, stamp)",
		"if OFF { stamp = e.config.Clock.Now() }; e.seal(c, stamp)", "late|inversion"},
	{"a flush's stamp is above the device's", "sender.go", "stamp := e.config.Clock.Follow(e.cause)",
		"if OFF { e.cause = 0 }; stamp := e.config.Clock.Follow(e.cause)", "stamp"},
	{"a flush is a prefix of the order", "sim_process_test.go", "p.allowance--",
		"p.allowance--; if OFF { p.endpoint.Flush() }", "late|inversion"},
	{"no heartbeat falls inside a flush", "sender.go", "for _, c := range e.dirty {",
		"for _, c := range e.dirty { if OFF { e.heartbeat(c, 0) }", "late|inversion"},
	{"no heartbeat passes a flush that lacks credit", "sender.go", "promise = c.backlog.first().stamp",
		"if !OFF { promise = c.backlog.first().stamp }", "late|inversion"},
	{"a waiting receiver requests a heartbeat", "receiver.go", "if !c.requestPending() {", "if !c.requestPending() && !OFF {", "stall"},
	{"a sender merges a grant's stamp", "peer.go", "_, err := e.config.Clock.Merge(m.stamp)",
		"if OFF && m.has(flagGrant) { return }; _, err := e.config.Clock.Merge(m.stamp)", "stall|late"},
	{"a heartbeat request is answered again once the backlog has gone", "sender.go", "c.answerDue = c.backlog.len() > 0",
		"c.answerDue = c.backlog.len() > 0 && !OFF", "stall"},
	{"the merge waits for every channel", "receiver.go", "return all", "return all || OFF", "late|inversion"},
	{"what comes out of order is late", "receiver.go", "f.Late = ", "f.Late = !OFF && ", "inversion"},
	{"a new sender first hears from its receivers", "sender.go", "!e.started &&", "!OFF && !e.started &&", "late"},
	{"a stopping receiver takes all below its ceiling", "receiver.go", "c.stopAcked && c.promised > e.highest", "OFF || c.stopAcked && c.promised > e.highest", "lost"},
	{"a gap is counted", "receiver.go", "if before > c.count {", "if before > c.count && !OFF {", "lost"},
	{"a zombie is refused", "peer.go", "return m.from < p.incarnation", "return !OFF && m.from < p.incarnation", "zombie|lost"},
	{"a sender waits for credit", "sender.go", "return c.bytes < c.limit", "return (OFF && c.limit > 0 || c.bytes < c.limit)", "unbounded"},
	{"a frame's watermark passes no later frame of its flush", "sender.go", "s := sealedFrame{", "if OFF { watermark = e.advanced }; s := sealedFrame{", "watermark"},
	{"a backlog holds a heartbeat's watermark down", "sender.go", "m := e.head(c, promise, flags)",
		"if OFF { c.watermark = e.watermark }; m := e.head(c, promise, flags)", "watermark"},
	{"a watermark follows the frames that are queued", "watermark.go", "	if c.queue.len() > 0 {", "if c.queue.len() > 0 && !OFF {", "watermark"},
	{"a sender hears what is wanted", "receiver.go", "m.watermark = c.asked", "if !OFF { m.watermark = c.asked }", "stall"},
}

func TestSimulationFailsWithoutEachRule(t *testing.T) {
	if testing.Short() {
		t.Skip("compiles the package again, and simulates thousands of runs")
	}
	t.Parallel()
	program := buildMutants(t)
	for i, m := range mutants {
		t.Run(m.rule, func(t *testing.T) {
			run := exec.CommandContext(t.Context(), program, "-test.run=^TestSimulation$", "-runs=5000")
			run.Env = append(os.Environ(), fmt.Sprint("MUTANT=", i))
			out, err := run.CombinedOutput()
			found := regexp.MustCompile(`seed \d+: (` + m.breaks + `): .*`).Find(out)
			if err == nil || found == nil {
				t.Fatalf("want a failure of kind %s, got:\n%s", m.breaks, out)
			}
			t.Logf("%s", found)
		})
	}
}

// buildMutants compiles this package's tests once, with every mutant in them and the environment choosing one.
func buildMutants(t *testing.T) (program string) {
	t.Helper()
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("needs the go command")
	}
	sources := map[string]string{"mutation_test.go": `package causal; import "os"; var mutant = os.Getenv("MUTANT")`}
	for i, m := range mutants {
		if sources[m.file] == "" {
			text, err := os.ReadFile(m.file)
			if err != nil {
				t.Fatal(err)
			}
			sources[m.file] = string(text)
		}
		if n := strings.Count(sources[m.file], m.old); n != 1 {
			t.Fatalf("%s has %q %d times, not once", m.file, m.old, n)
		}
		replacement := strings.ReplaceAll(m.replacement, "OFF", fmt.Sprintf(`(mutant == "%d")`, i))
		sources[m.file] = strings.Replace(sources[m.file], m.old, replacement, 1)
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
