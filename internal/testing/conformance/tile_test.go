package conformance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// These tests take programs that are built by hand through tiles of many widths.

const tileInputs = 24

// tileGraph returns a graph whose kernel gives build the tileInputs float64 of its record, and a state of one float32 for each.
// Build returns the new state, or the zero Tensor for a kernel with none, and the results.
func tileGraph(t *testing.T, build func(b *program.Builder, in, state program.Tensor) (program.Tensor, []program.Tensor)) *executor.Graph {
	t.Helper()
	array := func(kind schema.Kind, n int) *schema.Type {
		return &schema.Type{Kind: schema.Array, Len: n, Elem: schema.Scalar(kind), Size: n * schema.Scalar(kind).Size}
	}
	b, out := &program.Builder{}, &schema.Type{Kind: schema.Struct, Size: 8, Fields: []schema.Field{{Name: "passed", Type: schema.Scalar(schema.Int64)}}}
	in, state := b.Input(program.Float64, tileInputs), b.Input(program.Float32, tileInputs)
	next, results := build(b, in, state)
	binding := program.Binding{Loads: []program.Field{{Tensor: in, Kind: in.Type}}, Passes: []schema.Copy{{From: 16, Size: 8}}}
	for i, r := range results {
		binding.Stores = append(binding.Stores, program.Field{Tensor: r, Kind: r.Type, Offset: out.Size})
		out.Fields = append(out.Fields, schema.Field{Name: fmt.Sprint(i), Type: array(r.Type, r.Len()), Offset: out.Size})
		out.Size += shm.Align(out.Fields[i+1].Type.Size, 8)
	}
	s := lang.Signature{Name: "tiled", Inputs: []lang.Input{{Name: "in", Record: array(in.Type, tileInputs)}}, Outputs: []lang.Output{{Name: "out", Record: out, MaxEmits: 1}}}
	if next.Valid() {
		s.State = array(state.Type, tileInputs)
		binding.Loads = append(binding.Loads, program.Field{Tensor: state, Kind: state.Type, InState: true})
		binding.Stores = append(binding.Stores, program.Field{Tensor: next, Kind: state.Type, InState: true})
	}
	p, err := b.Link(binding)
	if err != nil {
		t.Fatal(err)
	}
	g := &executor.Graph{}
	AddWithSources(t, g, lang.ModelKernel(s, "tiled", "", p), nil)
	return g
}

func tileRecords(n, keys int, value func(*rand.Rand) float64) (inputs []Input) {
	r := rand.New(rand.NewPCG(uint64(n), 5))
	for i := range n {
		var record [tileInputs]float64
		for j := range record {
			record[j] = value(r)
		}
		inputs = append(inputs, Input{Key: fmt.Sprint(r.IntN(1 + r.IntN(keys))), Now: ring.Time(i+1) * ring.Time(time.Millisecond), Record: Bytes(record)})
	}
	return inputs
}

var awkwardNumbers = []float64{
	0, math.Copysign(0, -1), 1, -1, 0.5, -0.5, 1.5, 2.5, 2, -2, 3, -3, math.Inf(1), math.Inf(-1), math.NaN(),
	1e-40, 1e-310, 88.7, -103, 709.7, -745, 1e38, 1e300, 1 << 63, -1 << 63, 1 << 50, 1e16,
}

func awkwardOrAny(r *rand.Rand) float64 {
	if r.IntN(3) == 0 {
		return awkwardNumbers[r.IntN(len(awkwardNumbers))]
	}
	return math.Ldexp(r.NormFloat64(), r.IntN(24)-12)
}

func randomWeights(b *program.Builder, shape ...int) program.Tensor {
	r := rand.New(rand.NewPCG(uint64(program.Elements(shape)), 6))
	return program.Generate(b, shape, func(int) float32 { return float32(r.NormFloat64()) })
}

var elementTypes = []program.Type{program.Float32, program.Float64, program.Int64}

func everyOperator(b *program.Builder, in, _ program.Tensor) (_ program.Tensor, results []program.Tensor) {
	for _, kind := range elementTypes {
		x := b.Cast(in, kind)
		operands := []program.Tensor{b.Slice(x, 0, 0, 8, 1), b.Slice(x, 0, 15, 8, -1), b.Cast(randomWeights(b, 8), kind)}
		for op := program.OpNeg; op <= program.OpPow; op++ {
			own := slices.Clone(operands[:op.Operands()])
			if op == program.OpWhere {
				own[0] = b.Map(program.OpLess, operands[0], operands[1])
			}
			if op < program.OpAnd || (op == program.OpAnd) == (kind == program.Int64) {
				results = append(results, b.Map(op, own...))
			}
		}
		for _, to := range elementTypes {
			results = append(results, b.Cast(operands[1], to))
		}
	}
	return program.Tensor{}, results
}

func randomForest(r *rand.Rand) (trees []program.Tree) {
	for _, depth := range []int{0, 1, 3, 6, 10, 4} {
		var tree program.Tree
		var add func(depth int) int
		add = func(depth int) int {
			at, n := len(tree.Nodes), program.Node{Feature: r.IntN(tileInputs), Low: math.Inf(-1), High: float64(r.IntN(5) - 2)}
			if tree.Nodes = append(tree.Nodes, n); depth == 0 {
				n.Leaf = []float64{r.Float64(), r.Float64()}
			} else {
				n.In, n.Out = add(depth-1), add(r.IntN(depth)/2+depth/2)
			}
			if len(trees) == 5 && r.IntN(2) == 0 {
				n.Set = []float64{-3, -2, -1, 0, 0.5, 1}[r.IntN(6):]
			}
			tree.Nodes[at] = n
			return at
		}
		add(depth)
		trees = append(trees, tree)
	}
	return trees
}

