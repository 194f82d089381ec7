package conformance

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/table"
	"github.com/ringbus/ringbus/internal/testing/conformance/testdata/scaled"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/modeltest"
)

//go:embed testdata/scaled/scaled.go
var scaledSource []byte

// retrained describes one version of a stage that has a model with state, and a kernel with a parameter and a table.
type retrained struct{ seed, forests, hidden, rows int }

func (v retrained) graph(t *testing.T) *executor.Graph {
	t.Helper()
	r := rand.New(rand.NewPCG(uint64(v.seed), 9))
	g := tileGraph(t, func(b *program.Builder, in, state program.Tensor) (program.Tensor, []program.Tensor) {
		layer := func(x program.Tensor, outputs int) program.Tensor {
			weights := program.Generate(b, []int{x.Len(), outputs}, func(int) float32 { return float32(r.NormFloat64()) })
			return b.Map(program.OpTanh, b.MatMul(x.Reshape(1, x.Len()), weights, program.Tensor{}))
		}
		var trees []program.Tree
		for range v.forests {
			trees = append(trees, randomForest(r)...)
		}
		next := layer(layer(b.Map(program.OpAdd, b.Cast(in, program.Float32), state), v.hidden), tileInputs)
		return next, []program.Tensor{next, b.SumTrees(in, trees, b.Identity(program.OpAdd, in.Type, 2))}
	})
	g.Kernels[0].Def.Name, g.Kernels[0].Def.File.Path, g.Kernels[0].MaxKeys = fmt.Sprint(v), fmt.Sprint(v, ".onnx"), 100
	k := AddWithSources(t, g, compileIn(t, "scaled.go", scaledSource, lang.Stateful((*scaled.Scale).OnRow)), Bytes(r.NormFloat64()))
	k.MaxKeys, k.Tables = 100, []*table.Table{someTable(schema.Float64, v.rows, 1, r.NormFloat64)}
	k.Options = eventful
	var err error
	if g.Code, err = cppgen.Graph(g); err != nil {
		t.Fatal(err)
	}
	return g
}

// bothKernels returns inputs for each kernel of a [retrained] graph.
func bothKernels(g *executor.Graph, n int) []Input {
	inputs := tileRecords(n, 60, (*rand.Rand).NormFloat64)
	for i := range inputs {
		inputs[i].Ring = g.Kernels[i%2].Inputs[0].Ring
	}
	return inputs
}

// exchange pushes inputs that fit in the window, and returns their results. It leaves nothing in flight and the inlet open.
func exchange(tb testing.TB, p *executor.Instance, inputs []Input) (outputs []Output) {
	tb.Helper()
	defer time.AfterFunc(eventually.Timeout, p.Stop).Stop()
	for _, in := range inputs {
		copy(p.Inlet.Record(in.Ring), in.Record)
		p.Inlet.Push([]byte(in.Key), 1, 1, in.Ring)
	}
	p.Inlet.Flush()
	for ; p.Inlet.Ready() < p.Inlet.Window(); p.Outlet.Release() {
		from, to, err := p.Outlet.Take()
		succeed(tb, err)
		for origin := from; origin != to; origin++ {
			for r := p.Outlet.Next(origin); r != nil; r = p.Outlet.Next(origin) {
				outputs = append(outputs, Output{Ring: r.Ring, Key: string(r.Key), Stamp: r.Stamp, Record: slices.Clone(r.Record)})
			}
		}
	}
	return outputs
}

type opener interface {
	Open(context.Context, []executor.Stage) (executor.Session, error)
}

// eachSession runs a test on a session of each backend for a graph. A backend that only compiles has none, and just runs the graph.
func eachSession(t *testing.T, backends []executor.Backend, graph func(*testing.T) *executor.Graph, test func(*testing.T, executor.Session, *executor.Graph)) {
	for _, backend := range backends {
		t.Run(fmt.Sprintf("%s%v", backend.Name(), backend), func(t *testing.T) {
			g := graph(t)
			sharer, opens := backend.(opener)
			if !opens {
				Run(t, backend, g, nil)
				return
			}
			session, err := sharer.Open(t.Context(), []executor.Stage{{Graph: g, MaxInstances: 2}})
			succeed(t, err)
			t.Cleanup(func() { succeed(t, session.Close()) })
			test(t, session, g)
		})
	}
}

