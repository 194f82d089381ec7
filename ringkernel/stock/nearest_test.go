package stock_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type nearestInput struct {
	Vector     [1024]float32
	Dimensions int
}

type nearestOutput struct {
	Index int
	Score float64
}

func tableFile(t tester, rows [][]float32) string {
	t.Helper()
	var text strings.Builder
	for _, row := range rows {
		fmt.Fprintln(&text, strings.Trim(fmt.Sprint(row), "[]"))
	}
	path := filepath.Join(t.TempDir(), "vectors.csv")
	if err := os.WriteFile(path, []byte(text.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func nearest(t tester, rows [][]float32, vectors ...[]float32) []result[nearestOutput] {
	t.Helper()
	inputs := make([]nearestInput, len(vectors))
	for i, v := range vectors {
		inputs[i].Dimensions = copy(inputs[i].Vector[:], v)
	}
	return run[nearestOutput](t, fmt.Sprintf("use: nearest, tables: {vectors: %q}", tableFile(t, rows)), unkeyed(inputs...))
}

func randomVectors(random *rand.Rand, rows, cols int) [][]float32 {
	vectors := make([][]float32, rows)
	for i := range vectors {
		scale := math.Exp(3 * random.NormFloat64()) // so that a plain dot product would pick other rows
		for range cols {
			vectors[i] = append(vectors[i], float32(scale*random.NormFloat64()))
		}
	}
	return vectors
}

func cosine(a, b []float32) float64 {
	var ab, aa, bb float64
	for i := range a {
		x, y := float64(a[i]), float64(b[i])
		ab, aa, bb = ab+x*y, aa+x*x, bb+y*y
	}
	return ab / math.Sqrt(aa*bb)
}

func TestNearestMatchesBruteForce(t *testing.T) {
	withTeams(t, func(t tester) {
		for _, shape := range [][2]int{{1, 3}, {1000, 17}, {300, 128}, {40, 1024}} {
			random := rand.New(rand.NewPCG(uint64(shape[0]), 2))
			rows, queries := randomVectors(random, shape[0], shape[1]), randomVectors(random, 20, shape[1])
			for i, r := range nearest(t, rows, queries...) {
				best := 0
				for row := range rows {
					if cosine(rows[row], queries[i]) > cosine(rows[best], queries[i]) {
						best = row
					}
				}
				t.equal(r.one(t).Index, best)
				t.near("score", r.one(t).Score, cosine(rows[best], queries[i]), 1e-6)
			}
		}
	})
}

func TestNearestTiesZeroRowsAndExtremeLengths(t *testing.T) {
	onEachBackend(t, func(t tester) {
		got := nearest(t, [][]float32{{0, 0}, {3, 4}, {9, 12}, {1e30, 0}, {0, 1e-30}},
			[]float32{6, 8}, []float32{-4, -3}, []float32{3e38, 0}, []float32{0, 1e-45})
		for i, want := range []nearestOutput{{1, 1}, {4, -0.6}, {3, 1}, {4, 1}} {
			t.equal(got[i].one(t).Index, want.Index)
			t.near("score", got[i].one(t).Score, want.Score, 1e-7)
		}
	})
}

func TestNearestRefusals(t *testing.T) {
	onEachBackend(t, func(t tester) {
		got := nearest(t, [][]float32{{0, 0}},
			nil, []float32{1}, []float32{1, 2, 3}, []float32{0, 0}, []float32{1, float32(math.NaN())}, []float32{1, 2})
		for i, cause := range []string{"columns", "columns", "columns", "vector is all zeros", "vector must hold only finite", "rows of zeros"} {
			got[i].failed(t, cause)
		}
	})
}
