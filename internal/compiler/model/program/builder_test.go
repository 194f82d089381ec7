package program_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/testing/programtest"
)

func link(t *testing.T, b *program.Builder, x program.Tensor, results ...program.Tensor) *programtest.Runner {
	t.Helper()
	g := &program.Graph{Builder: b, Inputs: []program.Port{{Name: "x", Kind: x.Type, Tensor: x}}}
	for i, y := range results {
		g.Outputs = append(g.Outputs, program.Port{Name: fmt.Sprint(i), Kind: y.Type, Tensor: y})
	}
	runner, err := programtest.Link(g)
	if err != nil {
		t.Fatal(err)
	}
	return runner
}

func run(t *testing.T, runner *programtest.Runner, x []float64) map[string][]float64 {
	t.Helper()
	results, err := runner.Run(map[string][]float64{"x": x})
	if err != nil {
		t.Fatal(err)
	}
	return results
}

// expect checks a function of a flat tensor twice: folded as a constant, and run on a record.
func expect(t *testing.T, kind program.Type, x, want []float64, f func(*program.Builder, program.Tensor) program.Tensor) {
	t.Helper()
	b := &program.Builder{}
	folded := program.Values[float64](b, f(b, b.Cast(program.Constant(b, x, len(x)), kind)))
	in := b.Input(kind, len(x))
	ran := run(t, link(t, b, in, f(b, in)), x)["0"]
	if slices.Compare(folded, want) != 0 || slices.Compare(ran, want) != 0 { // NaN equals NaN
		t.Errorf("folding gives %v and running %v, want %v", folded, ran, want)
	}
}

func TestRearrangingAndReducing(t *testing.T) {
	type (
		builder = *program.Builder
		tensor  = program.Tensor
	)
	for name, c := range map[string]struct {
		f    func(b builder, x tensor) tensor // x is [[0 1 2] [3 4 5]]
		want []float64
	}{
		"transpose":        {func(b builder, x tensor) tensor { return b.Transpose(x, 1, 0) }, []float64{0, 3, 1, 4, 2, 5}},
		"transpose twice":  {func(b builder, x tensor) tensor { return b.Transpose(b.Transpose(x, 1, 0), 1, 0) }, []float64{0, 1, 2, 3, 4, 5}},
		"a row":            {func(b builder, x tensor) tensor { return b.Slice(x, 0, 1, 1, 1) }, []float64{3, 4, 5}},
		"a row backwards":  {func(b builder, x tensor) tensor { return b.Slice(b.Slice(x, 0, 1, 1, 1), 1, 2, 2, -2) }, []float64{5, 3}},
		"a transposed row": {func(b builder, x tensor) tensor { return b.Slice(b.Transpose(x, 1, 0), 0, 1, 1, 1) }, []float64{1, 4}},
		"no columns":       {func(b builder, x tensor) tensor { return b.Slice(x, 1, 0, 0, 1) }, nil},
		"broadcast":        {func(b builder, x tensor) tensor { return b.Broadcast(b.Slice(x, 1, 1, 1, 1), 2, 2, 2) }, []float64{1, 1, 4, 4, 1, 1, 4, 4}},
		"concat rows":      {func(b builder, x tensor) tensor { return b.Concat(0, b.Slice(x, 0, 1, 1, 1), x) }, []float64{3, 4, 5, 0, 1, 2, 3, 4, 5}},
		"concat columns": {func(b builder, x tensor) tensor {
			return b.Concat(1, b.Identity(program.OpMul, x.Type, 2, 1), b.Slice(x, 1, 0, 0, 1), x)
		}, []float64{1, 0, 1, 2, 1, 3, 4, 5}},
		"add a column":  {func(b builder, x tensor) tensor { return b.Map(program.OpAdd, x, b.Slice(x, 1, 2, 1, 1)) }, []float64{2, 3, 4, 8, 9, 10}},
		"sum of a view": {func(b builder, x tensor) tensor { return b.Reduce(program.OpAdd, b.Transpose(x, 1, 0), 1) }, []float64{3, 5, 7}},
		"product":       {func(b builder, x tensor) tensor { return b.Reduce(program.OpMul, x, 1) }, []float64{0, 60}},
		"highest of all": {func(b builder, x tensor) tensor {
			return b.Reduce(program.OpMax, b.Map(program.OpNeg, b.Slice(x, 1, 1, 2, 1)), 0, 1)
		}, []float64{-1}},
		"take clamps": {func(b builder, x tensor) tensor {
			index := b.Map(program.OpFMA, b.Scalar(x.Type, -2), x, b.Scalar(x.Type, 2))
			return b.Take(b.Transpose(x, 1, 0), b.Cast(index, program.Int64))
		}, []float64{0, 0, 1, 2, 5, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, kind := range []program.Type{program.Float32, program.Float64, program.Int64} {
				expect(t, kind, []float64{0, 1, 2, 3, 4, 5}, c.want, func(b builder, x tensor) tensor { return c.f(b, x.Reshape(2, 3)) })
			}
		})
	}
}

