package stock_test

import (
	"encoding/csv"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/ringkernel/stock"
)

func readNAB(t *testing.T, name string) (values, scores []float64) {
	file, err := os.Open(conformance.Data(t, "nab", name+".csv"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range rows[1:] {
		value, valueErr := strconv.ParseFloat(row[1], 64)
		score, scoreErr := strconv.ParseFloat(row[2], 64)
		if err := errors.Join(valueErr, scoreErr); err != nil {
			t.Fatal(err)
		}
		values, scores = append(values, value), append(scores, score)
	}
	return values, scores
}

func wantScores(t tester, settings string, inputs []message[stock.Value], want []float64, tolerance float64) {
	t.Helper()
	for i, r := range run[stock.GaussianOutput](t, settings, inputs) {
		t.near(fmt.Sprint("score ", i), r.one(t).Score, want[i], tolerance)
		t.near(fmt.Sprint("value ", i), r.one(t).Value, inputs[i].record.Value, 0)
	}
}

func TestGaussianGivesPublishedNABScores(t *testing.T) {
	var inputs []message[stock.Value]
	var want []float64
	for _, name := range []string{"ambient_temperature_system_failure", "ec2_cpu_utilization_24ae8d", "nyc_taxi", "speed_7578"} {
		values, scores := readNAB(t, name)
		inputs, want = append(inputs, series(name, values...)...), append(want, scores...)
	}
	onEachBackend(t, func(t tester) { wantScores(t, "use: gaussian, params: {warmup: 0}", inputs, want, 1e-9) })
}

// naiveScores follows the definition, with a buffer and two passes over the window for every value.
func naiveScores(values []float64, size, step int) (scores []float64) {
	var window, buffer []float64
	for _, x := range values {
		var mean, variance float64
		for _, v := range window {
			mean += v
		}
		mean /= float64(len(window))
		for _, v := range window {
			variance += (v - mean) * (v - mean) / float64(len(window))
		}
		if variance == 0 {
			variance = 1e-12
		}
		scores = append(scores, 1-math.Erfc(math.Abs(x-mean)/math.Sqrt(2*variance))/2)
		if len(window) < size {
			window = append(window, x)
		} else if buffer = append(buffer, x); len(buffer) == step {
			window, buffer = append(window[step:], buffer...), nil
		}
	}
	scores[0] = 0
	return scores
}

func TestGaussianMatchesItsDefinitionAtAnyOffset(t *testing.T) {
	onEachBackend(t, func(t tester) {
		for _, c := range [][2]int{{1, 1}, {2, 1}, {7, 7}, {64, 3}, {65, 64}, {200, 1}, {1000, 333}, {1024, 1024}} {
			random := rand.New(rand.NewPCG(uint64(c[0]), 1))
			values := make([]float64, 3*c[0]+50)
			var offset []float64
			for i := range values {
				values[i] = float64(random.IntN(64)) / 4 // still exact at 1e15
				offset = append(offset, values[i]+1e15)
			}
			want := naiveScores(values, c[0], c[1])
			wantScores(t, fmt.Sprintf("use: gaussian, params: {window: %d, step: %d, warmup: 0}", c[0], c[1]),
				append(series("plain", values...), series("offset", offset...)...), slices.Concat(want, want), 1e-12)
		}
	})
}

func TestGaussianConstantHasNoDeviationEvenAfterAnOutlier(t *testing.T) {
	onEachBackend(t, func(t tester) {
		constant := slices.Repeat([]float64{0.1}, 8192+2048)
		values := slices.Concat(constant, []float64{1e150}, constant, []float64{0.1 + 1e-6})
		got := run[stock.GaussianOutput](t, "use: gaussian, params: {window: 8192, step: 1024, warmup: 0}", series("a", values...))
		for _, r := range got[1:len(constant)] {
			t.near("score", r.one(t).Score, 0.5, 0)
		}
		t.near("score at one stand-in deviation", got[len(got)-1].one(t).Score, 0.8413447460685, 1e-9)
	})
}

func TestGaussianIsNotPoisoned(t *testing.T) {
	onEachBackend(t, func(t tester) {
		got := run[stock.GaussianOutput](t, "use: gaussian, params: {warmup: 2}", series("a", 1, math.NaN(), 3, math.Inf(-1), 1e200, 3))
		for _, i := range []int{1, 3, 4} {
			got[i].failed(t, "value")
		}
		t.near("score", got[5].one(t).Score, 0.8413447460685, 1e-12)
	})
}
