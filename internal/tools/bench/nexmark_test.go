package bench

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/examples/nexmark"
)

// The events and the digest are those of the test in examples/nexmark.
func TestTheHandWrittenQueriesGiveDuckDBsAnswers(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	t.Parallel()
	stored, err := os.ReadFile("../../../examples/nexmark/testdata/duckdb.txt")
	if err != nil {
		t.Fatal(err)
	}
	for _, q := range nexmark.Queries {
		answers, err := newNexmarkRun(q, 250_000).answers()
		text := strings.Join(slices.Sorted(maps.Keys(answers.results)), "\n")
		if got := fmt.Sprintf("%s %d %x\n", q.Name, answers.due[len(answers.due)-1], sha256.Sum256([]byte(text))); err != nil || !strings.Contains(string(stored), got) {
			t.Errorf("got %v and the count and digest\n%sDuckDB's are\n%s", err, got, stored)
		}
	}
}

func TestANexmarkLoadTakesEachAnswerOnce(t *testing.T) {
	run := newNexmarkRun(nexmark.Queries[0], 0)
	answers, err := run.answers()
	if err != nil {
		t.Fatal(err)
	}
	check, right := run.load().check, slices.Min(slices.Collect(maps.Keys(answers.results)))
	for i, result := range []string{right, right, strings.Replace(right, `"auction":`, `"auction":9`, 1), "{"} {
		if err := check(nil, []byte("["+result+"]"), 0); (err == nil) != (i == 0) {
			t.Errorf("result %d, %s, gave %v", i, result, err)
		}
	}
}

func TestATenthOfTheDisorderedReadingsAreOutOfOrder(t *testing.T) {
	const messages = 50
	l, latest, behind := disordered{keys: 3, held: 4}.inTimeOrder(), time.Time{}, 0
	for i := range messages {
		var records []struct{ Time time.Time }
		if _, payload := l.message(i); json.Unmarshal(payload, &records) != nil {
			t.Fatalf("message %d is %s", i, payload)
		}
		for _, r := range records {
			if r.Time.After(latest) {
				latest = r.Time
			} else {
				behind++
			}
		}
	}
	if want := messages * l.records / 10; behind != want {
		t.Errorf("%d readings are out of order, want %d", behind, want)
	}
}
