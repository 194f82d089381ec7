package bench

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

func TestFileRowsAreMeasured(t *testing.T) {
	t.Parallel()
	report, err := Run(t.Context(), briefly("files"))
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range report.Rows {
		if r.Verdict == failed || runtime.GOOS == "linux" && r.Ratio.Median <= 0 {
			t.Errorf("%+v", r)
		}
	}
}

func TestAFileOfResultsMustBeRightAndWhole(t *testing.T) {
	const right = `{"subject":"means.s000","payload":{"value":10,"mean":10}}` + "\n"
	path := filepath.Join(t.TempDir(), resultsFile)
	for _, text := range []string{right, "", right + right, `{"subject":"means.s000","payload":{"value":10,"mean":11}}`} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := checkResultsFile(path, 1); (err == nil) != (text == right) {
			t.Errorf("%q: %v", text, err)
		}
	}
}
