package stock_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/ringbus/ringbus/ringkernel/stock"
)

type (
	option = stock.OptionInput
	quote  = stock.OptionOutput
)

func price(t tester, steps int, options ...option) []result[quote] {
	t.Helper()
	return run[quote](t, fmt.Sprintf("use: option, params: {steps: %d}", steps), unkeyed(options...))
}

func wantQuote(t tester, o option, got result[quote], want quote, tolerance float64) {
	t.Helper()
	t.near(fmt.Sprintf("price of %+v", o), got.one(t).Price, want.Price, tolerance)
	t.near(fmt.Sprintf("delta of %+v", o), got.one(t).Delta, want.Delta, tolerance)
	t.near(fmt.Sprintf("gamma of %+v", o), got.one(t).Gamma, want.Gamma, tolerance)
}

func randomOption(random *rand.Rand) option {
	return option{
		Call: random.IntN(2) == 0, Spot: 100 * math.Exp(random.NormFloat64()/2), Strike: 100,
		Rate: 0.12*random.Float64() - 0.03, Yield: 0.12*random.Float64() - 0.03,
		Vol: 0.25 + random.Float64(), Years: 0.01 + 3*random.Float64(),
	}
}

// integrated prices a European option by summing its payoff over the normal density.
func integrated(o option) (sum float64) {
	const dz = 1.0 / 4096
	for z := -12.0; z < 12; z += dz {
		end := o.Spot * math.Exp((o.Rate-o.Yield-o.Vol*o.Vol/2)*o.Years+o.Vol*math.Sqrt(o.Years)*z)
		sum += payoff(o, end) * math.Exp(-z*z/2) * dz
	}
	return sum * math.Exp(-o.Rate*o.Years) / math.Sqrt(2*math.Pi)
}

func payoff(o option, spot float64) float64 {
	if o.Call {
		return max(spot-o.Strike, 0)
	}
	return max(o.Strike-spot, 0)
}

func TestEuropeanPriceGreeksAndParity(t *testing.T) {
	onEachBackend(t, func(t tester) {
		random := rand.New(rand.NewPCG(3, 4))
		const bump = 0.01
		var options []option
		for range 20 {
			o := randomOption(random)
			below, above, other := o, o, o
			below.Spot, above.Spot, other.Call = o.Spot-bump, o.Spot+bump, !o.Call
			options = append(options, o, below, above, other)
		}
		got := price(t, 512, options...)
		for i := 0; i < len(options); i += 4 {
			o, mid, below, above := options[i], got[i].one(t).Price, got[i+1].one(t).Price, got[i+2].one(t).Price
			wantQuote(t, o, got[i], quote{integrated(o), (above - below) / (2 * bump), (above - 2*mid + below) / (bump * bump)}, 1e-6)
			forward := o.Spot*math.Exp(-o.Yield*o.Years) - o.Strike*math.Exp(-o.Rate*o.Years)
			if !o.Call {
				forward = -forward
			}
			t.near("parity", mid-got[i+3].one(t).Price, forward, 1e-12)
		}
	})
}

// wholeTree is the textbook's tree: every node, in money.
func wholeTree(o option, steps int) (q quote) {
	dt := o.Years / float64(steps)
	move := o.Vol * math.Sqrt(dt)
	p := (math.Exp((o.Rate-o.Yield)*dt) - math.Exp(-move)) / (math.Exp(move) - math.Exp(-move))
	discount := math.Exp(-o.Rate * dt)
	spots := make([]float64, 2*steps+1)
	for i := range spots {
		spots[i] = o.Spot * math.Exp(move*float64(i-steps))
	}
	values := make([]float64, steps+2)
	for n := steps; n >= 0; n-- {
		s := spots[steps-n:]
		for j := range n + 1 {
			values[j] = max(discount*(p*values[j+1]+(1-p)*values[j]), payoff(o, s[2*j]))
		}
		switch n {
		case 2:
			q.Gamma = ((values[2]-values[1])/(s[4]-s[2]) - (values[1]-values[0])/(s[2]-s[0])) / ((s[4] - s[0]) / 2)
		case 1:
			q.Delta = (values[1] - values[0]) / (s[2] - s[0])
		}
	}
	q.Price = values[0]
	return q
}

func TestAmericanMatchesTheWholeTree(t *testing.T) {
	onEachBackend(t, func(t tester) {
		for _, steps := range sizes(1, 2, 3, 4, 5, 64, 65, 66, 129, 512, 2047, 2048) {
			random := rand.New(rand.NewPCG(uint64(steps), 5))
			skew := 0.1 / math.Sqrt(float64(steps)) / 0.98 // a vol at which one move has a chance of 99%
			options := []option{
				{Spot: 91, Strike: 100, Yield: 0.1, Vol: skew, Years: 1},
				{Spot: 110, Strike: 100, Rate: -0.1, Vol: skew, Years: 1},
				{Spot: 99, Strike: 100, Rate: 0.1, Vol: skew, Years: 1},
				{Call: true, Spot: 91, Strike: 100, Rate: 0.1, Vol: skew, Years: 1},
				{Spot: 90, Strike: 100, Rate: -0.01, Yield: -0.04, Vol: 0.1, Years: 2}, // exercised between two boundaries
				{Call: true, Spot: 100, Strike: 100, Yield: 0.02, Vol: 3, Years: 10},
				{Spot: 1, Strike: 100, Rate: 0.05, Vol: 0.2, Years: 1},
				{Spot: 1e4, Strike: 100, Rate: 0.05, Vol: 0.2, Years: 1},
			}
			for range 6 {
				options = append(options, randomOption(random))
			}
			for i := range options {
				options[i].American = true
			}
			for i, r := range price(t, steps, options...) {
				wantQuote(t, options[i], r, wholeTree(options[i], steps), 1e-8)
			}
		}
	})
}

