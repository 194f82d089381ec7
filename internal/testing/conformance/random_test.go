package conformance

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"flag"
	"fmt"
	"go/format"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/template"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/table"
	"github.com/ringbus/ringbus/internal/testing/conformance/testdata/random"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Go itself must compile the random kernels, so some are checked in for machines that have no Go.
const (
	randomPath    = "testdata/random/random.go"
	checkedSeeds  = 6
	seedsPerBuild = 45
)

var (
	update     = flag.Bool("update", false, "rewrite "+randomPath)
	freshSeeds = flag.String("seeds", "", "also test the random kernels of the seeds FIRST:END, which takes a Go toolchain")

	//go:embed testdata/random/random.go
	randomSource []byte
	//go:embed testdata/random.tmpl
	randomTemplate string
)

func generate(t *testing.T, first, end uint64) []byte {
	t.Helper()
	type randomKernel struct {
		Name, Cases string
		Threads     int
		Seeds       []uint64
	}
	kernels := []randomKernel{{Name: "Alone", Threads: 1}, {Name: "Tile", Threads: 4}, {Name: "Block", Threads: 64}}
	for seed := first; seed < end; seed++ {
		k := &kernels[seed%3]
		var code strings.Builder
		writeCase(&code, k.Name, seed)
		k.Seeds, k.Cases = append(k.Seeds, seed), k.Cases+code.String()
	}
	functions := template.FuncMap{"float": func(typ string) bool { return slices.Contains(floatTypes, typ) }}
	var source bytes.Buffer
	err := template.Must(template.New("").Funcs(functions).Parse(randomTemplate)).Execute(&source, struct {
		First, End        uint64
		Numbers, Integers []string
		Kernels           []randomKernel
	}{first, end, numberTypes, integerTypes, kernels})
	if err != nil {
		t.Fatal(err)
	}
	formatted, err := format.Source(source.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	return formatted
}

func TestTheRandomKernelsAreCurrent(t *testing.T) {
	source := generate(t, 0, checkedSeeds)
	if *update {
		if err := os.WriteFile(randomPath, source, 0o600); err != nil {
			t.Fatal(err)
		}
	} else if !bytes.Equal(source, randomSource) {
		t.Errorf("%s is not what the generator writes; run this test with -update", randomPath)
	}
}

func seedRange(t *testing.T) (first, end uint64) {
	t.Helper()
	if _, err := fmt.Sscanf(*freshSeeds, "%d:%d", &first, &end); err != nil {
		t.Fatalf("-seeds takes FIRST:END: %v", err)
	}
	return first, end
}

// TestFreshSeeds runs TestRandomKernelsAgreeWithGo in builds of this package that have other random kernels.
func TestFreshSeeds(t *testing.T) {
	if *freshSeeds == "" {
		t.Skip("give -seeds FIRST:END")
	}
	for first, end := seedRange(t); first < end; first += seedsPerBuild {
		last, dir := min(first+seedsPerBuild, end), t.TempDir()
		source, overlay := filepath.Join(dir, "random.go"), filepath.Join(dir, "overlay.json")
		replacement, err := json.Marshal(map[string]map[string]string{"Replace": {randomPath: source}})
		if err != nil {
			t.Fatal(err)
		}
		for path, content := range map[string][]byte{source: generate(t, first, last), overlay: replacement} {
			if err := os.WriteFile(path, content, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		out, err := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-run", "^TestRandomKernelsAgreeWithGo$", ".").CombinedOutput()
		if err != nil {
			t.Errorf("seeds %d:%d: %v\n%s", first, last, err, out)
		}
	}
}

var (
	edgeIntegers = []uint64{
		0, 1, 2, 7, 8, 15, 16, 31, 32, 33, 63, 64, 65, 127, 128, 255, 256, 1<<15 - 1, 1 << 15, 1<<16 - 1, 1<<24 + 1,
		1<<31 - 1, 1 << 31, 1<<32 - 1, 1 << 32, 1<<53 + 1, 1<<63 - 1, 1 << 63, 1<<63 + 1<<39 + 1, 1<<63 + 1025,
		math.MaxUint64 - 6, math.MaxUint64,
	}
	edgeFloats = []float64{
		0, math.Copysign(0, -1), 0.1, -0.9, 1, -1, 2.5, -128.5, 129, 255.5, -32769, 65536, 1 << 24, 1<<31 - 0.5, 1 << 31, -1 << 31,
		-1<<31 - 0.5, -1<<31 - 1, 1<<32 + 300, 1<<63 - 1024, 1 << 63, -1 << 63, -1e19, 1<<64 - 2048, 1 << 64, 3.5e38, 1e-40,
		math.MaxFloat64, math.SmallestNonzeroFloat64, math.Inf(1), math.Inf(-1), math.NaN(),
	}
)

func someInteger(r *rand.Rand) uint64 {
	return [...]uint64{edgeIntegers[r.IntN(len(edgeIntegers))], r.Uint64(), r.Uint64N(100), -r.Uint64N(20)}[r.IntN(4)]
}

func someFloat(r *rand.Rand) float64 {
	if r.IntN(200) == 0 {
		return edgeFloats[r.IntN(len(edgeFloats))]
	}
	return r.NormFloat64() * [...]float64{1, 1000, 1e9}[r.IntN(3)]
}

func someLarge(r *rand.Rand, seed uint64) random.Large {
	l := random.Large{
		Seed: seed, U8: uint8(someInteger(r)), I64: int64(someInteger(r)), F32: float32(someFloat(r)), I16: int16(someInteger(r)),
		U32: uint32(someInteger(r)), U64: someInteger(r), U: uint(someInteger(r)),
	}
	for i := range l.Cells {
		l.Cells[i], l.Codes[i], l.Row[i%len(l.Row)] = someFloat(r), int32(someInteger(r)), int(someInteger(r))
	}
	for i := range l.Pair {
		l.Pair[i] = random.Small{B: int8(someInteger(r)), F: edgeFloats[r.IntN(len(edgeFloats))], U: uint16(someInteger(r)), T: r.IntN(2) == 0}
	}
	return l
}

// someTable makes a table of cells that each call of cell gives.
func someTable[T ring.Number](elem schema.Kind, rows, cols int, cell func() T) *table.Table {
	t := &table.Table{Elem: elem, Rows: rows, Cols: cols, Norms: make([]float64, rows)}
	for row := range rows {
		for range cols {
			v := cell()
			t.Cells, t.Norms[row] = append(t.Cells, Bytes(v)...), math.Hypot(t.Norms[row], float64(v))
		}
	}
	return t
}

func TestRandomKernelsAgreeWithGo(t *testing.T) {
	SkipIfShort(t)
	r, g := rand.New(rand.NewPCG(random.FirstSeed, 1)), &executor.Graph{}
	cells := someTable(schema.Float64, 8, 21, func() float64 { return r.NormFloat64() })
	for _, methods := range [][]lang.Method{
		{lang.Stateful((*random.Alone).OnLarge), lang.Tick((*random.Alone).Tick)},
		{lang.Stateful((*random.Tile).OnLarge), lang.Tick((*random.Tile).Tick)},
		{lang.Stateful((*random.Block).OnLarge), lang.Tick((*random.Block).Tick)},
	} {
		k := AddWithSources(t, g, compileIn(t, "random.go", randomSource, methods...), nil)
		k.Tables, k.Tick, k.MaxKeys = []*table.Table{cells}, time.Second, 256
	}
	var inputs []Input
	const rounds = 40
	for round := range rounds {
		for n := range uint64(random.EndSeed - random.FirstSeed) {
			seed := random.FirstSeed + n
			inputs = append(inputs, Input{
				Ring: g.Kernels[seed%3].Inputs[0].Ring, Key: "seed " + strconv.FormatUint(seed, 10),
				Now: ring.Time(round) * 0.2e9, Record: Bytes(someLarge(r, seed)),
			})
		}
	}
	outputs := agreeWithGo(t, g, inputs)
	expectUndone(t, g, inputs, outputs)
	faults := len(slices.DeleteFunc(outputs, func(o Output) bool { return o.Fault == "" }))
	if faults == 0 || faults > len(inputs)*3/4 {
		t.Errorf("%d of %d inputs faulted, which tests too little of one side", faults, len(inputs))
	}
}
