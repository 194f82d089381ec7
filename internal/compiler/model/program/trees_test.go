package program_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/testing/programtest"
)

// splitValues are few, so that features often lie on a bound. Each is a float32.
var splitValues = []float64{math.Inf(-1), -2, -0.5, 0, 0.5, 1, 3, math.Inf(1), math.NaN()}

func randomTree(r *rand.Rand, features, outputs int) program.Tree {
	tree := program.Tree{FirstOutput: r.IntN(outputs)}
	width := 1 + r.IntN(outputs-tree.FirstOutput)*r.IntN(2)
	var add func(depth int) int
	add = func(depth int) int {
		at, n := len(tree.Nodes), program.Node{Feature: r.IntN(features), Low: splitValues[r.IntN(4)], High: splitValues[3+r.IntN(6)]}
		tree.Nodes = append(tree.Nodes, n)
		if depth == 0 || r.IntN(5) == 0 {
			for range width {
				tree.Nodes[at].Leaf = append(tree.Nodes[at].Leaf, float64(r.Float32()))
			}
			return at
		}
		if r.IntN(4) == 0 {
			n.Set = slices.DeleteFunc(slices.Clone(splitValues[:8]), func(float64) bool { return r.IntN(4) > 0 })
		}
		n.In, n.Out = add(depth-1), add(depth-1)
		tree.Nodes[at] = n
		return at
	}
	add(r.IntN(9))
	return tree
}

func leafOf(tree program.Tree, x []float64) []float64 {
	n := tree.Nodes[0]
	for n.Leaf == nil {
		if v := x[n.Feature]; n.Low <= v && v <= n.High && (n.Set == nil || slices.Contains(n.Set, v)) {
			n = tree.Nodes[n.In]
		} else {
			n = tree.Nodes[n.Out]
		}
	}
	return n.Leaf
}

func TestSumTreesAddsLeavesInOrder(t *testing.T) {
	types := []program.Type{program.Float32, program.Float64}
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 0))
		features, outputs, sumType := 1+r.IntN(5), 1+r.IntN(4), types[seed/2%2]
		trees := make([]program.Tree, []int{0, 1, 7, 256, 600}[seed%5])
		for i := range trees {
			trees[i] = randomTree(r, features, outputs)
		}
		b := &program.Builder{}
		in := b.Input(types[seed%2], features)
		out := b.SumTrees(in, trees, b.Broadcast(b.Scalar(sumType, 0.25), outputs))
		runner, err := programtest.Link(&program.Graph{
			Builder: b, Inputs: []program.Port{{Name: "x", Kind: in.Type, Tensor: in}}, Outputs: []program.Port{{Name: "y", Kind: out.Type, Tensor: out}},
		})
		if err != nil {
			t.Fatal(err)
		}
		for range 20 {
			x, want := make([]float64, features), slices.Repeat([]float64{0.25}, outputs)
			for i := range x {
				x[i] = splitValues[r.IntN(len(splitValues))]
			}
			for _, tree := range trees {
				for i, value := range leafOf(tree, x) {
					sum := &want[tree.FirstOutput+i]
					if *sum += value; sumType == program.Float32 {
						*sum = float64(float32(*sum))
					}
				}
			}
			if got, err := runner.Run(map[string][]float64{"x": x}); err != nil || !slices.Equal(got["y"], want) {
				t.Fatalf("seed %d: %v gives %v (%v), want %v", seed, x, got, err, want)
			}
		}
	}
}

func TestSumTreesRefusesWhatIsNoTree(t *testing.T) {
	leaf := program.Node{Leaf: []float64{1}}
	var chain []program.Node
	for i := range program.MaxTreeDepth + 1 {
		chain = append(chain, program.Node{In: 2*i + 1, Out: 2*i + 2}, leaf)
	}
	for name, c := range map[string]struct {
		tree program.Tree
		want string
	}{
		"no nodes":       {program.Tree{}, "do not form a tree"},
		"a cycle":        {program.Tree{Nodes: []program.Node{{In: 1}, leaf}}, "do not form a tree"},
		"a shared node":  {program.Tree{Nodes: []program.Node{{In: 1, Out: 1}, leaf}}, "do not form a tree"},
		"an absent node": {program.Tree{Nodes: []program.Node{{In: 1, Out: 2}, leaf}}, "do not form a tree"},
		"too deep":       {program.Tree{Nodes: append(chain, leaf)}, "at most 4096 levels"},
		"a feature":      {program.Tree{Nodes: []program.Node{{Feature: 3, In: 1, Out: 2}, leaf, leaf}}, "feature 3, but there are 3"},
		"an output":      {program.Tree{Nodes: []program.Node{leaf}, FirstOutput: 2}, "do not fit"},
		"uneven leaves":  {program.Tree{Nodes: []program.Node{{In: 1, Out: 2}, leaf, {Leaf: []float64{1, 2}}}}, "do not fit"},
	} {
		b := &program.Builder{}
		err := program.Try(func() { b.SumTrees(b.Input(program.Float32, 3), []program.Tree{c.tree}, b.Input(program.Float32, 2)) })
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

// A model that is trained again is swapped in place only if its code is the same.
func TestTheNumberOfTreesChangesNoRoutine(t *testing.T) {
	for _, classes := range []int{1, 3, 4} {
		var first []program.Routine
		for _, rounds := range []int{10, 1, 2, 64, 65, 86, 256, 257, 1000} {
			var trees []program.Tree
			for i := range rounds * classes {
				trees = append(trees, program.Tree{FirstOutput: i % classes, Nodes: []program.Node{{High: float64(i), In: 1, Out: 2}, {Leaf: []float64{1}}, {Leaf: []float64{2}}}})
			}
			b := &program.Builder{}
			in := b.Input(program.Float32, 2)
			out := b.SumTrees(in, trees, b.Identity(program.OpAdd, program.Float32, classes))
			p, err := b.Link(program.Binding{Loads: []program.Field{{Tensor: in, Kind: program.Float32}}, Stores: []program.Field{{Tensor: out, Kind: program.Float32}}})
			if err != nil {
				t.Fatal(err)
			}
			if first == nil {
				first = p.Routines
			} else if !slices.Equal(p.Routines, first) {
				t.Errorf("%d rounds of %d classes take the routines %v, and not %v", rounds, classes, p.Routines, first)
			}
		}
	}
}
