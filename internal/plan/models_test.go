package plan_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/testing/modeltest"
)

// withKernels returns a durable pipeline with some entries under kernels, each of which is a line.
func withKernels(entries ...string) []byte {
	topics := `in: {subject: "in.{key}"}, out: {subject: "out.{key}"}`
	if strings.Contains(fmt.Sprint(entries), "mid") {
		topics += ", mid: {}"
	}
	return []byte("name: p\ndurable: true\ntopics: {" + topics + "}\nkernels:\n  " + strings.Join(entries, "\n  ") + "\n")
}

func inFolder(t *testing.T, dir string, entries ...string) *plan.Plan {
	t.Helper()
	p, err := plan.Parse(filepath.Join(dir, "p.yaml"), withKernels(entries...), plan.Options{})
	if err != nil {
		t.Fatal(err)
	}
	checkWhole(t, p)
	return p
}

func refusal(dir, settings string, opts plan.Options) string {
	_, err := plan.Parse(filepath.Join(dir, "p.yaml"), withKernels("k: {subscribes: in, publishes: out, "+settings+"}"), opts)
	return fmt.Sprint(err)
}

func TestAFileThatNeedsPythonGetsTheLineThatExportsIt(t *testing.T) {
	zip := "PK\x03\x04" + strings.Repeat("\x00", 26)
	for _, c := range []struct{ name, data, says string }{
		{"m.pkl", "anything", "skl2onnx.to_onnx("},
		{"m.JOBLIB", "", "skl2onnx.to_onnx("},
		{"m.onnx", "\x80\x04\x95", `save_model("model.json")`},
		{"m.json", "\x78\x5e\xed", "it is a pickle"},
		{"m.pt", "anything", "torch.onnx.export("},
		{"m.onnx", zip + "m/data.pkl", "torch.onnx.export("},
		{"m.pkl", "\x80\x02\x8a\x0a\x6c\xfc\x9c", "it is a PyTorch file"},
		{"m.keras", "anything", `format="onnx"`},
		{"m.onnx", zip + "metadata.json", `format="onnx"`},
		{"m.txt", "\x89HDF\r\n\x1a\n", `format="onnx"`},
		{"m.onnx", "\x50\x00\x00\x00\x00\x00\x00\x00{\"weight\":", "safetensors"},
		{"m.json", "binf\x00\x00\x00\x3f", "xgboost.Booster(model_file="},
		{"m.ubj", "\x00\x00\x00\x3f" + strings.Repeat("\x00", 150) + "\x06\x00\x00\x00\x00\x00\x00\x00gbtree", "old binary format"},
		{"m.model", `{"learner":`, "end its name in .json"},
		{"m.txt", `{"learner":`, "end its name in .json"},
		{"m.json", "tree\nversion=v4", "end its name in .txt"},
		{"m.bst", "{L\x00", "end its name in .ubj"},
		{"m.model", "tree\r\nversion=v4", "end its name in .txt"},
		{"m.onnx", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
		{"m.onnx", "", "the file is empty"},
		{"m.onnx/inner", "", "not a regular file"},
	} {
		files := fstest.MapFS{c.name: {Data: []byte(c.data)}}
		if got := refusal("", "use: ./"+strings.TrimSuffix(c.name, "/inner"), plan.Options{FS: files}); !strings.Contains(got, c.says) {
			t.Errorf("%s with %q gives %s, want %q", c.name, c.data, got, c.says)
		}
	}
}

func TestAnOversizedModelIsRefusedUnread(t *testing.T) {
	path := filepath.Join(t.TempDir(), "m.onnx")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(path, 2<<30+1); err != nil {
		t.Skip(err)
	}
	if got := refusal(filepath.Dir(path), "use: ./m.onnx", plan.Options{}); !strings.Contains(got, "at most 2 GiB") {
		t.Error(got)
	}
}

func TestExternalWeightsStayInTheModelsFolder(t *testing.T) {
	dir := modeltest.Folder(t)
	for _, got := range []string{
		refusal(dir, "use: ./doubled.onnx", plan.Options{}),
		refusal("", "use: "+filepath.Base(dir)+"/doubled.onnx", plan.Options{FS: os.DirFS(filepath.Dir(dir))}),
	} {
		if got != "<nil>" {
			t.Fatal(got)
		}
	}
	inside, outside := filepath.Join(dir, "doubled.weights"), filepath.Join(t.TempDir(), "doubled.weights")
	if err := os.Rename(inside, outside); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(outside, inside); err != nil {
		t.Skip(err)
	}
	if got := refusal(dir, "use: ./doubled.onnx", plan.Options{}); !strings.Contains(got, "doubled.weights") {
		t.Error(got)
	}
}

func TestEntriesOfOneModelShareItsWeights(t *testing.T) {
	kernels := inFolder(t, modeltest.Folder(t),
		"a: {use: sum.onnx, subscribes: in, publishes: out}",
		"b: {use: ./sum.onnx, subscribes: in, publishes: out, rename: {x: y}}",
		"c: {use: sum.onnx, subscribes: in, publishes: mid}",
		"d: {use: ewma, subscribes: mid, publishes: out}",
	).Stages[0].Graph.Kernels
	if a, b, c := kernels[0].Def, kernels[1].Def, kernels[2].Def; a.Program != b.Program || a.Outputs[0].Record.Field("value") != nil || c.Outputs[0].Record.Field("value") == nil {
		t.Errorf("the kernels are %+v, %+v and %+v", a, b, c)
	}
}

func TestWeightsCountInTheMemoryBudget(t *testing.T) {
	var rows []byte
	for i := range 1 << 20 {
		rows = fmt.Appendf(rows, "%d,%d\n", i%1021+1, i/1021)
	}
	files := fstest.MapFS{"small.csv": {Data: []byte("1,2\n")}, "large.csv": {Data: rows}}
	entry := "k: {use: search, subscribes: in, publishes: out, tables: {vectors: small.csv}}"
	p, err := plan.Parse("p.yaml", withKernels(entry), plan.Options{FS: files})
	if err != nil {
		t.Fatal(err)
	}
	need, _ := p.Stages[0].Graph.Footprint()
	if got := refusal("", "use: search, tables: {vectors: large.csv}", plan.Options{FS: files, MemoryBudget: int64(need.Total()) + 7<<20}); !strings.Contains(got, "but its budget is") {
		t.Error(got)
	}
}

func TestSearchBoundsItsTable(t *testing.T) {
	for table, says := range map[string]string{strings.Repeat("1 ", 4097): "at most 4096 values", "0,0\n0,0": "only rows of zeros"} {
		if got := refusal("", "use: search, tables: {vectors: t.csv}", plan.Options{FS: fstest.MapFS{"t.csv": {Data: []byte(table)}}}); !strings.Contains(got, says) {
			t.Errorf("got %s, want %q", got, says)
		}
	}
}

func TestWhatMakesAnotherVersionOfAModel(t *testing.T) {
	dir := modeltest.Folder(t)
	const base = "use: sum.onnx, carry: {h: hn}, inputs: {x: [a, b]}"
	with := func(settings string) *plan.Plan {
		return inFolder(t, dir, "k: {subscribes: in, publishes: out, "+settings+"}")
	}
	if err := os.Link(filepath.Join(dir, "sum.onnx"), filepath.Join(dir, "copy.onnx")); err != nil {
		t.Skip(err)
	}
	before := with(base)
	for _, c := range []struct{ old, new, parts string }{
		{"sum", "./copy", ""},
		{"sum", "doubled", "code"},
		{"a, b", "b, a", "fields"},
		{"carry: {h: hn}", "constants: {h: 0}", "code fields max_keys"},
	} {
		after := with(strings.Replace(base, c.old, c.new, 1))
		var parts []string
		for _, difference := range after.Version().Differences(before.Version()) {
			parts = append(parts, strings.Fields(difference)[2])
		}
		if got := strings.Join(parts, " "); got != c.parts || (after.Stages[0].Behaviour == before.Stages[0].Behaviour) != (got == "") {
			t.Errorf("%q changes %q, want %q", c.new, got, c.parts)
		}
	}
	retrained := with(strings.Replace(base, "sum", "doubled", 1))
	if diff := cmp.Diff(before.Models[0].State.Fields, retrained.Models[0].State.Fields); diff != "" {
		t.Errorf("new weights change the state:\n%s", diff)
	}
}

// Workers whose files differ only in their order exchange records, so what passes through must lie in the same places.
func TestFieldsPassInOneOrder(t *testing.T) {
	dir, entries := modeltest.Folder(t), []string{
		"model: {use: sum.onnx, subscribes: in, publishes: mid}",
		"a: {use: spectrum, stage: late, subscribes: mid, publishes: out}",
		"b: {use: ewma, stage: late, subscribes: mid, publishes: out}",
		"c: {use: risk.json, stage: late, subscribes: mid, publishes: out, rename: {amount: value}}",
	}
	forward := inFolder(t, dir, entries...)
	slices.Reverse(entries)
	backward := inFolder(t, dir, entries...)
	if forward.Stages[1].Wiring != backward.Stages[1].Wiring || forward.Version().Digest() != backward.Version().Digest() {
		t.Error(forward.Version().Differences(backward.Version()))
	}
	if diff := cmp.Diff([]string{"total", "hn", "age", "rate", "samples", "value", "value#2"}, forward.Links[0].Record.WireNames()); diff != "" {
		t.Error(diff)
	}
}

// The digests are those of the releases in which nearest was Go source.
func TestAStoredPipelineWithNearestIsRecognised(t *testing.T) {
	p, err := plan.Parse("p.yaml", withKernels(
		"match: {use: nearest, subscribes: in, publishes: mid, tables: {vectors: rows.csv}}",
		"mean:  {use: ewma, stage: late, subscribes: mid, publishes: out, rename: {value: score}}",
	), plan.Options{FS: fstest.MapFS{"rows.csv": {Data: []byte("1,2\n3,4\n")}}})
	if err != nil {
		t.Fatal(err)
	}
	first, second := p.Stages[0], p.Stages[1]
	got := []string{first.Earlier.Behaviour, first.Earlier.Change, second.Earlier.Behaviour, second.Earlier.Change, second.Earlier.Revision2, second.Wiring}
	want := []string{"05f7b8a5069f07d1", "kernel match now rounds the scores of nearest in another way", "50e5af05e9d22af6", "", "3e71b55ac8949b38", "573ba19d9720a380"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestRoundsAfterTheBestOneGetAWarning(t *testing.T) {
	stump := `{"left_children":[-1],"right_children":[-1],"split_indices":[0],"split_conditions":[1],"default_left":[0]}`
	const threeRounds = `{"learner":{"attributes":{"best_iteration":"%d"},"objective":{"name":"multi:softprob"},
		"learner_model_param":{"base_score":"0.5","num_class":"2","num_feature":"1"},"gradient_booster":{"name":"gbtree",
		"model":{"gbtree_model_param":{"num_parallel_tree":"2"},"tree_info":[0,0,1,1,0,0,1,1,0,0,1,1],"trees":[%s]}}}}`
	for best, says := range []string{"chose 1 of its 3 rounds", "save model.get_booster()[:2], or [:3]", "[]"} {
		files := fstest.MapFS{"m.json": {Data: fmt.Appendf(nil, threeRounds, best, stump+strings.Repeat(","+stump, 11))}}
		p, err := plan.Parse("p.yaml", withKernels("k: {use: m.json, subscribes: in, publishes: out}"), plan.Options{FS: files})
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(p.Warnings); !strings.Contains(got, says) {
			t.Errorf("the best round %d gives %s, want %q", best, got, says)
		}
	}
}
