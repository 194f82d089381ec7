package onnx

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var networksFolder = flag.String("networks", "testdata/networks", "a folder of models, each with its answers")

// answers is the file NAME.json beside NAME.onnx.
type answers struct {
	Options
	Records []struct{ In, Out map[string][]float64 }
}

func readAnswers(t testing.TB, model string) (a answers) {
	if err := json.Unmarshal(readFile(t, strings.TrimSuffix(model, ".onnx")+".json"), &a); err != nil || len(a.Records) == 0 {
		t.Fatalf("%s has no records: %v", model, err)
	}
	a.Folder = os.DirFS(filepath.Dir(model))
	return a
}

func TestNetworksGiveTheirLibrariesPredictions(t *testing.T) {
	models, _ := filepath.Glob(filepath.Join(*networksFolder, "*.onnx"))
	if len(models) == 0 {
		t.Fatal("there are no models")
	}
	for _, model := range models {
		t.Run(filepath.Base(model), func(t *testing.T) {
			a := readAnswers(t, model)
			runner := link(t, readFile(t, model), a.Options)
			for i, record := range a.Records {
				out := run(t, runner, record.In)
				for name, want := range record.Out {
					if problem := firstDifference(out[name], want, 1e-4); problem != "" {
						t.Errorf("record %d, output %s: %s", i, name, problem)
					}
				}
			}
		})
	}
}
