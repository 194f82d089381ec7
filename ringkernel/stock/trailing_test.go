package stock_test

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ringbus/ringbus/ringkernel/ring"
	"github.com/ringbus/ringbus/ringkernel/stock"
)

func TestTrailingEqualsABatchJob(t *testing.T) {
	const span = 20 * ring.Second
	onEachBackend(t, func(t tester) {
		for seed := range uint64(2) {
			// Sizes differ widely, so the sums agree only if they are added in the same order and nothing is subtracted.
			inputs := randomInputs(seed, time.Second/4, func(r *rand.Rand) stock.Value { return stock.Value{Value: math.Ldexp(r.NormFloat64(), r.IntN(80))} })
			got := run[stock.TrailingOutput](t, "use: trailing, params: {span: 20s}, ttl: 20s", inputs)
			for i, m := range inputs {
				want := stock.TrailingOutput{Value: m.record.Value, Exact: true}
				for _, earlier := range inputs[:i+1] {
					if earlier.key == m.key && m.now.Sub(earlier.now) < span {
						want.Count, want.Sum = want.Count+1, want.Sum+earlier.record.Value
					}
				}
				want.Mean = want.Sum / float64(want.Count)
				t.equal(got[i].one(t), want)
			}
		}
	})
}

// Package ring tests how a burst is rounded. This checks that every backend rounds it as that package does.
func TestTrailingSurvivesABurst(t *testing.T) {
	withTeams(t, func(t tester) {
		r := rand.New(rand.NewPCG(1, 0))
		var inputs []message[stock.Value]
		for i := range 3000 {
			inputs = append(inputs, at(float64(i)/1000, "hot", r.NormFloat64()))
		}
		inputs = append(inputs, at(3, "hot", math.NaN()), at(3, "hot", 1e151), at(4, "hot", 7))
		got := run[stock.TrailingOutput](t, "use: trailing, params: {span: 1s}", inputs)
		var values ring.Trailing
		for i, m := range inputs[:3000] {
			values.Add(m.now, ring.Second, m.record.Value)
			last := values.Last(m.now, ring.Second)
			t.equal(got[i].one(t), stock.TrailingOutput{Value: m.record.Value, Count: last.Count, Sum: last.Sum, Mean: last.Mean, Exact: last.Exact})
		}
		got[3000].failed(t, "value")
		got[3001].failed(t, "value")
		t.equal(got[3002].one(t), stock.TrailingOutput{Value: 7, Count: 1, Sum: 7, Mean: 7, Exact: true})
	})
}
