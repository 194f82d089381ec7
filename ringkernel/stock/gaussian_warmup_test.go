package stock_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ringbus/ringbus/ringkernel/stock"
)

// noise returns n values from a Gaussian with the mean 20 and the deviation 1.
func noise(n int) []float64 {
	random := rand.New(rand.NewPCG(1, 2))
	values := make([]float64, n)
	for i := range values {
		values[i] = 20 + random.NormFloat64()
	}
	return values
}

func TestGaussianScoresZeroWhileEachKeyWarmsUp(t *testing.T) {
	values := noise(120)
	onEachBackend(t, func(t tester) {
		for _, c := range []struct {
			params               string
			window, step, warmup int
		}{
			{"", 6400, 100, 30},
			{"warmup: 1", 6400, 100, 1},
			{"window: 30, step: 7", 30, 7, 30},
			{"window: 8, step: 2", 8, 2, 30},
			{"window: 50, step: 5, warmup: 100", 50, 5, 100},
		} {
			want := naiveScores(values, c.window, c.step)
			clear(want[:c.warmup])
			wantScores(t, "use: gaussian, params: {"+c.params+"}",
				append(series("a", values...), series("b", values...)...), slices.Concat(want, want), 1e-12)
		}
	})
}

func TestGaussianClipsASpikeButLearnsANewLevel(t *testing.T) {
	values := noise(400)
	values[40], values[45] = 1e6, 10
	for i := 100; i < len(values); i++ {
		values[i] += 1e6
	}
	onEachBackend(t, func(t tester) {
		got := run[stock.GaussianOutput](t, "use: gaussian, params: {clip: 3}", series("a", values...))
		t.near("the spike's value", got[40].one(t).Value, 1e6, 0)
		t.near("a small spike after a large one", got[45].one(t).Score, 1, 1e-9)
		t.near("the tenth value of a new level", got[109].one(t).Score, 1, 0)
		t.near("its last", got[399].one(t).Score, 0.72, 0.02) // three quarters of the window are at that level
	})
}
