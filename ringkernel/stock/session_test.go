package stock_test

import (
	"math"
	"testing"
	"time"

	"github.com/ringbus/ringbus/ringkernel/ring"
	"github.com/ringbus/ringbus/ringkernel/stock"
)

func TestSessionEqualsABatchJobWhateverTheTick(t *testing.T) {
	const gap = 2 * ring.Second
	onEachBackend(t, func(t tester) {
		for seed, timers := range []string{"", ", tick: 700ms, ttl: 2.701s", ", tick: 2s", ", tick: 1m"} {
			inputs := randomInputs(uint64(seed), time.Second/4, randomValue)
			runs := map[string][][]message[stock.Value]{}
			for _, m := range inputs {
				own := runs[m.key]
				if n := len(own); n == 0 || m.now.Sub(own[n-1][len(own[n-1])-1].now) >= gap {
					own = append(own, nil)
				}
				own[len(own)-1], runs[m.key] = append(own[len(own)-1], m), own
			}
			want := map[string][]stock.SessionOutput{}
			for key, own := range runs {
				for _, run := range own {
					var values []stock.Value
					for _, m := range run {
						values = append(values, m.record)
					}
					last := run[len(run)-1].now
					s := summarise(run[0].now, last.Add(gap), values)
					want[key] = append(want[key], stock.SessionOutput{Start: s.Start, End: s.End, Last: last, Count: s.Count, Sum: s.Sum, Min: s.Min, Max: s.Max, Mean: s.Mean})
				}
			}
			t.equal(runToEnd[stock.SessionOutput](t, "use: session, params: {gap: 2s}"+timers, inputs), want)
		}
	})
}

func TestABadValueDoesNotExtendASession(t *testing.T) {
	onEachBackend(t, func(t tester) {
		got := run[stock.SessionOutput](t, "use: session, params: {gap: 10s}, max_keys: 1", []message[stock.Value]{
			at(0.5, "a", 1e308), at(5, "a", math.NaN()), at(6, "a", 1e308), at(11, "b", 1),
		})
		got[1].failed(t, "value")
		got[2].failed(t, "sum")
		t.equal(got[3].one(t), stock.SessionOutput{Start: second(0.5), End: second(10.5), Last: second(0.5), Count: 1, Sum: 1e308, Min: 1e308, Max: 1e308, Mean: 1e308})
	})
}
