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
// So a partition cannot see a transport's implementation, nor a transport the partition.
// Tests are exempt. A new package needs a row.
var mayImport = map[string]string{
	"hlc":    "",
	"topics": "",
	"bus":    "hlc",
	"config": "internal/text/suggest internal/text/quantity",

	"internal/text/suggest":  "",
	"internal/text/quantity": "",
	"internal/text/nocopy":   "",
	"ringkernel/ring":        "",
	"ringkernel/stock":       "ringkernel/ring",

	"internal/record/schema": "ringkernel/ring internal/text/quantity",
	"internal/record/codec":  "internal/record/schema internal/text/nocopy internal/text/suggest",
	"internal/record/table":  "internal/record/codec internal/record/textfile",

	"internal/record/textfile":  "",
	"internal/record/inputfile": "internal/record/codec internal/record/textfile",
	"internal/record/protofile": "internal/text/suggest",

	"internal/compiler/model/program": "internal/record/schema",

	"internal/compiler/model/trees": "internal/compiler/model/program",

	"internal/compiler/model/onnx": "internal/compiler/model/trees internal/text/suggest",

	"internal/compiler/model": "internal/compiler/model/onnx internal/compiler/lang internal/record/table",

	"internal/compiler/lang":    "internal/compiler/model/program internal/text/suggest internal/text/quantity",
	"internal/compiler/catalog": "internal/compiler/model ringkernel/stock",
	"internal/compiler/cppgen":  "internal/backend/executor",
	"ringkernel":                "internal/compiler/catalog",

	"internal/backend/shm":        "ringkernel/ring",
	"internal/backend/buildcache": "",
	"internal/backend/nvrtc":      "",
	"internal/backend/lookup":     "internal/backend/shm",
	"internal/backend/executor":   "internal/backend/lookup internal/compiler/lang internal/record/table",
	"internal/backend/goexec":     "internal/backend/executor",
	"internal/backend/child":      "internal/backend/executor",
	"internal/backend/devicert":   "internal/backend/buildcache internal/backend/executor",
	"internal/backend/native":     "internal/backend/child internal/backend/devicert",
	"internal/backend/cuda":       "internal/backend/child internal/backend/devicert",
	"internal/backend/accel":      "internal/backend/cuda internal/backend/native",
	"gpu":                         "internal/backend/accel",
	"internal/backend/cudadriver": "gpu internal/backend/nvrtc gorgonia.org/cu",
	"cmd/worker-cuda":             "internal/backend/cudadriver",

	"internal/natsx/names":        "",
	"internal/natsx/header":       "hlc",
	"internal/natsx/jsapi":        "bus",
	"internal/natsx/provision":    "internal/natsx/jsapi internal/natsx/names internal/text/quantity",
	"internal/natsx/streamreader": "internal/natsx/jsapi internal/worker/lifecycle",
	"internal/natsx/auth":         "bus internal/text/suggest",

	"internal/plan":             "config topics internal/backend/executor internal/compiler/catalog internal/natsx/names internal/record/codec internal/record/protofile",
	"internal/state/halt":       "",
	"internal/state/snapshot":   "internal/state/halt internal/backend/executor internal/natsx/provision",
	"internal/worker/lifecycle": "",

	"internal/transport/causal":   "hlc ringkernel/ring internal/worker/lifecycle",
	"internal/transport/stream":   "internal/state/halt internal/natsx/streamreader internal/plan",
	"internal/transport":          "internal/plan internal/state/snapshot internal/transport/causal",
	"internal/transport/announce": "internal/transport",
	"internal/state/reference":    "internal/plan internal/state/snapshot",
	"internal/state/held":         "internal/transport",
	"internal/state/saved":        "internal/state/held internal/state/reference internal/transport/stream",
	"internal/transport/core":     "internal/transport/announce internal/state/saved internal/transport internal/transport/stream internal/worker/lifecycle",
	"internal/transport/durable":  "internal/transport/announce internal/state/saved internal/transport internal/transport/stream internal/partition/unpack internal/worker/lifecycle",
	"internal/transport/file":     "internal/partition/deadletter internal/partition/eventtime internal/record/inputfile",
	"internal/state/admin":        "internal/transport/durable internal/worker/lease",

	"internal/partition/deadletter": "internal/natsx/header",
	"internal/partition/unpack":     "internal/partition/deadletter",
	"internal/partition/kernellog":  "internal/backend/executor",
	"internal/partition/stats":      "internal/backend/executor",
	"internal/partition/eventtime":  "internal/transport",
	"internal/partition/inflight":   "internal/partition/deadletter internal/transport",
	"internal/partition/ingress":    "internal/text/quantity internal/partition/unpack internal/partition/eventtime internal/partition/inflight internal/partition/stats internal/transport/stream internal/worker/lifecycle",
	"internal/partition/tap":        "internal/plan",
	"internal/partition/egress":     "internal/partition/tap internal/partition/kernellog internal/partition/inflight internal/partition/stats",
	"internal/partition":            "internal/partition/egress internal/partition/ingress",

	"internal/worker/lease":    "internal/natsx/provision internal/plan internal/worker/lifecycle",
	"internal/worker/conflict": "internal/worker/lease",
	"internal/worker/reload":   "internal/worker/lifecycle",
	"internal/worker/watch":    "",
	"internal/worker/control":  "bus internal/worker/reload internal/natsx/names internal/partition/stats",
	"internal/worker/status":   "internal/worker/control",
	"internal/worker":          "gpu internal/backend/goexec internal/compiler/cppgen internal/partition internal/transport/core internal/transport/durable internal/transport/file internal/worker/conflict internal/worker/control internal/worker/lease internal/worker/status",
	".":                        "internal/worker ringkernel",

	"internal/tools/bench":     "internal/worker examples/nexmark",
	"internal/tools/demo":      "internal/worker",
	"internal/tools/rig":       "internal/worker",
	"internal/tools/scaffold":  "config",
	"internal/tools/vibration": "",
	"ringbustest":              ". internal/tools/rig",
	"cmd/worker":               "internal/natsx/auth internal/worker/watch ringkernel internal/state/admin internal/tools/bench internal/tools/demo internal/tools/rig internal/tools/scaffold",

	"deploy/pipeline":            "ringkernel/ring",
	"deploy/publisher":           "internal/tools/vibration",
	"examples":                   "internal/tools/demo internal/tools/vibration examples/nexmark",
	"examples/fraud":             "ringkernel/ring",
	"examples/nexmark":           "examples/nexmark/generator ringkernel",
	"examples/nexmark/generator": "",
	"examples/orders":            "ringkernel/ring",
	"examples/plant":             "ringkernel/ring",

	"internal/testing/halttest":             "internal/state/halt",
	"internal/testing/eventually":           "",
	"internal/testing/logtest":              "internal/testing/eventually",
	"internal/testing/modeltest":            "",
	"internal/testing/mutation":             "",
	"internal/testing/programtest":          "internal/compiler/model/program",
	"internal/testing/conformance":          "internal/backend/cuda internal/backend/goexec internal/backend/native internal/backend/nvrtc internal/compiler/cppgen internal/testing/eventually",
	"internal/testing/conformance/flow":     "ringkernel/ring",
	"internal/testing/conformance/gpucheck": "internal/backend/buildcache",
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
