package onnx

import (
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/testing/programtest"
)

// checkOutcome requires an error from a check that was meant for it, or a graph that links and runs.
func checkOutcome(t *testing.T, g *program.Graph, err error) {
	t.Helper()
	if err != nil {
		if strings.Contains(err.Error(), unchecked) {
			t.Error(err)
		}
		return
	}
	for _, p := range g.Outputs {
		if p.Tensor.Len() > 1<<20 {
			return
		}
	}
	runner, err := programtest.Link(g)
	if err != nil && !strings.Contains(err.Error(), "more than") {
		t.Error(err)
	}
	if err == nil && runner.Operations < 1<<22 && runner.ArenaBytes < 1<<22 && !slices.ContainsFunc(g.Inputs, func(p program.Port) bool { return p.Tensor.Len() > 1<<20 }) {
		in := map[string][]float64{}
		for _, p := range g.Inputs {
			in[p.Name] = slices.Repeat([]float64{1}, p.Tensor.Len())
		}
		if _, err := runner.Run(in); err != nil && !slices.Contains(runner.Reasons, err.Error()) {
			t.Error(err)
		}
	}
}

func seedModels(f *testing.F) [][]byte {
	paths, _ := filepath.Glob("testdata/networks/*.onnx")
	return convert(len(paths), func(i int) []byte { return readFile(f, paths[i]) })
}

func FuzzRead(f *testing.F) {
	for _, data := range seedModels(f) {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		g, err := Read(data, Options{Folder: os.DirFS("testdata/networks")})
		checkOutcome(t, g, err)
	})
}

// FuzzEdits changes decoded models, and so reaches the operators more often than changed bytes do.
func FuzzEdits(f *testing.F) {
	models := seedModels(f)
	if root := os.Getenv("RINGBUS_TEST_ONNX_CASES"); root != "" {
		paths, _ := filepath.Glob(filepath.Join(root, "*", "model.onnx"))
		for _, path := range paths {
			if !strings.Contains(path, "expanded") {
				models = append(models, readFile(f, path))
			}
		}
	}
	for seed := range uint64(20) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		r := rand.New(rand.NewPCG(seed, 0))
		for range 20 {
			m := decode(anyOf(r, models))
			for range 1 + r.IntN(3) {
				edit(r, m)
			}
			g, err := compile(m, Options{}, 0)
			checkOutcome(t, g, err)
		}
	})
}

func anyOf[T any](r *rand.Rand, list []T) T { return list[r.IntN(len(list))] }

// edited returns a list with one number changed, added or removed.
func edited(r *rand.Rand, list []int64) []int64 {
	number := anyOf(r, []int64{0, 0, 1, 1, 2, 3, 4, 7, -1, -1, -2, -5, 100, math.MaxInt32, math.MaxInt64, math.MinInt64})
	at := r.IntN(len(list) + 1)
	return slices.Replace(list, at, min(at+r.IntN(2), len(list)), slices.Repeat([]int64{number}, min(r.IntN(4), 1))...)
}

func edit(r *rand.Rand, m *model) {
	g := m.graph
	n := anyOf(r, g.nodes)
	switch kind := r.IntN(8); {
	case kind == 0:
		m.opsets[""] = 9 + r.IntN(19)
	case kind == 1 && len(n.inputs) > 0:
		n.inputs[r.IntN(len(n.inputs))] = anyOf(r, append([]string{""}, anyOf(r, g.nodes).inputs...))
	case kind == 2:
		n.inputs = n.inputs[:r.IntN(len(n.inputs)+1)]
	case kind == 3 && len(g.inputs) > 0:
		d := &g.inputs[r.IntN(len(g.inputs))]
		d.dims = edited(r, d.dims)
	case kind == 4 && len(g.inputs) > 0:
		g.inputs[r.IntN(len(g.inputs))].element = elementType(r.IntN(17))
	case kind == 5 && len(n.inputs) > 0:
		list := edited(r, edited(r, edited(r, nil)))
		n.inputs[r.IntN(len(n.inputs))] = "list"
		g.initializers = append(g.initializers, &storedTensor{name: "list", element: typeInt64, dims: []int64{int64(len(list))}, ints: list})
	default:
		name, _, _ := strings.Cut(anyOf(r, strings.Split(standardOperators[n.operator].settings, " ")), "=")
		a := (&call{node: n}).attribute(name)
		if a == nil {
			a = &attribute{name: name}
			n.attributes = append(n.attributes, a)
		}
		a.ints = edited(r, a.ints)
	}
}
