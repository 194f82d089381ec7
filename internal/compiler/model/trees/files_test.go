package trees

import (
	"bytes"
	"encoding/json"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/testing/programtest"
)

// edited returns a file of testdata, with the first match of each pattern replaced by the text after it.
func edited(t *testing.T, name string, edits ...string) string {
	t.Helper()
	text := readFile(t, "testdata/"+name)
	for edit := range slices.Chunk(edits, 2) {
		at := regexp.MustCompile(edit[0]).FindStringIndex(text)
		if at == nil {
			t.Fatalf("%s has no %s", name, edit[0])
		}
		text = text[:at[0]] + edit[1] + text[at[1]:]
	}
	return text
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for _, path := range []string{"testdata/xgboost-pandas.json", "testdata/lightgbm-pandas.txt", "testdata/lightgbm-forest.txt", "testdata/lightgbm-sqrt.txt"} {
		text := readFile(t, path)
		if filepath.Ext(path) == ".json" {
			var pretty bytes.Buffer
			if err := json.Indent(&pretty, []byte(text), "", "\t"); err != nil {
				t.Fatal(err)
			}
			text = pretty.String()
		}
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		for name, variant := range map[string]string{
			"BOM": "\ufeff" + text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "UTF-16": utf16,
			"blank lines": "\n" + text + "\n\n", "no last line end": strings.TrimSpace(text),
		} {
			t.Run(filepath.Base(path)+"/"+name, func(t *testing.T) { checkAnswers(t, path, variant) })
		}
	}
}

func TestFeatureNames(t *testing.T) {
	for _, c := range []struct {
		name  string
		edits []string
		want  []string
	}{
		{"xgboost-binary.json", nil, nil},
		{"lightgbm-binary.txt", nil, nil},
		{"xgboost-pandas.json", []string{`"amount"`, `"\u00e9 \"x\""`}, []string{`é "x"`, "shop", "kind", "size"}},
		{"lightgbm-binary.txt", []string{"Column_1", "a=b\u00a0c"}, []string{"Column_0", "a=b\u00a0c", "Column_2"}},
	} {
		if m, _ := load(t, c.name, edited(t, c.name, c.edits...)); !slices.Equal(m.FeatureNames, c.want) || !m.Missing {
			t.Errorf("%s has the names %q, want %q", c.name, m.FeatureNames, c.want)
		}
	}
}

func TestNumericSplitsReadTheInputAsItStands(t *testing.T) {
	for _, name := range []string{"xgboost-regression.json", "lightgbm-regression.txt", "lightgbm-none-missing.txt"} {
		_, runner := load(t, name, edited(t, name))
		for _, r := range runner.Routines {
			if r.Kind == program.KindMap && r.From.Float() {
				t.Errorf("%s takes a step %+v", name, r)
			}
		}
	}
}

func TestCategoryThatTrainingNeverSaw(t *testing.T) {
	run := func(name string, shop float64) ([]float64, error) {
		_, runner := load(t, name, edited(t, name))
		out, err := runner.Run(map[string][]float64{"features": {1, shop, 0, 10}})
		return out["prediction"], err
	}
	if _, err := run("xgboost-pandas.json", 1); err == nil || !strings.Contains(err.Error(), `feature "shop" is none of the categories`) {
		t.Errorf("XGBoost: got %v", err)
	}
	unseen, err := run("lightgbm-pandas.txt", 1)
	if missing, _ := run("lightgbm-pandas.txt", math.NaN()); err != nil || !slices.Equal(unseen, missing) {
		t.Errorf("LightGBM gives %v (%v), and %v for a missing value", unseen, err, missing)
	}
}

func TestPandasCodeForAMissingText(t *testing.T) {
	// Missing values go right, where a number that is no category goes left.
	const name = "xgboost-pandas.json"
	text := regexp.MustCompile(`"default_left":\[[^\]]*`).ReplaceAllStringFunc(edited(t, name), strings.NewReplacer("1", "0").Replace)
	_, runner := load(t, name, text)
	run := func(kind float64) float64 {
		out, err := runner.Run(map[string][]float64{"features": {1, math.NaN(), kind, 10}})
		if err != nil {
			t.Fatal(err)
		}
		return out["prediction"][0]
	}
	if code, missing, unknown := run(-1), run(math.NaN()), run(-2); code != missing || code == unknown {
		t.Errorf("-1 gives %v, a missing value %v, and -2 %v", code, missing, unknown)
	}
}

