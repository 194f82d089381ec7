package stock_test

import (
	"fmt"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/ringbus/ringbus/ringkernel/ring"
	"github.com/ringbus/ringbus/ringkernel/stock"
)

func second(n float64) ring.Time { return epoch + ring.Time(n*1e9) }

func at(seconds float64, key string, value float64) message[stock.Value] {
	return message[stock.Value]{key: key, now: second(seconds), record: stock.Value{Value: value}}
}

func TestWindowReportsEachPeriodThatHadInput(t *testing.T) {
	onEachBackend(t, func(t tester) {
		got := run[stock.WindowOutput](t, "use: window, tick: 10s", []message[stock.Value]{
			at(3, "a", -2), at(4, "a", math.NaN()), at(9.999, "a", -4),
			at(10, "a", 0.1), at(11, "a", 0.1), at(12, "a", 0.1), at(13, "b", math.Inf(1)),
			at(45, "b", 1e308), at(46, "b", 1e308),
			at(1e6, "c", 0), // so much later that ticks are skipped
		})
		for _, i := range []int{1, 6, 8} {
			got[i].failed(t, "value")
		}
		var windows []stock.WindowOutput
		for _, r := range got {
			windows = append(windows, r.outputs...)
		}
		t.equal(windows, []stock.WindowOutput{
			{Start: second(0), End: second(10), Count: 2, Sum: -6, Min: -4, Max: -2, Mean: -3},
			{Start: second(10), End: second(20), Count: 3, Sum: 0.30000000000000004, Min: 0.1, Max: 0.1, Mean: 0.1},
			{Start: second(40), End: second(50), Count: 1, Sum: 1e308, Min: 1e308, Max: 1e308, Mean: 1e308},
		})
	})
}

func TestTheShortestTTLKeepsAValueFromThePeriodsFirstInstant(t *testing.T) {
	onEachBackend(t, func(t tester) {
		got := run[stock.WindowOutput](t, "use: window, tick: 10s, ttl: 10.000000001s", []message[stock.Value]{at(0, "a", 7), at(1e6, "b", 0)})
		t.equal(got[1].one(t), stock.WindowOutput{Start: second(0), End: second(10), Count: 1, Sum: 7, Min: 7, Max: 7, Mean: 7})
	})
}

func TestWindowFreesIdleKeys(t *testing.T) {
	onEachBackend(t, func(t tester) {
		var inputs []message[stock.Value]
		for i := range 401 {
			inputs = append(inputs, at(float64(i)/4, strconv.Itoa(i), 1))
		}
		windows := 0
		for _, r := range run[stock.WindowOutput](t, "use: window, tick: 1s, max_keys: 4", inputs) {
			t.equal(r.fault, "")
			windows += len(r.outputs)
		}
		t.equal(windows, 400)
	})
}

func TestWindowEqualsABatchJob(t *testing.T) {
	onEachBackend(t, func(t tester) {
		for seed, size := range []time.Duration{0, time.Second, 2 * time.Second, 7 * time.Second, stock.MaxPanes * time.Second, 5 * time.Second} {
			settings := "use: window, tick: 1s"
			if size > 0 {
				settings += fmt.Sprintf(", params: {size: %v}, ttl: %v", size, size+1)
			}
			inputs := randomInputs(uint64(seed), time.Second/4, randomValue)
			want := map[string][]stock.WindowOutput{}
			for _, w := range batchWindows(inputs, max(size, time.Second), time.Second) {
				want[w.key] = append(want[w.key], summarise(w.start, w.end, w.records))
			}
			t.equal(runToEnd[stock.WindowOutput](t, settings, inputs), want)
		}
	})
}

func TestAHoppingWindowHoldsItsMostPanes(t *testing.T) {
	onEachBackend(t, func(t tester) {
		var inputs []message[stock.Value]
		for i := range 2 * stock.MaxPanes {
			inputs = append(inputs, at(float64(i), "a", 1))
		}
		got := runToEnd[stock.WindowOutput](t, "use: window, tick: 1s, params: {size: 2m}", inputs)["a"]
		t.equal(len(got), 3*stock.MaxPanes-1)
		t.equal(got[200].Count, int64(stock.MaxPanes))
	})
}

func TestAHoppingWindowRefusesBadValuesAndFreesIdleKeys(t *testing.T) {
	onEachBackend(t, func(t tester) {
		got := run[stock.WindowOutput](t, "use: window, tick: 1s, params: {size: 2s}, max_keys: 1", []message[stock.Value]{
			at(0, "a", 1e306), at(0, "a", 1e306), at(0, "a", math.NaN()), at(1, "a", 1), at(3, "b", 0),
		})
		got[1].failed(t, "sum")
		got[2].failed(t, "value")
		t.equal(got[4].fault, "")
		t.equal(got[4].outputs, []stock.WindowOutput{
			{Start: second(0), End: second(2), Count: 2, Sum: 1e306, Min: 1, Max: 1e306, Mean: 5e305},
			{Start: second(1), End: second(3), Count: 1, Sum: 1, Min: 1, Max: 1, Mean: 1}, // no trace of the large value
		})
	})
}
