package plan_test

import (
	"encoding/json"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/plan"
)

var versioned = map[string]string{
	"p.yaml": `name: p
topics:
  in:  {subject: "in.{key}"}
  mid: {}
  out: {subject: "out.{key}"}
kernels:
  own:  {use: ./own.go:Own, subscribes: in, publishes: mid, params: {gain: 2, taps: [1, 2]}, tables: {rows: rows.csv}}
  mean: {use: ewma, stage: late, subscribes: mid, publishes: out}
stages:
  late: {partitions: 2}
`,
	"own.go": `package own

import "github.com/ringbus/ringbus/ringkernel/ring"

type Reading struct {
	Value float64 ` + "`json:\"value\"`" + `
}

//ring:kernel
type Own struct {
	Gain float64    ` + "`json:\"gain\"`" + `
	Taps [2]float64 ` + "`json:\"taps\"`" + `
	Rows ring.Table[float32]
	Out  ring.Out[Reading]
}

func (k *Own) OnValue(c *ring.Context, in *Reading) {
	k.Out.Emit(c, Reading{Value: in.Value * k.Gain})
}
`,
	"rows.csv": "1,2\n3,4\n",
}

// planWith returns the plan of the files above, with replacements in their names and text.
func planWith(t *testing.T, oldnew ...string) *plan.Plan {
	t.Helper()
	files, edit, edited := fstest.MapFS{}, strings.NewReplacer(oldnew...), len(oldnew) == 0
	for name, text := range versioned {
		edited = edited || edit.Replace(text) != text
		files["app/"+edit.Replace(name)] = &fstest.MapFile{Data: []byte(edit.Replace(text))}
	}
	p, err := plan.Load("app/p.yaml", plan.Options{FS: files})
	if err != nil || !edited {
		t.Fatalf("with %q, edited is %v and lint says %v", oldnew, edited, err)
	}
	return p
}

func versionWith(t *testing.T, oldnew ...string) plan.Version {
	t.Helper()
	var sent plan.Version
	if err := json.Unmarshal(must(json.Marshal(planWith(t, oldnew...).Version())), &sent); err != nil {
		t.Fatal(err)
	}
	return sent
}

func TestWhatLeavesTheVersionAlone(t *testing.T) {
	base := versionWith(t)
	for name, edit := range map[string][]string{
		"line endings": {"\n", "\r\n"},
		"file names":   {"own.go", "mine.go", "rows.csv", "other.csv", "package own", "package mine"},
		"comments":     {"topics:", "# a note\ntopics:", "func (k", "// OnValue scales.\nfunc (k", "k.Gain})", "k.Gain /* so */}) // and so", "	Out ", "	// results\n	Out "},
		"formatting":   {"{Value: in.Value * k.Gain})", "{\nValue: in.Value*k.Gain,\n},\n);", "struct {\n	Value", "struct { Value", "1,2\n", "1.0, 2.0\n"},
		"spelling":     {"gain: 2", "gain: 2.0", "subscribes: in", "subscribes: {value: [in]}"},
		"defaults":     {"name: p", "name: p\nlease: 5000ms", "late: {", "main: {partitions: 1}\n  late: {causal: true, ", `"out.{key}"`, `"out.{key}", codec: json, stamp: true`},
		"placement":    {"partitions: 2", "partitions: 2, backend: cuda, device: 3", "use: ewma", "use: ewma, max_batch: 9, mode: event, domain: actor"},
	} {
		if other := versionWith(t, edit...); other.Digest() != base.Digest() || base.Differences(other) != nil {
			t.Errorf("%s: %q", name, base.Differences(other))
		}
	}
}

func TestWhatChangesTheVersion(t *testing.T) {
	base := versionWith(t)
	for _, c := range []struct{ old, new, part string }{
		{"in.Value * k.Gain", "in.Value + k.Gain", "kernel own: code"},
		{"//ring:kernel", "//ring:kernel threads=2", "kernel own: code"},
		{`json:"value"`, `json:"value,omitempty"`, "kernel own: code"},
		{"[1, 2]", "[2, 1]", "kernel own: parameter taps"},
		{"3,4", "3,5", "kernel own: table rows"},
		{"1,2\n3,4", "1,2,3,4", "kernel own: table rows"},
		{"publishes: mid", "publishes: [mid, out]", "kernel own: publishes"},
		{"subscribes: in", "subscribes: in, rename: {value: v}", "kernel own: rename"},
		{"subscribes: in", "subscribes: in, stage: late", "kernel own: stage"},
		{"use: ewma", "use: ewma, max_keys: 5", "kernel mean: max_keys"},
		{"use: ewma", "use: ewma, ttl: 5s", "kernel mean: ttl"},
		{"in.{key}", "on.{key}", "topic in: subject"},
		{`"in.{key}"`, `"in.{key}", key: id`, "topic in: key"},
		{`"in.{key}"`, `"in.{key}", codec: msgpack`, "topic in: codec"},
		{`"in.{key}"`, `"in.{key}", fields: {value: a.b}`, "topic in: fields"},
		{`"out.{key}"`, `"out.{key}", keep: id`, "topic out: keep"},
		{`"out.{key}"`, `"out.{key}", batch: 2`, "topic out: batch"},
		{`"out.{key}"`, `"out.{key}", stamp: false`, "topic out: stamp"},
		{"mid: {}", "mid: {feedback: true}", "topic mid: feedback"},
		{"partitions: 2", "partitions: 2, causal: false", "stage late: causal"},
		{"partitions: 2", "partitions: 2, max_wait: 2s", "stage late: max_wait"},
		{`"in.{key}"`, `"in.{key}", stream: IN`, "topic in: start"},
		{"use: ewma", "use: ewma, max_output_bytes: 99", "kernel mean: max_output_bytes"},
		{"name: p", "name: p\ndurable: true", "durable"},
		{"name: p", "name: p\nlease: 2s", "lease"},
		{"name: p", "name: p\nmax_drift: 2s", "max_drift"},
	} {
		other := versionWith(t, c.old, c.new)
		if got := base.Differences(other); len(got) == 0 || !strings.HasPrefix(got[0], c.part+" is ") || other.Digest() == base.Digest() {
			t.Errorf("%s gives %q, want a change of %s", c.new, got, c.part)
		}
	}
}

func TestStorageAndStreamsInAVersion(t *testing.T) {
	here := versionWith(t, "name: p", "name: p\ndurable: true", `"in.{key}"`, `"in.{key}", stream: A`)
	there := versionWith(t, "name: p", "name: p\ndurable: true\nstorage: {replicas: 3, max_age: 36h, max_bytes: 10GB}", `"in.{key}"`, `"in.{key}", stream: B, start: new`)
	want := []string{
		"storage: max_age is 7d here, and 36h there",
		"storage: max_bytes is absent here, and 10GB there",
		"storage: replicas is 1 here, and 3 there",
		"topic in: start is all here, and new there",
		"topic in: stream is A here, and B there",
	}
	if diff := cmp.Diff(want, here.Differences(there)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestDifferencesInWords(t *testing.T) {
	here := versionWith(t, "use: ewma", "use: ewma, ttl: 1m")
	there := versionWith(t, "gain: 2", "gain: 2.5", "partitions: 2", "partitions: 4", `"in.{key}"`, `"in.{key}", key: id`)
	want := []string{
		"kernel mean: ttl is 1m0s here, and absent there",
		"kernel own: parameter gain is 2 here, and 2.5 there",
		"stage late: partitions is 2 here, and 4 there",
		"topic in: key is absent here, and id there",
	}
	if diff := cmp.Diff(want, here.Differences(there)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
