package ring

import (
	"math"
	"math/rand/v2"
	"testing"
)

type timedValue struct {
	at    Time
	value float64
}

// summarise is the batch computation: it keeps every value.
func summarise(values []timedValue, now Time, span Duration) (count int64, sum float64) {
	for _, v := range values {
		if now.Sub(v.at) < span {
			count, sum = count+1, sum+v.value
		}
	}
	return count, sum
}

func TestTrailingIsExactOrWithinAHundredthOfItsSpan(t *testing.T) {
	rounded := 0
	for seed, span := range []Duration{1, 99, 100, 101, 199, 1000, 12345, Hour} {
		r := rand.New(rand.NewPCG(uint64(seed), 0))
		var trailing Trailing
		var values []timedValue
		now, perSpan, lastBurst := Time(0), 1.0, Time(math.MinInt32)-Time(Hour)
		for i := range 3000 {
			if i%500 == 0 {
				perSpan = []float64{5000, 20, 130, 400, 100, 1}[i/500]
			}
			values = append(values, timedValue{now, float64(r.IntN(100))}) // whole numbers, so that no sum rounds
			trailing.Add(now, span, values[i].value)
			if count, _ := summarise(values, now, span); count > trailingEntries {
				lastBurst = now
			}
			for _, asked := range []Duration{span, span/3 + 1} {
				got := trailing.Last(now, asked)
				count, sum := summarise(values, now, asked)
				most, _ := summarise(values, now, asked+span/100)
				_, latest := summarise(values[len(values)-int(got.Count):], now, math.MaxInt64)
				switch {
				case got.Count < count || got.Count > most || got.Sum != latest || got.Mean != got.Sum/float64(got.Count):
					t.Fatalf("span %d, value %d: got %+v, want the latest %d to %d values", span, i, got, count, most)
				case got.Exact != (got.Count == count && got.Sum == sum):
					t.Fatalf("span %d, value %d: got %+v, but the exact count is %d", span, i, got, count)
				case !got.Exact && now.Sub(lastBurst) >= span:
					t.Fatalf("span %d, value %d: rounded with no burst in the span", span, i)
				case !got.Exact:
					rounded++
				}
			}
			now += Time(r.ExpFloat64()*float64(span)/perSpan + r.Float64())
		}
	}
	if rounded == 0 {
		t.Error("no summary was rounded")
	}
}

func TestTrailing(t *testing.T) {
	var trailing Trailing
	expect := func(what string, now Time, span Duration, want TrailingSummary) {
		t.Helper()
		if got := trailing.Last(now, span); got != want {
			t.Errorf("%s: got %+v, want %+v", what, got, want)
		}
	}
	expect("empty", 0, 10, TrailingSummary{Exact: true})
	trailing.Add(0, 10, math.NaN())
	trailing.Add(5, 10, 1e300)
	trailing.Add(15, 10, 1)
	expect("values that left leave no trace", 15, 10, TrailingSummary{1, 1, 1, true})
	expect("a span that reaches a value that left", 15, 11, TrailingSummary{1, 1, 1, false})
	trailing.Add(3, 10, 2)
	expect("an earlier time counts as the latest", 24, 10, TrailingSummary{2, 3, 1.5, true})
	expect("all too old", 25, 10, TrailingSummary{Exact: true})
}
