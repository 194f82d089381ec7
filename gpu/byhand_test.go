package gpu_test

import (
	_ "embed"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/ringbus/ringbus/gpu/testdata/byhand"
	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/devicert"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/lookup"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/table"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// This file has no cuda build tag, so that the GPU check can run it on a real GPU.

var (
	//go:embed testdata/byhand/energy.go
	energyGo []byte
	//go:embed testdata/byhand/energy.cu
	energyCUDA string
	//go:embed testdata/byhand/contract.go
	censusGo []byte
	//go:embed testdata/byhand/contract.cu
	censusCUDA string
)

// handWritten has the manual's example on ring 0, and on ring 2 Census three times: alone, with a part of a warp, and with two warps.
func handWritten(t *testing.T) *executor.Graph {
	t.Helper()
	g := &executor.Graph{}
	energy := must(must(lang.Load("energy.go", energyGo)).Bind("energy", lang.Stateful((*byhand.Energy).OnFrame)))
	k := conformance.AddWithSources(t, g, energy, conformance.Bytes(byhand.Energy{Above: 1e10}))
	k.MaxKeys, k.Options.CUDA, k.CUDASource = 10, "energy.cu", energyCUDA

	cells := []float32{1, 2, 3, 4, 5, 6, 7, 8}
	weights := &table.Table{Elem: schema.Float32, Rows: 4, Cols: 2, Cells: unsafe.Slice((*byte)(unsafe.Pointer(&cells[0])), 32), Norms: []float64{9, 8, 7, 6}}
	guests := &lookup.Rows{RowBytes: 8}
	copy(guests.Add([]byte("4")), conformance.Bytes(byhand.Guest{Seat: 44}))
	for _, threads := range []int{1, 8, 64} {
		file := must(lang.Load("contract.go", censusGo))
		census := must(file.Bind("census", lang.Stateful((*byhand.Census).OnVisit), lang.Tick((*byhand.Census).Tick)))
		if census.Threads = threads; threads == 1 {
			conformance.Source(g, withSignedRow(census.Inputs[0].Record))
		}
		k = conformance.Add(t, g, census, nil, conformance.Link{Port: "visit", Ring: 2})
		k.MaxKeys, k.Tick, k.Tables = 10, time.Second, []*table.Table{weights}
		k.Lookups = []executor.Lookup{{File: must(lookup.Build(guests))}}
		k.Options.CUDA, k.CUDASource = "contract.cu", censusCUDA
	}
	g.Code = must(cppgen.Graph(g))
	return g
}

// withSignedRow returns a visit whose row must be converted before a handler sees it.
func withSignedRow(visit *schema.Type) *schema.Type {
	signed := *visit
	signed.Fields = slices.Clone(visit.Fields)
	signed.Fields[slices.IndexFunc(signed.Fields, func(f schema.Field) bool { return f.GoName == "Row" })].Type = schema.Scalar(schema.Int8)
	return &signed
}

func checkHandWritten(t *testing.T) {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	var inputs []conformance.Input
	for i := range 60 {
		var frame byhand.Frame
		for j := range frame.Samples[:i%5*64] {
			frame.Samples[j] = int16(random.Uint32())
		}
		key, visit := strconv.Itoa(i%3), byhand.Visit{Name: ring.TextOf(strconv.Itoa(random.IntN(9))), Row: uint8(i % 4), Veto: i%7 == 0}
		if i%11 == 10 {
			key += strings.Repeat("k", ring.MaxText)
		}
		if i%19 == 18 {
			visit.Row = 0x80
		}
		inputs = append(inputs,
			conformance.Input{Key: key, Now: ring.Time(i) * 1e8, Record: conformance.Bytes(frame)},
			conformance.Input{Ring: 2, Key: key, Record: conformance.Bytes(visit)})
	}
	want := conformance.Run(t, goexec.Backend{}, handWritten(t), inputs)
	for i := range want {
		want[i].Fault, _, _ = strings.Cut(want[i].Fault, " at contract.go") // hand-written code has no line
		if want[i].Ring > 2 {
			want[i].Record[unsafe.Offsetof(byhand.Entry{}.Source)] = 1
		}
	}
	for _, fault := range []string{"silent", "itself", "census: it", "vetoed", "c.Key()", "does not fit in uint8"} {
		if !slices.ContainsFunc(want, func(o conformance.Output) bool { return strings.HasSuffix(o.Fault, fault) }) {
			t.Errorf("no input fails with %q", fault)
		}
	}
	if difference := conformance.Differ(want, conformance.Run(t, cuda.Backend{}, handWritten(t), inputs)); difference != "" {
		t.Error(difference)
	}
}

func needGPU(t *testing.T) {
	t.Helper()
	if !slices.Contains(conformance.Names(), "cuda") {
		t.Skip("cuda is not among the backends to test")
	}
}

func TestHandWrittenHandlersAgreeWithGoOnACard(t *testing.T) {
	needGPU(t)
	checkHandWritten(t)
}

func TestOnlyTheCUDABackendSeesHandWrittenCode(t *testing.T) {
	code := handWritten(t).Code
	if !strings.Contains(devicert.Program(code, "device.cu"), energyCUDA) || strings.Contains(devicert.Program(code, "native.cc"), "__shfl") {
		t.Error("the file must be in the device's program, and not in the native one")
	}
}
