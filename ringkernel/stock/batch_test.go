package stock_test

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/ringkernel/ring"
	"github.com/ringbus/ringbus/ringkernel/stock"
)

// This file helps to compare a kernel with a batch computation over the same records.

// randomInputs returns records of three keys, sorted by time. Times are whole multiples of step, so that many fall on a
// boundary or on each other, with a few long silences. Even seeds start at the Unix epoch itself.
func randomInputs[In any](seed uint64, step time.Duration, record func(*rand.Rand) In) (inputs []message[In]) {
	r, now := rand.New(rand.NewPCG(seed, 0)), epoch*ring.Time(seed%2)
	for range 600 {
		inputs = append(inputs, message[In]{string(rune('a' + r.IntN(3))), now, record(r)})
		steps := r.IntN(4)
		if r.IntN(50) == 0 {
			steps = r.IntN(60)
		}
		now += ring.Time(steps) * ring.Time(step)
	}
	return inputs
}

// eighths returns a number whose sums and products are exact, so the order of adding cannot matter.
func eighths(r *rand.Rand) float64 { return float64(r.IntN(400)-100) / 8 }

// runToEnd takes inputs through a kernel, lets two minutes pass, and returns each key's results. None may be a dead letter.
func runToEnd[Out, In any](t tester, settings string, inputs []message[In]) map[string][]Out {
	t.Helper()
	p, err := lint(settings + ", max_keys: 3") // with so few, a tick is quick even on the GPU emulator
	if err != nil {
		t.Fatal(err)
	}
	return runPlanToEnd[Out](t, p, inputs)
}

func runPlanToEnd[Out, In any](t tester, p *plan.Plan, inputs []message[In]) map[string][]Out {
	t.Helper()
	end := conformance.Input{Now: inputs[len(inputs)-1].now.Add(2 * ring.Minute)}
	results := map[string][]Out{}
	for _, out := range conformance.Run(t, t.backend, p.Stages[0].Graph, append(records(p, inputs), end)) {
		t.equal(out.Fault, "")
		results[out.Key] = append(results[out.Key], conformance.As[Out](out.Record))
	}
	return results
}

func randomValue(r *rand.Rand) stock.Value { return stock.Value{Value: eighths(r)} }

func summarise(start, end ring.Time, values []stock.Value) stock.WindowOutput {
	s := stock.WindowOutput{Start: start, End: end, Min: values[0].Value, Max: values[0].Value}
	for _, v := range values {
		s.Count++
		s.Sum, s.Min, s.Max = s.Sum+v.Value, min(s.Min, v.Value), max(s.Max, v.Value)
	}
	s.Mean = s.Sum / float64(s.Count)
	return s
}

// keyedWindow is the records of one key in one window.
type keyedWindow[In any] struct {
	key        string
	start, end ring.Time
	records    []In
}

// batchWindows puts each record in every window that holds it, and returns the windows in the order of their ends.
func batchWindows[In any](inputs []message[In], size, hop time.Duration) []*keyedWindow[In] {
	type id struct {
		key string
		end ring.Time
	}
	windows := map[id]*keyedWindow[In]{}
	for _, m := range inputs {
		for end := (m.now/ring.Time(hop) + 1) * ring.Time(hop); end-ring.Time(size) <= m.now; end += ring.Time(hop) {
			w := cmp.Or(windows[id{m.key, end}], &keyedWindow[In]{key: m.key, start: end - ring.Time(size), end: end})
			w.records, windows[id{m.key, end}] = append(w.records, m.record), w
		}
	}
	return slices.SortedFunc(maps.Values(windows), func(a, b *keyedWindow[In]) int { return cmp.Compare(a.end, b.end) })
}
