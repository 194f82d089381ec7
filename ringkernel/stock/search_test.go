package stock_test

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/conformance"
)

type matches struct {
	Indexes []int64
	Scores  []float32
}

var failedEntry = regexp.MustCompile(`\bk(\d+)\b`)

// search runs one entry of search for each of some parameters, in one stage, and returns each entry's result for each vector.
func search(t tester, rows [][]float32, params []string, vectors ...[]float32) [][]result[matches] {
	t.Helper()
	entries, table := "", tableFile(t, rows)
	for i, p := range params {
		entries += fmt.Sprintf("  k%d: {use: search, subscribes: inputs, publishes: outputs, tables: {vectors: %q}, params: {%s}}\n", i, table, p)
	}
	p, err := lintKernels(entries)
	if err != nil {
		t.Fatal(err)
	}
	g, inputs := p.Stages[0].Graph, make([]conformance.Input, len(vectors))
	for i, v := range vectors {
		inputs[i].Record, _ = binary.Append(nil, binary.LittleEndian, v)
	}
	results := make([][]result[matches], len(params))
	for i := range results {
		results[i] = make([]result[matches], len(vectors))
	}
	for _, out := range conformance.Run(t, t.backend, g, inputs) {
		if out.Fault != "" {
			entry, _ := strconv.Atoi(failedEntry.FindStringSubmatch(out.Fault)[1])
			results[entry][out.Input].fault = out.Fault
			continue
		}
		k := g.Rings[out.Ring].Record.Field("indexes").Type.Len
		m := matches{make([]int64, k), make([]float32, k)}
		_, _ = binary.Decode(out.Record, binary.LittleEndian, m.Indexes)
		_, _ = binary.Decode(out.Record[8*k:], binary.LittleEndian, m.Scores)
		r := &results[out.Ring-1][out.Input] // the input's ring comes first
		r.outputs = append(r.outputs, m)
	}
	return results
}

// exactScore returns a metric's score, and the size of its terms, to which its rounding error is in proportion.
func exactScore(metric string, a, b []float32) (score, size float64) {
	if metric == "cosine" {
		return cosine(a, b), 1
	}
	for i := range a {
		term := float64(a[i]) * float64(b[i])
		if d := float64(a[i]) - float64(b[i]); metric == "l2" {
			term = d * d
		}
		score, size = score+term, size+math.Abs(term)
	}
	return score, size
}

// checkBest requires the best rows in order, but lets two swap if float32 cannot tell them apart.
func checkBest(t tester, got matches, metric string, k int, rows [][]float32, query []float32) {
	t.Helper()
	scores, sizes, order := make([]float64, len(rows)), make([]float64, len(rows)), make([]int, len(rows))
	for i := range rows {
		scores[i], sizes[i] = exactScore(metric, rows[i], query)
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	if metric == "l2" {
		slices.Reverse(order)
	}
	t.equal(len(slices.Compact(slices.Sorted(slices.Values(got.Indexes)))), min(k, len(rows)))
	for rank, row := range got.Indexes {
		tolerance := 4e-6 * sizes[row]
		t.near(metric+" score", float64(got.Scores[rank]), scores[row], tolerance)
		t.near(fmt.Sprintf("the %s score of row %d, at rank %d", metric, row, rank), scores[row], scores[order[rank]], tolerance)
	}
}

func TestSearchMatchesBruteForce(t *testing.T) {
	metrics := []string{"cosine", "dot", "l2"}
	withTeams(t, func(t tester) {
		for _, c := range []struct{ rows, columns, k int }{{7, 1, 10}, {4200, 17, 100}, {33, 4096, 1}} {
			random := rand.New(rand.NewPCG(uint64(c.rows), 3))
			rows, queries := randomVectors(random, c.rows, c.columns), randomVectors(random, 9, c.columns)
			var params []string
			for _, metric := range metrics {
				params = append(params, fmt.Sprintf("k: %d, metric: %s", c.k, metric))
			}
			for m, results := range search(t, rows, params, queries...) {
				for i, r := range results {
					checkBest(t, r.one(t), metrics[m], c.k, rows, queries[i])
				}
			}
		}
	})
}

func TestSearchTiesZerosAndRefusals(t *testing.T) {
	onEachBackend(t, func(t tester) {
		rows := make([][]float32, 2100) // the ties lie in two slabs
		for i := range rows {
			rows[i] = []float32{0, 0}
		}
		rows[2090], rows[40], rows[7], rows[2050] = []float32{3, 0}, []float32{3, 0}, []float32{-1e6, 0}, []float32{0, 4}
		got := search(t, rows, []string{"", "k: 4, metric: dot", "k: 3, metric: l2"},
			[]float32{3, 0}, []float32{0, 0}, []float32{-1e6, 0.5}, []float32{0, 3e38}, []float32{float32(math.Inf(1)), 0}, []float32{1, float32(math.NaN())})
		byCosine, byDot, byL2 := got[0], got[1], got[2]

		t.equal(byCosine[0].one(t), matches{[]int64{40, 2090, 2050, 7}, []float32{1, 1, 0, -1}})
		t.equal(byDot[0].one(t), matches{[]int64{40, 2090, 0, 1}, []float32{9, 9, 0, 0}})
		t.equal(byL2[0].one(t), matches{[]int64{40, 2090, 0}, []float32{0, 0, 9}})
		t.equal(math.Signbit(float64(byL2[0].one(t).Scores[0])), false)

		byCosine[1].failed(t, "vector is all zeros")
		t.equal(byDot[1].one(t).Indexes, []int64{0, 1, 2, 3})
		t.equal(byL2[2].one(t).Scores[0], float32(0.25)) // the squares of the two lengths would cancel

		t.equal(byCosine[3].one(t), matches{[]int64{2050, 7, 40, 2090}, []float32{1, 0, 0, 0}})
		byDot[3].failed(t, "does not fit in a float32")
		byL2[3].failed(t, "does not fit in a float32")
		for _, results := range got {
			results[4].failed(t, "only finite numbers")
			results[5].failed(t, "only finite numbers")
		}
	})
}
