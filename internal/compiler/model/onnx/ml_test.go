package onnx

import (
	"encoding/json"
	"flag"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/programtest"
)

var mlFolder = flag.String("ml", "testdata/ml", "a folder that testdata/ml/export.py has filled")

// mlRecord has each field's numbers, of which nil is NaN.
type mlRecord map[string][]*float64

func (r mlRecord) numbers() map[string][]float64 {
	fields := map[string][]float64{}
	for name, list := range r {
		fields[name] = convert(len(list), func(i int) float64 {
			if list[i] == nil {
				return math.NaN()
			}
			return *list[i]
		})
	}
	return fields
}

func checkMLModel(t *testing.T, path string) {
	var answers struct{ Records []struct{ In, Out mlRecord } }
	if err := json.Unmarshal(readFile(t, strings.TrimSuffix(path, ".onnx")+".json"), &answers); err != nil || len(answers.Records) == 0 {
		t.Fatalf("no answers: %v", err)
	}
	g, err := Read(readFile(t, path), Options{})
	if err != nil {
		t.Fatal(err)
	}
	if labels := g.Outputs[0].Labels; strings.Contains(path, "words") && !slices.Equal(labels, []string{"low", "mid", "top"}) {
		t.Errorf("its labels are %q", labels)
	}
	runner, err := programtest.Link(g)
	if err != nil {
		t.Fatal(err)
	}
	for _, record := range answers.Records {
		got, err := runner.Run(record.In.numbers())
		for name, want := range record.Out.numbers() {
			if problem := firstDifference(got[name], want, 1e-4); err != nil || problem != "" {
				t.Fatalf("%s for %v: %s (%v)", name, record.In.numbers(), problem, err)
			}
		}
	}
}

func TestMLModels(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(*mlFolder, "*.onnx"))
	if len(paths) == 0 {
		t.Fatal("there are no models")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { checkMLModel(t, path) })
	}
}

// withMLSetting compiles a model of testdata/ml, with an attribute changed wherever it stands.
func withMLSetting(t *testing.T, name, setting string, change func(*attribute)) (*programtest.Runner, error) {
	m := decode(readFile(t, "testdata/ml/"+name+".onnx"))
	for _, n := range m.graph.nodes {
		for _, a := range n.attributes {
			if a.name == setting {
				change(a)
			}
		}
	}
	g, err := compile(m, Options{}, 0)
	if err != nil {
		return nil, err
	}
	return programtest.Link(g)
}

func TestMLRefusals(t *testing.T) {
	set := func(v int64) func(*attribute) { return func(a *attribute) { a.ints[0] = v } }
	shorten := func(a *attribute) { a.floats = a.floats[1:] }
	for _, c := range []struct {
		model, setting string
		change         func(*attribute)
		want           string
	}{
		{"boosting", "nodes_truenodeids", set(0), "do not form trees"},
		{"boosting", "nodes_falsenodeids", set(999), "tree 0 has no node 999"},
		{"boosting", "nodes_nodeids", set(1), "two nodes with the ID 1"},
		{"boosting", "nodes_featureids", set(4), "feature 4, but there are 4"},
		{"boosting", "target_ids", set(-1), "target -1"},
		{"boosting", "n_targets", set(1 << 40), "from 1 to 65536 targets"},
		{"boosting", "nodes_values", shorten, "nodes_values has"},
		{"boosting", "nodes_modes", func(a *attribute) { a.texts[0] = "OTHER" }, `mode "OTHER" is not supported`},
		{"aggregates", "nodes_falsenodeids", set(0), "do not form trees"},
		{"ensemble", "tree_roots", set(2), "do not form trees"},
		{"logistic-two", "coefficients", shorten, "do not suit 4 features"},
		{"logistic-words", "scale", shorten, "scale has 3 values"},
		{"logistic-words", "classlabels_strings", func(a *attribute) { a.texts = a.texts[1:] }, "2 labels for 3 classes"},
		{"svc-two", "vectors_per_class", set(1), "support vectors"},
		{"encoders", "keys_floats", shorten, "2 keys and 3 values"},
	} {
		if _, err := withMLSetting(t, c.model, c.setting, c.change); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with another %s: got %v, want %q", c.model, c.setting, err, c.want)
		}
	}
}

func TestUnknownCategoryFailsTheRecord(t *testing.T) {
	runner, err := withMLSetting(t, "columns", "zeros", func(a *attribute) { a.ints = []int64{0} })
	if err != nil {
		t.Fatal(err)
	}
	if _, err := runner.Run(map[string][]float64{"X": {1, 1, 1, 2}}); err == nil || !strings.Contains(err.Error(), "none of the categories") {
		t.Errorf("got %v", err)
	}
}

// FuzzML changes decoded models, as FuzzEdits does, and also their settings' lists.
func FuzzML(f *testing.F) {
	paths, _ := filepath.Glob("testdata/ml/*.onnx")
	models := convert(len(paths), func(i int) []byte { return readFile(f, paths[i]) })
	for seed := range uint64(20) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		r := rand.New(rand.NewPCG(seed, 0))
		for range 20 {
			m := decode(anyOf(r, models))
			if r.IntN(2) == 0 {
				edit(r, m)
			}
			for _, n := range m.graph.nodes {
				if len(n.attributes) > 0 && n.domain != "" && r.IntN(2) == 0 {
					editList(r, anyOf(r, n.attributes))
				}
			}
			g, err := compile(m, Options{}, 0)
			checkOutcome(t, g, err)
		}
	})
}

func editList(r *rand.Rand, a *attribute) {
	switch r.IntN(4) {
	case 0:
		a.ints, a.floats, a.texts = a.ints[:r.IntN(len(a.ints)+1)], a.floats[:r.IntN(len(a.floats)+1)], a.texts[:r.IntN(len(a.texts)+1)]
	case 1:
		*a = anyOf(r, []attribute{
			{name: a.name, floats: []float32{1, 2}}, {name: a.name, texts: []string{"a", "b"}},
			{name: a.name, tensor: &storedTensor{element: typeFloat, dims: []int64{0}}},
		})
	default:
		a.ints = edited(r, a.ints)
	}
}
