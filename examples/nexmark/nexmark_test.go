package nexmark

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus"
	"github.com/ringbus/ringbus/examples/nexmark/generator"
	"github.com/ringbus/ringbus/ringbustest"
)

var update = flag.Bool("update", false, "rewrite "+digestsPath+" from DuckDB's answers")

const (
	digestsPath  = "testdata/duckdb.txt"
	seed, events = 1, 250_000 // 25 seconds of event time
)

func TestMain(m *testing.M) {
	if err := Register(); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// digest sums up a query's results, in any order, as a line of digestsPath.
func digest(q Query, results []string) string {
	text := strings.Join(slices.Sorted(slices.Values(results)), "\n")
	return fmt.Sprintf("%s %d %x\n", q.Name, len(results), sha256.Sum256([]byte(text)))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// resultsOf claims the results so far, and returns each as JSON, sorted.
func resultsOf(p *ringbustest.Pipeline) (results []string) {
	for _, batch := range ringbustest.All[[]json.RawMessage](p, "nexmark.results.*") {
		for _, result := range batch {
			results = append(results, string(result))
		}
	}
	slices.Sort(results)
	return results
}

func TestEachQueryGivesDuckDBsAnswer(t *testing.T) {
	stored, err := os.ReadFile(digestsPath)
	must(t, err)
	for _, q := range Queries {
		for _, backend := range []ringbus.Backend{ringbus.Go, ringbus.Native} {
			t.Run(fmt.Sprint(q.Name, "/", backend), func(t *testing.T) {
				if testing.Short() && backend == ringbus.Native {
					t.Skip("it compiles kernels")
				}
				t.Parallel()
				p := ringbustest.Options{Backend: backend}.Start(t, q.Name+".yaml")
				for subject, payload := range generator.Messages(seed, events, q.Inputs...) {
					p.Publish(subject, payload)
				}
				results := resultsOf(p)
				if got := digest(q, results); !strings.Contains(string(stored), got) {
					t.Errorf("the results start with %v, and their count and digest are\n%sDuckDB's are\n%s", results[:min(len(results), 20)], got, stored)
				}
			})
		}
	}
}

func TestTheStoredDigestsAreDuckDBs(t *testing.T) {
	duckdb := os.Getenv("RINGBUS_TEST_DUCKDB")
	if duckdb == "" {
		t.Skip("set RINGBUS_TEST_DUCKDB to the path of the duckdb command")
	}
	dir := t.TempDir()
	query := func(sql string) []string {
		cmd := exec.CommandContext(t.Context(), duckdb, "-bail", "-jsonlines", "nexmark.db")
		cmd.Dir, cmd.Stdin, cmd.Stderr = dir, strings.NewReader(sql), t.Output()
		output, err := cmd.Output()
		must(t, err)
		return strings.FieldsFunc(string(output), func(r rune) bool { return r == '\n' })
	}
	for table, subject := range map[string]string{"person": generator.Persons, "auction": generator.Auctions, "bid": generator.Bids} {
		var batches [][]byte
		for _, payload := range generator.Messages(seed, events, subject) {
			batches = append(batches, bytes.Trim(payload, "[]"))
		}
		withoutClosing := bytes.Join(batches[:len(batches)-1], []byte(","))
		must(t, os.WriteFile(filepath.Join(dir, table+".json"), fmt.Appendf(nil, "[%s]", withoutClosing), 0o600))
		query(fmt.Sprintf("CREATE TABLE %s AS FROM '%[1]s.json';", table))
	}
	views, err := os.ReadFile("queries.sql")
	must(t, err)
	query(string(views))
	var digests string
	for _, q := range Queries {
		digests += digest(q, query("FROM "+q.Name+";"))
	}
	if *update {
		must(t, os.WriteFile(digestsPath, []byte(digests), 0o600))
	}
	stored, err := os.ReadFile(digestsPath)
	must(t, err)
	if diff := cmp.Diff(string(stored), digests); diff != "" {
		t.Errorf("run with -update if the generator or the SQL has changed; -stored +DuckDB:\n%s", diff)
	}
}
