package ringbus_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

const module = "github.com/ringbus/ringbus/"

// mayImport gives each package those that it may import, along with all that those may, in turn.
// Tests are exempt. A new package needs a row.
var mayImport = map[string]string{
	"hlc":               "",
	"topics":            "",
	"bus":               "hlc",
	"internal/suggest":  "",
	"internal/quantity": "",
	"config":            "internal/suggest internal/quantity",

	"ringkernel/ring":  "",
	"ringkernel/stock": "ringkernel/ring",
	"internal/schema":  "ringkernel/ring",
	"internal/shm":     "ringkernel/ring",
	"internal/codec":   "internal/schema",
	"internal/table":   "internal/schema",
	"internal/kernel":  "internal/schema internal/suggest internal/quantity",
	"internal/catalog": "internal/kernel ringkernel/stock",
	"ringkernel":       "internal/catalog",

	"internal/executor":   "internal/kernel internal/shm internal/table",
	"internal/goexec":     "internal/executor",
	"internal/translate":  "internal/executor",
	"internal/buildcache": "",
	"internal/resident":   "internal/buildcache internal/executor",
	"internal/accel":      "internal/resident",
	"gpu":                 "internal/accel",
	"gpu/nvrtc":           "",
	"gpu/cuda":            "gpu gpu/nvrtc gorgonia.org/cu",
	"cmd/worker-cuda":     "gpu/cuda",

	"internal/channel": "hlc ringkernel/ring",

	"internal/login": "bus internal/suggest",
	"internal/plan":  "config topics internal/catalog internal/codec internal/executor",
	"internal/tail":  "bus",
	"internal/feed":  "internal/tail internal/plan",
	"internal/stage": "internal/channel internal/feed",
	"internal/lease": "bus internal/plan",

	"internal/snapshot": "internal/executor internal/tail",
	"internal/durable":  "internal/snapshot internal/stage",
	"internal/admin":    "internal/durable",

	"internal/control":    "bus internal/suggest",
	"internal/statuspage": "",
	"internal/node":       "gpu internal/control internal/durable internal/goexec internal/lease internal/statuspage internal/translate",
	"internal/demo":       "internal/node",
	".":                   "internal/node ringkernel",

	"internal/rig":      "internal/node",
	"internal/scaffold": "config",
	"ringbustest":       ". internal/rig",
	"cmd/worker":        "internal/admin internal/bench internal/login internal/demo internal/rig internal/scaffold ringkernel",

	"internal/vibration": "",
	"deploy/pipeline":    "ringkernel/ring",
	"deploy/publisher":   "internal/vibration",

	"examples":                      "internal/demo internal/vibration",
	"examples/orders":               "ringkernel/ring",
	"examples/plant":                "ringkernel/ring",
	"internal/bench":                "internal/node",
	"internal/conformance":          "gpu/nvrtc internal/goexec internal/resident internal/translate",
	"internal/conformance/flow":     "ringkernel/ring",
	"internal/conformance/gpucheck": "internal/buildcache",
}

// needsDriver is the one outside package that is held to the table: a program that imports it cannot start without a GPU.
const needsDriver = "gorgonia.org/cu"

func TestPackagesImportOnlyWhatTheyMay(t *testing.T) {
	for _, fault := range faults(t, os.DirFS("."), mayImport) {
		t.Error(fault)
	}
}

func TestTheImportRuleFindsEachKindOfFault(t *testing.T) {
	file := func(imported string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte("//go:build cuda\n\npackage p\nimport " + strconv.Quote(imported))}
	}
	got := faults(t, fstest.MapFS{
		"top/a.go": file(module + "low"), "top/b.go": file(needsDriver + "/nvrtc"), "middle/a.go": file(module + "top"),
		"low/a.go": file("fmt"), "low/a_test.go": file(module + "top"), "low/testdata/a.go": file(module + "top"), "new/a.go": file("fmt"),
	}, map[string]string{"top": "middle", "middle": "low", "low": "", "gone": ""})
	want := []string{
		"middle/a.go may not import top",
		"package new has no row",
		"top/b.go may not import " + needsDriver,
		"the row for gone has no package",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// faults reads every file whatever its build tags, so the rule holds for every system and for cuda.
func faults(t *testing.T, tree fs.FS, rows map[string]string) (found []string) {
	t.Helper()
	unused := maps.Clone(rows)
	for _, file := range sourceFiles(t, tree) {
		from := path.Dir(file)
		delete(unused, from)
		if _, listed := rows[from]; !listed {
			found = append(found, "package "+from+" has no row")
			continue
		}
		for _, imported := range governedImports(t, tree, file) {
			if !reaches(rows, from, imported) {
				found = append(found, file+" may not import "+imported)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(unused)) {
		found = append(found, "the row for "+name+" has no package")
	}
	return slices.Compact(found)
}

func reaches(rows map[string]string, from, to string) bool {
	return slices.ContainsFunc(strings.Fields(rows[from]), func(next string) bool { return next == to || reaches(rows, next, to) })
}

func sourceFiles(t *testing.T, tree fs.FS) (files []string) {
	t.Helper()
	if err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch base := path.Base(name); {
		case err == nil && entry.IsDir() && name != "." && (base == "testdata" || base[0] == '.' || base[0] == '_'):
			return fs.SkipDir
		case strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go"):
			files = append(files, name)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return files
}

func governedImports(t *testing.T, tree fs.FS, name string) (imports []string) {
	t.Helper()
	source, err := fs.ReadFile(tree, name)
	if err != nil {
		t.Fatal(err)
	}
	file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
	if err != nil {
		t.Fatal(err)
	}
	for _, spec := range file.Imports {
		imported := strings.Trim(spec.Path.Value, "\"`") + "/"
		if inside, ok := strings.CutPrefix(imported, module); ok {
			imports = append(imports, path.Clean(inside))
		} else if strings.HasPrefix(imported, needsDriver+"/") {
			imports = append(imports, needsDriver)
		}
	}
	return imports
}
