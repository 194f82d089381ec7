package plan_test

import (
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"

	"github.com/ringbus/ringbus/internal/plan"
)

var protoFiles = map[string]string{
	"p.yaml": `name: p
durable: true
topics:
  in:  {subject: "in.{key}", codec: protobuf, proto: {file: protos/acme/r.proto, message: acme.Reading}, fields: {value: sample.value}}
  out: {subject: "out.{key}"}
kernels:
  mean: {use: ewma, subscribes: in, publishes: out}
`,
	"protos/acme/r.proto":      "syntax = \"proto3\";\npackage acme;\nimport \"acme/sample.proto\";\n// A reading.\nmessage Reading {\n  Sample sample = 1;\n}\n",
	"protos/acme/sample.proto": "syntax = \"proto3\";\npackage acme;\nmessage Sample {\n  double value = 1;\n}\nmessage Unused {}\n",
}

// loadProtos plans the files above, with each .proto file saved by edit. It also returns the paths that were asked for.
func loadProtos(edit func(string) string) (_ *plan.Plan, opened []string, _ error) {
	files := fstest.MapFS{}
	for name, text := range protoFiles {
		if strings.HasSuffix(name, ".proto") {
			text = edit(text)
		}
		files["app/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
	p, err := plan.Load("app/p.yaml", plan.Options{FS: files, BeforeOpen: func(path string) { opened = append(opened, path) }})
	return p, opened, err
}

func TestOnlyAMessagesMeaningChangesTheVersion(t *testing.T) {
	base, opened, err := loadProtos(strings.Clone)
	if err != nil || !slices.Contains(opened, "app/protos/acme/sample.proto") {
		t.Fatalf("got %v after opening %q", err, opened)
	}
	utf16 := func(text string) string {
		text, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		return text
	}
	const annotations = `package acme; import "google/api/annotations.proto"; import "validate/validate.proto";
		option go_package = "acme/v1"; option (gogoproto.sizer_all) = true;`
	for name, c := range map[string]struct {
		edit func(string) string
		want plan.Extent
	}{
		"a mark and CRLF": {func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }, plan.Unchanged},
		"UTF-16":          {utf16, plan.Unchanged},
		"a comment":       {strings.NewReplacer("A reading", "One of them").Replace, plan.Unchanged},
		"another message": {strings.NewReplacer("Unused", "Other").Replace, plan.Unchanged},
		"absent imports for options": {strings.NewReplacer("package acme;", annotations, "value = 1", "value = 1 [(validate.rules).double = {gte: 0}, deprecated = true]",
			"message Unused {}", "service S { rpc Get(Sample) returns (google.longrunning.Operation) { option (google.api.http) = {get: \"/v1\"}; } }").Replace, plan.Unchanged},
		"a name in JSON": {strings.NewReplacer("value = 1", `value = 1 [(nanopb).max_size = 8, json_name = "v"]`).Replace, plan.NewCode},
		"a number":       {strings.NewReplacer("value = 1", "value = 2").Replace, plan.NewCode},
		"a type":         {strings.NewReplacer("double", "float").Replace, plan.NewCode},
		"presence":       {strings.NewReplacer("double", "optional double").Replace, plan.NewCode},
	} {
		next, _, err := loadProtos(c.edit)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		extents, err := base.Reload(next)
		same := c.want == plan.Unchanged
		if err != nil || extents[0] != c.want || (next.Version().Digest() == base.Version().Digest()) != same || (next.Stages[0].Behaviour == base.Stages[0].Behaviour) != same {
			t.Errorf("%s: a reload gives %v, %v, and the version differs in %q", name, extents, err, base.Version().Differences(next.Version()))
		}
	}
}

func TestABrokenProtoFileIsReportedAtItsLine(t *testing.T) {
	for want, edit := range map[string]*strings.Replacer{
		"app/protos/acme/sample.proto:4:16: syntax error":                 strings.NewReplacer("value =", "value :"),
		"app/protos/acme/r.proto:6:3: field acme.Reading.sample: unknown": strings.NewReplacer("Sample sample", "Sampel sample"),
		"app/protos/acme/r.proto:6:3: field acme.Reading.sample: unknown type Sample; the folder app/protos/acme, app/protos or app has no acme/gone.proto": strings.NewReplacer("sample.proto", "gone.proto"),
	} {
		if _, _, err := loadProtos(edit.Replace); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
