package stock_test

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringkernel/ring"
	"github.com/ringbus/ringbus/ringkernel/stock"
)

// ranking is a result of top, without the unused part of its array.
type ranking struct {
	Start, End ring.Time
	Items      []string
}

func rankings(outputs []stock.TopOutput) (all []ranking) {
	for _, out := range outputs {
		r := ranking{Start: out.Start, End: out.End}
		for _, entry := range out.Items[:out.Len] {
			r.Items = append(r.Items, fmt.Sprint(entry.Item, " ", entry.Value))
		}
		all = append(all, r)
	}
	return all
}

func batchRanking(start, end ring.Time, values map[string]float64, k int) ranking {
	r := ranking{Start: start, End: end}
	items := slices.SortedFunc(maps.Keys(values), func(a, b string) int { return cmp.Or(cmp.Compare(values[b], values[a]), cmp.Compare(a, b)) })
	for _, item := range items[:min(k, len(items))] {
		r.Items = append(r.Items, fmt.Sprint(item, " ", values[item]))
	}
	return r
}

func TestTopEqualsABatchJob(t *testing.T) {
	onEachBackend(t, func(t tester) {
		for seed, test := range []struct {
			k, items int
			period   time.Duration
		}{{1, 4, 3 * time.Second}, {3, 12, 10 * time.Second}, {10, 30, 20 * time.Second}, {100, 300, 2 * time.Minute}} {
			inputs := randomInputs(uint64(seed), time.Second/10, func(r *rand.Rand) stock.TopInput {
				return stock.TopInput{Item: ring.TextOf(strconv.Itoa(r.IntN(test.items))), Value: float64(r.IntN(9) - 4)} // many ties
			})
			want := map[string][]ranking{}
			for _, w := range batchWindows(inputs, test.period, test.period) {
				greatest := map[string]float64{}
				for _, in := range w.records {
					if old, seen := greatest[in.Item.String()]; !seen || in.Value > old {
						greatest[in.Item.String()] = in.Value
					}
				}
				want[w.key] = append(want[w.key], batchRanking(w.start, w.end, greatest, test.k))
			}
			got := runToEnd[stock.TopOutput](t, fmt.Sprintf("use: top, tick: %v, params: {k: %d}", test.period, test.k), inputs)
			for key := range want {
				t.equal(rankings(got[key]), want[key])
			}
		}
	})
}

func TestTopRefusesBadValuesAndFreesIdleKeys(t *testing.T) {
	onEachBackend(t, func(t tester) {
		item := func(seconds float64, key string, value float64) message[stock.TopInput] {
			return message[stock.TopInput]{key, second(seconds), stock.TopInput{Item: ring.TextOf("x"), Value: value}}
		}
		got := run[stock.TopOutput](t, "use: top, tick: 1s, max_keys: 1", []message[stock.TopInput]{
			item(0, "a", math.Copysign(0, -1)), item(0, "a", math.NaN()), item(0, "a", math.Inf(1)), item(1, "b", 1),
		})
		got[1].failed(t, "value")
		got[2].failed(t, "value")
		t.equal(rankings([]stock.TopOutput{got[3].one(t)}), []ranking{{second(0), second(1), []string{"x 0"}}})
	})
}

func TestRekeyRefusesARecordThatLacksItsField(t *testing.T) {
	onEachBackend(t, func(t tester) {
		inputs := unkeyed(stock.RekeyInput{Value: math.NaN(), Count: 3}, stock.RekeyInput{Value: 2, Count: -1})
		values, counts := run[stock.TopInput](t, "use: rekey", inputs), run[stock.TopInput](t, "use: rekey, params: {count: true}", inputs)
		values[0].failed(t, "value")
		counts[1].failed(t, "count")
		t.equal([]float64{values[1].one(t).Value, counts[0].one(t).Value}, []float64{2, 3})
	})
}

func TestWindowRekeyAndTopRankTheKeys(t *testing.T) {
	onEachBackend(t, func(t tester) {
		for settings, measure := range map[string]func(stock.WindowOutput) float64{
			"rename: {value: sum}":  func(s stock.WindowOutput) float64 { return s.Sum },
			"params: {count: true}": func(s stock.WindowOutput) float64 { return float64(s.Count) },
		} {
			p, err := plan.Parse("test.yaml", []byte(`
name: test
topics: {inputs: {subject: in}, outputs: {subject: out}}
kernels:
  totals: {use: window, subscribes: [inputs], publishes: ["kernel:gather"], tick: 2s, params: {size: 6s}, max_keys: 3}
  gather: {use: rekey, publishes: ["kernel:rank"], `+settings+`}
  rank: {use: top, publishes: [outputs], tick: 2s, params: {k: 2}, max_keys: 1}
`), plan.Options{})
			if err != nil {
				t.Fatal(err)
			}
			inputs := randomInputs(1, time.Second/4, randomValue)
			totals := map[ring.Time]map[string]float64{}
			for _, w := range batchWindows(inputs, 6*time.Second, 2*time.Second) {
				if totals[w.end] == nil {
					totals[w.end] = map[string]float64{}
				}
				totals[w.end][w.key] = measure(summarise(w.start, w.end, w.records))
			}
			var want []ranking
			for _, end := range slices.Sorted(maps.Keys(totals)) {
				want = append(want, batchRanking(end.Add(-2*ring.Second), end, totals[end], 2))
			}
			t.equal(rankings(runPlanToEnd[stock.TopOutput](t, p, inputs)["all"]), want)
		}
	})
}
