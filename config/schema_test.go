package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/google/go-cmp/cmp"
	"github.com/google/jsonschema-go/jsonschema"
)

func loadSchema(t *testing.T) *jsonschema.Resolved {
	t.Helper()
	var root jsonschema.Schema
	if err := json.Unmarshal([]byte(Schema()), &root); err != nil {
		t.Fatal(err)
	}
	resolved, err := root.Resolve(&jsonschema.ResolveOptions{ValidateDefaults: true})
	if err != nil {
		t.Fatal(err)
	}
	return resolved
}

func validate(t *testing.T, s *jsonschema.Resolved, src string) error {
	t.Helper()
	var lines []string
	for line := range strings.Lines(src) {
		lines = append(lines, mask(line)) // plain YAML allows no bare ${VAR} in braces
	}
	text, err := yaml.YAMLToJSON([]byte(strings.Join(lines, "")))
	var document map[string]any
	if err == nil {
		err = json.Unmarshal([]byte(unmask(string(text))), &document)
	}
	if err != nil {
		t.Fatalf("%v, in\n%s", err, src)
	}
	return s.Validate(document)
}

// sections gives the parser's keys for each sort of map, and a file with one such key and its value left open.
var sections = map[string]struct {
	keys []string
	file string
}{
	"":            {keysOf(pipelineSettings(&Pipeline{})), "<<: {name: p, topics: {t: {}}, kernels: {k: {use: u, subscribes: t}}}\n%s: %s"},
	"storage":     {keysOf(storageSettings(&Storage{})), "{name: p, topics: {t: {}}, kernels: {k: {use: u, subscribes: t}}, storage: {%s: %s}}"},
	"topic":       {keysOf(topicSettings(&Topic{})), "{name: p, topics: {t: {%s: %s}}, kernels: {k: {use: u, subscribes: t}}}"},
	"event_time":  {keysOf(eventTimeSettings(&EventTime{})), "{name: p, topics: {t: {event_time: {<<: {field: at, lateness: 1s}, %s: %s}}}, kernels: {k: {use: u, subscribes: t}}}"},
	"time_format": {keysOf(timeFormatSettings(&TimeFormat{})), "{name: p, topics: {t: {time_format: {%s: %s}}}, kernels: {k: {use: u, subscribes: t}}}"},
	"proto":       {keysOf(protoSettings(&Proto{})), "{name: p, topics: {t: {proto: {<<: {file: f, message: m}, %s: %s}}}, kernels: {k: {use: u, subscribes: t}}}"},
	"kernel":      {keysOf(kernelSettings(&Kernel{})), "{name: p, topics: {t: {}}, kernels: {k: {<<: {use: u, subscribes: t}, %s: %s}}}"},
	"lookup":      {keysOf(lookupSettings(&Lookup{})), "{name: p, topics: {t: {}}, kernels: {k: {use: u, subscribes: t, tables: {l: {%s: %s}}}}}"},
	"stage":       {keysOf(stageSettings(&Stage{})), "{name: p, topics: {t: {}}, kernels: {k: {use: u, subscribes: t}}, stages: {s: {%s: %s}}}"},
}

func TestSchemaAndManualHaveTheParsersKeys(t *testing.T) {
	root := loadSchema(t).Schema()
	manual, err := os.ReadFile("../docs/reference/pipeline.md")
	if err != nil {
		t.Fatal(err)
	}
	options, err := os.ReadFile("../docs/reference/kernel-options.md")
	if err != nil {
		t.Fatal(err)
	}
	manual = append(manual, options...)
	for name, section := range sections {
		properties := root.Properties
		if name != "" {
			properties = root.Definitions[name].Properties
		}
		if diff := cmp.Diff(slices.Sorted(slices.Values(section.keys)), slices.Sorted(maps.Keys(properties))); diff != "" {
			t.Errorf("keys of %q (-parser +schema):\n%s", name, diff)
		}
		for key, property := range properties {
			if property.Description == "" || !strings.Contains(string(manual), "\n| `"+key+"` |") {
				t.Errorf("%s lacks a description in the schema, or a row in the manual", key)
			}
		}
	}
}

// The schema also knows some of lint's bounds, so it may refuse what the parser takes, but never the reverse.
func TestSchemaRefusesTheFormsThatTheParserDoes(t *testing.T) {
	s := loadSchema(t)
	for _, section := range sections {
		for _, key := range append(section.keys, "colour") {
			accepted := false
			for _, value := range []string{"json", "go", "new", "event", "batch", "host", "actor", "sequential", "never", "handle", "{field: at, lateness: 0s}", "ms", "{unit: ms}", "{file: f, message: m}", "7d", "10GB", "false", "5", "1.5", "1m30s", "[a]", "[[a]]", "{a: b}", "{a: {}}", "{a: {use: u, subscribes: t}}", "null"} {
				src := fmt.Sprintf(section.file, key, value)
				if validate(t, s, src) != nil {
					continue
				}
				accepted = true
				if _, err := Parse("p.yaml", []byte(src), nil); err != nil {
					t.Errorf("the schema takes %s, but the parser says %v", src, err)
				}
			}
			if accepted != (key != "colour") {
				t.Errorf("that the schema takes some value for %s is %v", key, accepted)
			}
		}
	}
}

func TestSchemaTakesTheExamples(t *testing.T) {
	s := loadSchema(t)
	examples, _ := filepath.Glob("../examples/*/*.yaml")
	if len(examples) == 0 {
		t.Fatal("found no examples")
	}
	for _, path := range append(examples, "../docs/reference/pipeline.md", "../docs/reference/kernel-options.md") {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		files := []string{string(text)}
		if filepath.Ext(path) == ".md" {
			files = strings.Split(string(text), "```yaml")[1:]
		}
		for _, src := range files {
			src, _, _ = strings.Cut(src, "```")
			if err := validate(t, s, src); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}