func succeed(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func swapTo(t *testing.T, p *executor.Instance, next *executor.Graph) {
	t.Helper()
	swap, err := p.PrepareSwap(t.Context(), next)
	succeed(t, err)
	defer swap.Close()
	succeed(t, swap.Commit(t.Context()))
}

// restarted is the reference for a swap: it saves its state, starts the go backend anew and loads the state for each step.
type restarted struct{ states []executor.KernelState }

func (r *restarted) expect(t *testing.T, p *executor.Instance, g *executor.Graph, inputs []Input) {
	t.Helper()
	reference, stop := Start(t, goexec.Backend{}, g)
	defer stop()
	if r.states != nil {
		succeed(t, reference.Restore(t.Context(), r.states))
	}
	got := exchange(t, p, inputs)
	if difference := Differ(exchange(t, reference, inputs), got); difference != "" || len(got) != len(inputs) {
		t.Fatalf("%d results with %s: %s", len(got), g.Kernels[0].Def.Name, difference)
	}
	var err error
	r.states, err = reference.Save(t.Context())
	succeed(t, err)
}

var firstVersion = retrained{seed: 1, forests: 1, hidden: 8, rows: 24}

func TestASwapGivesTheResultsOfARestartWithTheSameState(t *testing.T) {
	// The last is larger than one upload to a GPU, and those before it reuse each other's memory there.
	versions := []retrained{{2, 1, 8, 24}, {3, 50, 8, 5000}, {4, 2, 400, 30}, {5, 2, 400, 30}, {6, 1, 3, 300_000}}
	backends := append([]executor.Backend{goexec.Backend{}}, comparedBackends(t)...)
	eachSession(t, backends, firstVersion.graph, func(t *testing.T, session executor.Session, g *executor.Graph) {
		var first, second restarted
		p, _ := Start(t, session, g)
		for i, v := range versions {
			next, inputs := v.graph(t), bothKernels(g, 80+i)
			succeed(t, session.Revise(t.Context(), []executor.Revision{{From: g, To: next}}))
			abandoned, err := p.PrepareSwap(t.Context(), next)
			succeed(t, err)
			abandoned.Close()

			swap, err := p.PrepareSwap(t.Context(), next)
			succeed(t, err)
			session.Retire(g)
			first.expect(t, p, g, inputs) // neither preparing nor retiring changes what runs
			succeed(t, swap.Commit(t.Context()))
			swap.Close()
			g = next
			first.expect(t, p, g, inputs)
			first.expect(t, p, g, inputs[:2]) // a lone record takes another path
		}
		late, _ := Start(t, session, g)
		second.expect(t, late, g, bothKernels(g, 40))
		states, err := p.Save(t.Context())
		if difference := cmp.Diff(first.states, states, cmpopts.EquateEmpty()); err != nil || difference != "" {
			t.Errorf("saving gave %v, and state that differs: %s", err, difference)
		}
	})
}

func TestASwapWaitsForNoOriginAndEndsWithItsExecutor(t *testing.T) {
	eachSession(t, Backends(t), firstVersion.graph, func(t *testing.T, session executor.Session, g *executor.Graph) {
		next := retrained{2, 1, 8, 24}.graph(t)
		succeed(t, session.Revise(t.Context(), []executor.Revision{{From: g, To: next}}))
		p, stop := Start(t, session, g)
		swap, err := p.PrepareSwap(t.Context(), next)
		succeed(t, err)
		defer swap.Close()
		p.Inlet.Push(nil, 1, 1)
		if err := swap.Commit(t.Context()); err == nil || !strings.Contains(err.Error(), "1 inputs are in flight") {
			t.Errorf("a commit with an origin in flight gave %v", err)
		}
		exchange(t, p, nil)
		stop()
		if err := swap.Commit(t.Context()); !errors.Is(err, executor.ErrStopped) {
			t.Errorf("a commit after the end gave %v", err)
		}
	})
}

func TestASwappedOutVersionIsGarbage(t *testing.T) {
	eachSession(t, Backends(t), firstVersion.graph, func(t *testing.T, session executor.Session, g *executor.Graph) {
		p, _ := Start(t, session, g)
		next := retrained{2, 1, 8, 24}.graph(t)
		weights, cells := weak.Make(&g.Kernels[0].Def.Program.Data[0]), weak.Make(&g.Kernels[1].Tables[0].Cells[0])
		succeed(t, session.Revise(t.Context(), []executor.Revision{{From: g, To: next}}))
		swapTo(t, p, next)
		session.Retire(g)
		if runtime.GC(); weights.Value() != nil || cells.Value() != nil {
			t.Errorf("the old weights are at %p, and the old table at %p", weights.Value(), cells.Value())
		}
	})
}

func TestOnlyDataCanBeSwapped(t *testing.T) {
	g := firstVersion.graph(t)
	for want, change := range map[string]func(*executor.Graph){
		"other kernels":             func(g *executor.Graph) { g.Kernels = g.Kernels[:1] },
		"tiled has other code":      func(g *executor.Graph) { g.Kernels[0].Def.State = nil },
		"scaled has other code":     func(g *executor.Graph) { g.Kernels[1].Def.Threads = 2 },
		"scaled has other inputs,":  func(g *executor.Graph) { g.Kernels[1].TTL = time.Hour },
		"other rings":               func(g *executor.Graph) { g.Rings[0].Capacity = 64 },
		"compile to other code":     func(g *executor.Graph) { g.Code.Source += "\n" },
		"tiled has other inputs, o": func(g *executor.Graph) { g.Kernels[0].MaxKeys++ },
	} {
		next := firstVersion.graph(t)
		change(next)
		if err := g.CheckSwap(next); !errors.Is(err, executor.ErrNoSwap) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAModelFileWithMoreTreesAndAnotherNameCanBeSwappedIn(t *testing.T) {
	dir := modeltest.Folder(t)
	text, err := os.ReadFile(filepath.Join(dir, "risk.json"))
	succeed(t, err)
	var file map[string]any
	succeed(t, json.Unmarshal(text, &file))
	forest := file["learner"].(map[string]any)["gradient_booster"].(map[string]any)["model"].(map[string]any)
	forest["trees"], forest["tree_info"] = slices.Repeat(forest["trees"].([]any), 700), make([]int, 700)
	forest["gbtree_model_param"].(map[string]any)["num_trees"] = "700"
	text, err = json.Marshal(file)
	succeed(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "retrained.json"), text, 0o600)))

	graphOf := func(name string) *executor.Graph {
		g := stageOf(t, []answers{{model: filepath.Join(dir, name)}}).Graph
		g.Code, err = cppgen.Graph(g)
		succeed(t, err)
		return g
	}
	g, next := graphOf("risk.json"), graphOf("retrained.json")
	succeed(t, g.CheckSwap(next))
	if next.Code = g.Code; next.DeviceTile(0) == 0 {
		t.Error("its arena does not fit in the scratch that the first has on a GPU")
	}
}