func TestRefusals(t *testing.T) {
	const xgboost, lightgbm = "xgboost-one-hot.json", "lightgbm-categorical.txt"
	ubjson := func(value string) string { return "{i\x01a" + value }
	for _, c := range []struct{ extension, text, want string }{
		{".json", "", "it is not JSON; save the model with XGBoost's"},
		{".json", `{"name": "x", "version": "1.0"}`, "it is no XGBoost model"},
		{".json", `[{"nodeid": 0, "leaf": 1}]`, "such as dump_model writes"},
		{".json", `{"learner": {"gradient_booster": {"name": "gbtree"}}}`, "as save_config gives them"},
		{".json", `{"name": "tree", "version": "v4", "objective": "binary", "tree_info": []}`, "LightGBM's dump_model"},
		{".json", edited(t, "xgboost-categorical.ubj"), "end its name with .ubj"},
		{".json", `{"a":` + strings.Repeat("[", 1<<20), "nested more than 64 deep"},
		{".json", edited(t, xgboost) + "{}", "the end of the file"},
		{".json", edited(t, xgboost, "reg:squarederror", "reg:new"), `objective "reg:new" is not supported`},
		{".json", edited(t, xgboost, `"gbtree"`, `"other"`), `booster "other" is not supported`},
		{".json", edited(t, xgboost, `"base_score":"\[`, `"base_score":"[1,`), "base_score"},
		{".json", edited(t, xgboost, `"num_class":"0"`, `"num_class":"2000000000"`), "num_class has the value 2e+09"},
		{".json", edited(t, xgboost, `"left_children":\[1`, `"left_children":[0`), "do not form a tree"},
		{".json", edited(t, xgboost, `"left_children":\[1`, `"left_children":[1,1`), "differ in length"},
		{".json", edited(t, xgboost, `"split_indices":\[\d`, `"split_indices":[3`), "split_indices has the value 3"},
		{".json", edited(t, xgboost, `"categories_sizes":\[1`, `"categories_sizes":[99`), "categories_sizes has the value 99"},
		{".json", edited(t, xgboost, `"tree_info":\[0`, `"tree_info":[1`), "tree_info has the value 1"},
		{".json", edited(t, "xgboost-pandas.json", `"shop"`, `"kind"`), `two of its features are named "kind"`},
		{".json", edited(t, "xgboost-pandas.json", `,900,`, `,9007199254740993,`), "cannot tell from its neighbours"},
		{".ubj", edited(t, xgboost), "end its name with .json"},
		{".ubj", ubjson("[$d#L\x7f\xff\xff\xff\xff\xff\xff\xff"), "cut short"},
		{".ubj", ubjson("[$Z#l\x7f\xff\xff\xff"), "an array of numbers"},
		{".ubj", ubjson("Si\xff"), "a length"},
		{".ubj", ubjson(strings.Repeat("[", 1<<20)), "nested more than 64 deep"},
		{".txt", "a,b\n1,2\n", "it is no LightGBM model"},
		{".txt", "booster[0]:\n0:leaf=1\n", "XGBoost's dump_model"},
		{".txt", edited(t, lightgbm, "version=v4", "version=v5"), `version "v5"`},
		{".txt", edited(t, lightgbm, "objective=regression", "objective=new"), `objective "new" is not supported`},
		{".txt", edited(t, lightgbm, `num_leaves=\d+`, "num_leaves=30000000"), "where 30000000 belong"},
		{".txt", edited(t, lightgbm, `left_child=\S+`, "left_child=0"), "do not form a tree"},
		{".txt", edited(t, lightgbm, `leaf_value=\S+`, "leaf_value=1,5"), `leaf_value has "1,5"`},
		{".txt", edited(t, lightgbm, `(?s)Tree=0.*Tree=1`, "Tree=1"), "tree_sizes has 2 values"},
		{".txt", edited(t, "lightgbm-pandas.txt", `"card"`, `"7"`), `feature "kind" are text that looks like numbers`},
		{".txt", edited(t, "lightgbm-pandas.txt", `(?s)pandas_categorical:.*`, "pandas_categorical:[[5, 6, 7, 8]]"), "does not say which feature"},
		{".txt", edited(t, lightgbm, `feature_infos=.*`, "feature_infos=[0:3] [-1:1] -1:0:1", `:null`, ":[[5, 6, 7, 8]]"), "does not say which feature"},
	} {
		if _, err := readers[c.extension]([]byte(c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.40q: got %v, want %q", c.text, err, c.want)
		}
	}
}

func TestFileThatIsCutShortIsRefused(t *testing.T) {
	for _, name := range []string{"xgboost-pandas.json", "xgboost-pandas-large.ubj", "lightgbm-pandas.txt"} {
		text := strings.TrimSpace(edited(t, name))
		for n := range len(text) {
			// LightGBM's own program ends a file there.
			if _, err := readers[filepath.Ext(name)]([]byte(text[:n])); err == nil && !strings.HasSuffix(strings.TrimSpace(text[:n]), "end of parameters") {
				t.Fatalf("%s loads without its last %d bytes", name, len(text)-n)
			}
		}
	}
}

// fuzz requires that a file is refused, or gives a model that links and runs.
func fuzz(f *testing.F, extension string) {
	for _, path := range modelFiles(f, "testdata") {
		if filepath.Ext(path) == extension {
			f.Add(regexp.MustCompile(`(?m)^\[.*\n`).ReplaceAll([]byte(readFile(f, path)), nil)) // LightGBM's parameters only dilute the rest
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := readers[extension](data)
		if err != nil {
			return
		}
		features := m.Inputs[0].Tensor.Len()
		runner, err := programtest.Link(m.Graph)
		if err != nil {
			t.Fatal(err)
		}
		for _, x := range []float64{0, 2, math.NaN(), math.Inf(-1)} {
			_, err := runner.Run(map[string][]float64{"features": slices.Repeat([]float64{x}, features)})
			if err != nil && !slices.Contains(runner.Reasons, err.Error()) {
				t.Fatal(err)
			}
		}
	})
}

func FuzzXGBoostJSON(f *testing.F)   { fuzz(f, ".json") }
func FuzzXGBoostUBJSON(f *testing.F) { fuzz(f, ".ubj") }
func FuzzLightGBM(f *testing.F)      { fuzz(f, ".txt") }