func TestNaNAndInfinities(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	x := []float64{1, nan, nan, -inf, -2.5, inf}
	expect(t, program.Float32, x, []float64{1, 0, 0, math.MinInt64, -2, math.MaxInt64}, func(b *program.Builder, x program.Tensor) program.Tensor {
		return b.Cast(x, program.Int64)
	})
	expect(t, program.Float32, x, []float64{nan, nan, -2.5}, func(b *program.Builder, x program.Tensor) program.Tensor {
		return b.Reduce(program.OpMin, x.Reshape(3, 2), 1)
	})
	expect(t, program.Float64, x, []float64{1, 2}, func(b *program.Builder, x program.Tensor) program.Tensor { return b.ArgMax(x.Reshape(2, 3), 1) })
	expect(t, program.Float32, []float64{1e30, -inf, 1e30}, []float64{0.5, 0, 0.5}, func(b *program.Builder, x program.Tensor) program.Tensor {
		return b.Softmax(x, 0)
	})
}

func TestMatMulAgreesWithAPlainLoop(t *testing.T) {
	r := rand.New(rand.NewPCG(4, 4))
	random := func(n int) (values []float64) { // small whole numbers, so that every sum is exact
		for range n {
			values = append(values, float64(r.IntN(21)-10))
		}
		return values
	}
	for range 200 {
		m, k, n := 1+r.IntN(3), r.IntN(7), 1+r.IntN(20)
		xBatch, yBatch, biasRows := 1+r.IntN(2), 1+r.IntN(2), []int{1, m}[r.IntN(2)]
		x, y, bias := random(xBatch*m*k), random(yBatch*k*n), random(biasRows*n)
		want := make([]float64, max(xBatch, yBatch)*m*n)
		for i := range want {
			batch, row, column := i/(m*n), i/n%m, i%n
			want[i] = bias[row%biasRows*n+column]
			for term := range k {
				want[i] += x[(batch%xBatch*m+row)*k+term] * y[(batch%yBatch*k+term)*n+column]
			}
		}
		kind := []program.Type{program.Float32, program.Float32, program.Float64, program.Int64}[r.IntN(4)]
		expect(t, kind, x, want, func(b *program.Builder, x program.Tensor) program.Tensor {
			return b.MatMul(x.Reshape(xBatch, m, k), b.Cast(program.Constant(b, y, yBatch, k, n), kind), b.Cast(program.Constant(b, bias, biasRows, n), kind))
		})
	}
}

func TestASumStartsFromItsBiasAndAscends(t *testing.T) {
	for _, constant := range []bool{true, false} { // a dense step and a fold
		// In any other order, one of the ones would not be lost.
		expect(t, program.Float32, []float64{1, 1, -1 << 24, 0.5, 1, 1, 1, 1}, []float64{0.5}, func(b *program.Builder, x program.Tensor) program.Tensor {
			ones := b.Slice(x, 0, 4, 4, 1).Reshape(4, 1)
			if constant {
				ones = b.Identity(program.OpMul, x.Type, 4, 1)
			}
			return b.MatMul(b.Slice(x, 0, 0, 4, 1).Reshape(1, 4), ones, b.Scalar(x.Type, 1<<24))
		})
	}
}

func TestBestGivesTheHighestAndThenTheLowestRow(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 5))
	scores, rows := make([]float64, 110), []float64{}
	for i := range scores {
		if scores[i] = []float64{math.NaN(), math.Inf(-1), -1, 0, 1, 2, 3}[r.IntN(7)]; scores[i] >= -1 {
			rows = append(rows, float64(i))
		}
	}
	slices.SortStableFunc(rows, func(i, j float64) int { return cmp.Compare(scores[int(j)], scores[int(i)]) })
	rows = append(rows, slices.Repeat([]float64{-1}, len(scores))...)
	for _, k := range []int{1, 30, len(scores)} {
		b := &program.Builder{}
		x, best := b.Input(program.Float32, len(scores)), b.NewBest(k)
		best.Add(b.Slice(x, 0, 0, 7, 1))
		best.Add(b.Slice(x, 0, 7, 103, 1))
		bestRows, bestScores := best.Result()
		if got := run(t, link(t, b, x, bestRows, bestScores), scores); !slices.Equal(got["0"], rows[:k]) || got["1"][0] != 3 {
			t.Errorf("the best %d are %v, want the rows %v", k, got, rows[:k])
		}
	}
}