func everyKindOfStep(b *program.Builder, in, _ program.Tensor) (_ program.Tensor, results []program.Tensor) {
	var none program.Tensor
	for _, kind := range elementTypes {
		x, weights := b.Cast(in, kind).Reshape(4, 6), b.Cast(randomWeights(b, 3, 4), kind)
		for _, op := range []program.Op{program.OpAdd, program.OpMul, program.OpMin, program.OpMax} {
			results = append(results, b.Reduce(op, x, 0))
		}
		results = append(results, b.MatMul(x, b.Transpose(x, 1, 0), none), b.MatMul(weights, x, none), b.MatMul(weights, b.Transpose(weights, 1, 0), b.Slice(x.Reshape(tileInputs), 0, 0, 3, 2)),
			b.Take(x, b.Cast(in, program.Int64)), b.Take(weights, b.Cast(in, program.Int64)), b.Concat(1, x, b.Transpose(weights, 1, 0)))
		if kind.Float() {
			results = append(results, b.SumTrees(x.Reshape(tileInputs), randomForest(rand.New(rand.NewPCG(7, 7))), b.Identity(program.OpAdd, kind, 2)))
		}
	}
	x := b.Cast(in, program.Float32)
	window := program.Window{Tensor: x, Starts: []int32{0, 3, 1}, Offsets: []int32{0, 2, 4, 20, 5, 1, 7}}
	for _, outputs := range []int{1, 5, 8, 75} {
		results = append(results, b.Dense(window, randomWeights(b, outputs, 7), randomWeights(b, outputs)), b.Distances(window, randomWeights(b, outputs, 7)))
	}
	best := b.NewBest(5)
	for _, rows := range []int{3, 100, 64} {
		best.Add(b.Map(program.OpRound, b.MatMul(b.Slice(x, 0, 0, 2, 1).Reshape(1, 2), randomWeights(b, 2, rows), none))) // rounding makes ties
	}
	rows, scores := best.Result()
	return none, append(results, rows, scores)
}

func TestAModelsStepsGiveTheSameBitsInEveryTile(t *testing.T) {
	t.Run("operators", func(t *testing.T) { agreeWithGo(t, tileGraph(t, everyOperator), tileRecords(600, 1, awkwardOrAny)) })
	t.Run("kinds", func(t *testing.T) { agreeWithGo(t, tileGraph(t, everyKindOfStep), tileRecords(600, 1, awkwardOrAny)) })
}

func TestAModelsStepsGiveTheSameBitsOnOtherProcessors(t *testing.T) {
	if SkipIfShort(t); !HasNative() {
		t.Skip("it is about the native backend")
	}
	compiler, err := native.HostCompiler(t.Context())
	if err != nil || !slices.Contains(compiler.Macros, "#define __AVX2__ 1\n") {
		t.Skip("it turns off some of the instructions of a processor with AVX2")
	}
	g, inputs := tileGraph(t, everyKindOfStep), tileRecords(300, 1, awkwardOrAny)
	want := Run(t, goexec.Backend{}, g, inputs)
	for _, flag := range []string{"-mno-avx512f", "-mno-avx"} {
		t.Setenv("CXX", compiler.Command[0]+" "+flag)
		if difference := Differ(want, Run(t, native.Backend{}, g, inputs)); difference != "" {
			t.Errorf("with %s: %s", flag, difference)
		}
	}
}

func TestAModelsStateFollowsItsKeyThroughFailuresAndExpiry(t *testing.T) {
	recurrent := func(b *program.Builder, in, state program.Tensor) (program.Tensor, []program.Tensor) {
		x := b.Cast(in, program.Float32)
		b.Require(b.Map(program.OpLess, b.Slice(x, 0, 0, 1, 1), b.Scalar(x.Type, 1.5)), "the first is too high")
		b.Require(b.Map(program.OpLess, x, b.Scalar(x.Type, 2.5)), "one is too high")
		next := b.Map(program.OpTanh, b.Map(program.OpAdd, x, b.MatMul(state.Reshape(1, tileInputs), randomWeights(b, tileInputs, tileInputs), program.Tensor{})))
		return next, []program.Tensor{state, next}
	}
	for _, s := range []shape{{maxKeys: 200}, {maxKeys: 40, ttl: 60 * time.Millisecond}, {maxKeys: 200, batch: 5, options: []lang.Options{eventful}}} {
		g := tileGraph(t, recurrent)
		k := &g.Kernels[0]
		if k.MaxKeys, k.TTL, k.MaxBatch = s.maxKeys, s.ttl, s.batch; s.options != nil {
			k.Options = s.options[0]
		}
		faults := map[string]bool{}
		for _, o := range agreeWithGo(t, g, tileRecords(1000, 150, (*rand.Rand).NormFloat64)) {
			faults[o.Fault] = true
		}
		if !faults[""] || !faults["failed: kernel tiled: the first is too high"] || !faults["failed: kernel tiled: one is too high"] {
			t.Errorf("the workload is too tame: %v", faults)
		}
	}
}
