package stock_test

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ringbus/ringbus/ringkernel/stock"
)

func TestCandleEqualsABatchJob(t *testing.T) {
	onEachBackend(t, func(t tester) {
		for seed := range uint64(2) {
			inputs := randomInputs(seed, time.Second/4, func(r *rand.Rand) stock.CandleInput {
				return stock.CandleInput{Price: eighths(r), Volume: float64(r.IntN(4))}
			})
			want := map[string][]stock.CandleOutput{}
			for _, w := range batchWindows(inputs, 3*time.Second, 3*time.Second) {
				first, last, turnover := w.records[0].Price, w.records[len(w.records)-1].Price, 0.0
				c := stock.CandleOutput{Start: w.start, End: w.end, Open: first, High: first, Low: first, Close: last, VWAP: last, Count: int64(len(w.records))}
				for _, trade := range w.records {
					c.High, c.Low, c.Volume, turnover = max(c.High, trade.Price), min(c.Low, trade.Price), c.Volume+trade.Volume, turnover+trade.Price*trade.Volume
				}
				if c.Volume > 0 {
					c.VWAP = turnover / c.Volume
				}
				want[w.key] = append(want[w.key], c)
			}
			t.equal(runToEnd[stock.CandleOutput](t, "use: candle, tick: 3s", inputs), want)
		}
	})
}

func TestCandleRefusesBadTradesAndFreesIdleKeys(t *testing.T) {
	onEachBackend(t, func(t tester) {
		trade := func(seconds float64, key string, price, volume float64) message[stock.CandleInput] {
			return message[stock.CandleInput]{key, second(seconds), stock.CandleInput{Price: price, Volume: volume}}
		}
		got := run[stock.CandleOutput](t, "use: candle, tick: 1s, max_keys: 1", []message[stock.CandleInput]{
			trade(0, "a", 0.1, 3), trade(0, "a", math.NaN(), 1), trade(0, "a", math.Inf(1), 0), trade(0, "a", 1e200, 1e200),
			trade(0, "a", 1, -1), trade(0, "a", 1, math.NaN()), trade(0, "a", 0, math.Inf(1)), trade(1, "b", 1, 1),
		})
		for i := range 3 {
			got[1+i].failed(t, "price must")
			got[4+i].failed(t, "volume must")
		}
		t.equal(got[7].one(t), stock.CandleOutput{Start: second(0), End: second(1), Open: 0.1, High: 0.1, Low: 0.1, Close: 0.1, Volume: 3, VWAP: 0.1, Count: 1})
	})
}