// Without dividends a call is never exercised early, so its tree must tend to the closed form.
func TestTreeConvergesToTheEuropeanQuote(t *testing.T) {
	withTeams(t, func(t tester) {
		european := option{Call: true, Spot: 100, Strike: 100, Rate: 0.05, Vol: 0.2, Years: 1}
		american := european
		american.American = true
		for _, steps := range []int{32, 256, 2048} {
			got := price(t, steps, european, american)
			wantQuote(t, american, got[1], got[0].one(t), 2.1/float64(steps))
		}
	})
}

// Table 1 of Longstaff and Schwartz, "Valuing American Options by Simulation" (2001).
// Its puts can be exercised only 50 times a year, which takes up to a cent off them.
func TestPublishedAmericanPuts(t *testing.T) {
	onEachBackend(t, func(t tester) {
		var options []option
		published := [][3]float64{{0.2, 1, 4.478}, {0.2, 2, 4.840}, {0.4, 1, 7.101}, {0.4, 2, 8.508}}
		for _, row := range published {
			options = append(options, option{American: true, Spot: 36, Strike: 40, Rate: 0.06, Vol: row[0], Years: row[1]})
		}
		for i, r := range price(t, 2048, options...) {
			t.near("price", r.one(t).Price, published[i][2]+0.005, 0.005)
		}
	})
}

func TestOptionAtItsLimits(t *testing.T) {
	cases := map[option]quote{
		{Call: true, Spot: 110, Strike: 100, Vol: 0.2}:                             {10, 1, 0},
		{American: true, Spot: 90, Strike: 100, Rate: 0.05}:                        {10, -1, 0},
		{Spot: 110, Strike: 100, Vol: 0.2}:                                         {},
		{Call: true, Spot: 100, Strike: 100}:                                       {0, 0.5, 0},
		{Call: true, Spot: 100, Strike: 100, Rate: math.Ln2, Years: 1}:             {50, 1, 0},
		{Spot: 100, Strike: 100, Yield: math.Ln2, Years: 1}:                        {50, -0.5, 0},
		{Call: true, Spot: 100, Strike: 100, Vol: 1e3, Years: 1}:                   {100, 1, 0},
		{Call: true, American: true, Spot: 100, Strike: 100, Vol: 3.2, Years: 100}: {100, 1, 0}, // its top node is e^1448
		{American: true, Spot: 100, Strike: 100, Vol: 3.2, Years: 100}:             {100, 0, 0},
	}
	onEachBackend(t, func(t tester) {
		for _, steps := range []int{64, 200, 2048} {
			var options []option
			for o := range cases {
				options = append(options, o)
			}
			for i, r := range price(t, steps, options...) {
				wantQuote(t, options[i], r, cases[options[i]], 1e-9)
			}
		}
	})
}

func TestOptionRefusals(t *testing.T) {
	cases := []struct {
		spoil func(*option)
		cause string
	}{
		{func(o *option) { o.Spot = 0 }, "spot must"},
		{func(o *option) { o.Spot = math.NaN() }, "spot must"},
		{func(o *option) { o.Strike = -1 }, "strike must"},
		{func(o *option) { o.Rate = math.Inf(1) }, "rate must"},
		{func(o *option) { o.Yield = math.NaN() }, "yield must"},
		{func(o *option) { o.Vol = -0.2 }, "vol must"},
		{func(o *option) { o.Years = -1 }, "years must"},
		{func(o *option) { o.Vol = 0.002 }, "vol is too low"},
		{func(o *option) { o.Vol, o.Call = 0.002, true }, "vol is too low"},
		{func(o *option) { o.Vol, o.Rate = 0, 0 }, "vol is too low"},
		{func(o *option) { o.Vol = 33 }, "vol is too high"},
		{func(o *option) { o.Rate, o.Yield = -1000, -1000 }, "too extreme"},
		{func(o *option) { o.Rate, o.American = -1000, false }, "too extreme"},
	}
	var options []option
	for _, c := range cases {
		o := option{American: true, Spot: 100, Strike: 100, Rate: 0.05, Vol: 0.2, Years: 1}
		c.spoil(&o)
		options = append(options, o)
	}
	onEachBackend(t, func(t tester) {
		for i, r := range price(t, 512, options...) {
			r.failed(t, cases[i].cause)
		}
	})
}
