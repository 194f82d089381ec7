package trees

import (
	"encoding/json"
	"flag"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/programtest"
)

var models = flag.String("models", "testdata", "a folder that testdata/train.py has filled")

var readers = map[string]func([]byte) (*Model, error){".json": ReadXGBoostJSON, ".ubj": ReadXGBoostUBJSON, ".txt": ReadLightGBM}

func readFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// modelFiles lists the models of a folder.
func modelFiles(t testing.TB, folder string) (paths []string) {
	all, _ := filepath.Glob(filepath.Join(folder, "*"))
	for _, path := range all {
		if readers[filepath.Ext(path)] != nil && !strings.HasSuffix(path, ".answers.json") {
			paths = append(paths, path)
		}
	}
	if len(paths) == 0 {
		t.Fatalf("%s has no models", folder)
	}
	return paths
}

// load reads some text as the file at path would be read.
func load(t testing.TB, path, text string) (*Model, *programtest.Runner) {
	t.Helper()
	m, err := readers[filepath.Ext(path)]([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	runner, err := programtest.Link(m.Graph)
	if err != nil {
		t.Fatal(err)
	}
	return m, runner
}

// value is a number of an answer, where null is NaN and 1e999 is infinity.
type value float64

func (v *value) UnmarshalJSON(text []byte) error {
	x, _ := strconv.ParseFloat(strings.Replace(string(text), "null", "NaN", 1), 64)
	*v = value(x)
	return nil
}

// checkAnswers compares a model with the answers of the file at path.
func checkAnswers(t *testing.T, path, text string) {
	t.Helper()
	var answers struct {
		Records, Infinite []struct{ In, Out map[string][]value }
	}
	if err := json.Unmarshal([]byte(readFile(t, strings.TrimSuffix(path, filepath.Ext(path))+".answers.json")), &answers); err != nil || len(answers.Records) == 0 {
		t.Fatalf("no answers: %v", err)
	}
	m, runner := load(t, path, text)
	names := m.FeatureNames
	if names == nil {
		names = []string{"features"}
	}
	for _, record := range append(answers.Records, answers.Infinite...) {
		var features []float64
		for _, name := range names {
			for _, v := range record.In[name] {
				features = append(features, float64(v))
			}
		}
		out, err := runner.Run(map[string][]float64{"features": features})
		got, want := out["prediction"], record.Out["prediction"]
		same := err == nil && len(got) == len(want)
		for i := 0; same && i < len(want); i++ {
			same = math.Abs(got[i]-float64(want[i])) <= 1e-5*max(1, math.Abs(got[i]))
		}
		if !same {
			t.Fatalf("%v gives %v (%v), want %v", features, got, err, want)
		}
	}
}

func TestLibraries(t *testing.T) {
	for _, path := range modelFiles(t, *models) {
		t.Run(filepath.Base(path), func(t *testing.T) { checkAnswers(t, path, readFile(t, path)) })
	}
}
