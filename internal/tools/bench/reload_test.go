package bench

import (
	"runtime"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/worker"
)

func TestReloadsAreMeasured(t *testing.T) {
	if testing.Short() || runtime.GOOS != "linux" {
		t.Skip("it compiles kernels for the native backend")
	}
	t.Parallel()
	opts := briefly("reload")
	opts.Backends = []string{"native"}
	report, err := Run(t.Context(), opts)
	if err != nil || len(report.Rows) != 3 {
		t.Fatalf("got %+v and %v", report, err)
	}
	for _, r := range report.Rows {
		if r.Verdict == failed || r.Ringbus.Median <= 0 {
			t.Errorf("%+v", r)
		}
	}
}

func TestResultsOfAnotherVersionFailAReloadsTurn(t *testing.T) {
	t.Parallel()
	bed, err := newTestbed(t.Context(), briefly())
	if err != nil {
		t.Fatal(err)
	}
	defer bed.close()
	wrong := reloading{keys: keyedRecords}.trial()
	wrong.spec.Pipeline = strings.Replace(wrong.spec.Pipeline, "alpha: 0.1", "alpha: 0.9", 1)
	if _, err := bed.runTurn(t.Context(), wrong, worker.Go); err == nil || !strings.Contains(err.Error(), "is the result of no version") {
		t.Errorf("got %v", err)
	}
}
