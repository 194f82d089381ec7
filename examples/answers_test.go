package main

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/tools/vibration"
	"github.com/ringbus/ringbus/ringbustest"
)

func TestBearingFindsTheRateOfStrikesOnlyWhereThereAreSome(t *testing.T) {
	p := ringbustest.Start(t, "bearing/bearing.yaml")
	noise := rand.New(rand.NewPCG(2, 2))
	for hours := range 20 {
		for _, c := range []struct {
			strikeHz, damage float64
			want             string
		}{
			{vibration.OuterRaceHz, 0, "sound"},
			{vibration.OuterRaceHz, 0.5, "outer race fault"},
			{vibration.OuterRaceHz, 5, "outer race fault"},
			{vibration.InnerRaceHz, 0.5, "other fault"},
		} {
			p.Publish("vibration.pump", burst{hours, vibration.SampleHz, vibration.Burst(noise, c.strikeHz, c.damage)})
			if f := ringbustest.Next[finding](p, "condition.pump"); f.verdict() != c.want || f.Hours != hours {
				t.Errorf("%+v gave %+v, which is %q", c, f, f.verdict())
			}
		}
	}
}

// The prices 0.81 and 4.76 are those of the Black–Scholes formula. An American call on a
// share with no dividend is worth the European one, and a put that is deep in the money is exercised at once.
func TestOptionsGivesKnownPrices(t *testing.T) {
	p := ringbustest.Options{Tolerance: 0.005}.Start(t, "options/options.yaml")
	for price, c := range map[float64]contract{
		0.81: {Strike: 40},
		4.76: {Strike: 40, Call: true, American: true},
		38:   {Strike: 80, American: true},
	} {
		c.Spot, c.Rate, c.Vol, c.Years = 42, 0.1, 0.2, 0.5
		p.Request("quotes.ACME", c)
		p.Expect(ringbustest.Reply, map[string]float64{"price": price})
	}
}

func TestOrdersFillAtTheLatestPriceUntilItIsTooOld(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles a kernel")
	}
	p := ringbustest.Start(t, "orders/orders.yaml")
	const order = `{"id": "A1", "symbol": "ACME", "quantity": 4}`
	p.Publish("prices.GLOBEX", `{"price": 1}`)
	p.Publish("orders", order)
	p.ExpectDead("no price yet")

	p.Publish("prices.ACME", `[{"price": 10}, {"price": 2.5}]`)
	p.Advance(time.Minute)
	p.Publish("orders", order)
	p.Expect("fills.ACME", `{"id": "A1", "quantity": 4, "price": 2.5, "total": 10}`)

	p.Advance(time.Second)
	p.Publish("orders", order)
	p.ExpectDead("older than max_age")
	p.ExpectNothing()
}