func TestARecordFailsForTheFirstReasonThatApplies(t *testing.T) {
	b := &program.Builder{}
	x := b.Input(program.Float32, 2)
	b.Require(b.Map(program.OpLess, x, b.Scalar(x.Type, 10)), "far too high")
	b.Require(b.Map(program.OpLess, x, b.Scalar(x.Type, 1)), "too high")
	runner := link(t, b, x, x)
	for value, want := range map[float64]string{0: "<nil>", 5: "too high", 50: "far too high"} {
		if _, err := runner.Run(map[string][]float64{"x": {0, value}}); fmt.Sprint(err) != want {
			t.Errorf("%v gives the error %v, want %s", value, err, want)
		}
	}
}

func TestBuildingRefusesWhatIsWrongOrTooLarge(t *testing.T) {
	const f32 = program.Float32
	zeros := func(n int) []int32 { return make([]int32, n) }
	for want, build := range map[string]func(b *program.Builder, x program.Tensor){
		"cannot have the shape [-1]": func(b *program.Builder, _ program.Tensor) { b.Input(f32, -1) },
		"it holds from 0 to":         func(b *program.Builder, _ program.Tensor) { b.Input(f32, 1<<30, 0, 1<<30, 1<<30) },
		"more than the 256 MiB":      func(b *program.Builder, _ program.Tensor) { b.Input(f32, 1<<26+1) },
		"more than 512 MiB":          func(b *program.Builder, x program.Tensor) { b.Broadcast(x, 1<<27, 2, 3) },
		"more than 262144 steps": func(b *program.Builder, x program.Tensor) {
			for range program.MaxSteps + 1 {
				b.Cast(x, program.Int64)
			}
		},
		"working out its constants": func(b *program.Builder, _ program.Tensor) {
			b.Fold(program.OpAdd, b.Identity(program.OpAdd, f32, 1<<16), program.Window{Tensor: b.Scalar(f32, 1), Starts: zeros(1 << 16), Offsets: zeros(1 << 16)})
		},
		"a window reaches outside": func(b *program.Builder, x program.Tensor) {
			b.Fold(program.OpAdd, b.Scalar(f32, 0), program.Window{Tensor: x, Starts: []int32{3}, Offsets: []int32{3}})
		},
		"index 6 is outside":           func(b *program.Builder, x program.Tensor) { b.Select(x, []int32{6}, 1) },
		"elements 1 to -1 are outside": func(b *program.Builder, x program.Tensor) { b.Slice(x, 1, 1, 3, -1) },
		"is no order of the axes":      func(b *program.Builder, x program.Tensor) { b.Transpose(x, 1, 1) },
		"has no axis 2":                func(b *program.Builder, x program.Tensor) { b.ArgMax(x, 2) },
		"cannot be given the shape":    func(_ *program.Builder, x program.Tensor) { x.Reshape(5) },
		"cannot be broadcast":          func(b *program.Builder, x program.Tensor) { b.Map(program.OpAdd, x, x.Reshape(6)) },
		"cannot be concatenated":       func(b *program.Builder, x program.Tensor) { b.Concat(0, x, x.Reshape(3, 2)) },
		"cannot be multiplied":         func(b *program.Builder, x program.Tensor) { b.MatMul(x, x, program.Tensor{}) },
		"Exp cannot be applied":        func(b *program.Builder, x program.Tensor) { b.Map(program.OpExp, b.Cast(x, program.Int64)) },
		"depends on the record":        func(b *program.Builder, x program.Tensor) { program.Values[float32](b, x) },
		"never holds":                  func(b *program.Builder, _ program.Tensor) { b.Require(b.Scalar(program.Int64, 0), "it never holds") },
	} {
		b := &program.Builder{}
		if err := program.Try(func() { build(b, b.Input(f32, 2, 3)) }); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		// A reader goes on after an error, to list the model's other faults.
		if err := program.Try(func() { b.Scalar(f32, 1) }); err != nil {
			t.Errorf("after %q, a mere constant gives: %v", want, err)
		}
	}
}
