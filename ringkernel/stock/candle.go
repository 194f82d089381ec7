package stock

import (
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Candle gives each key's open, high, low, close, volume and VWAP for every tick period in which it had trades.
//
//ring:kernel
type Candle struct {
	Out ring.Out[candleOutput]
}

type candleInput struct {
	Price  float64 `json:"price"`
	Volume float64 `json:"volume" ring:"default=1"`
}

type candleOutput struct {
	Start  ring.Time `json:"start"`
	End    ring.Time `json:"end"`
	Open   float64   `json:"open"`
	High   float64   `json:"high"`
	Low    float64   `json:"low"`
	Close  float64   `json:"close"`
	Volume float64   `json:"volume"`
	VWAP   float64   `json:"vwap"`
	Count  int64     `json:"count"`
}

// candleState holds its own bounds, since the tick that closes it may be a later one.
type candleState struct {
	Start, End             ring.Time
	Count                  int64 // 0 while no candle is open
	Open, High, Low, Close float64
	Volume                 float64
	Turnover               float64 // the sum of price times volume
}

// OnTrade adds a trade to the candle that holds its time.
func (k *Candle) OnTrade(c *ring.Context, s *candleState, in *candleInput) {
	start := c.Now() - c.Now()%ring.Time(c.Period())
	open := c.Now() < s.End
	volume, turnover := in.Volume, float64(in.Price*in.Volume) // the conversion forbids a fused multiply-add
	if open {
		volume, turnover = s.Volume+volume, s.Turnover+turnover
	}
	switch {
	case !(in.Volume >= 0 && volume <= math.MaxFloat64):
		c.Fail("volume must be finite and not negative, and so must the candle's")
		return
	case !(math.Abs(turnover) <= math.MaxFloat64): // infinity times zero is NaN, so no such price passes
		c.Fail("price must be finite, and so must the candle's sum of price times volume")
		return
	case !open:
		k.report(c, s)
		*s = candleState{Start: start, End: start.Add(c.Period()), Open: in.Price, High: in.Price, Low: in.Price}
	}
	s.Count++
	s.High, s.Low, s.Close = max(s.High, in.Price), min(s.Low, in.Price), in.Price
	s.Volume, s.Turnover = volume, turnover
}

// Tick reports the candle and frees its key, so idle keys take no room.
func (k *Candle) Tick(c *ring.Context, s *candleState) {
	if c.Now() >= s.End {
		k.report(c, s)
		c.Forget()
	}
}

func (k *Candle) report(c *ring.Context, s *candleState) {
	if s.Count == 0 {
		return
	}
	vwap := s.Close
	if s.Volume > 0 {
		vwap = min(max(s.Turnover/s.Volume, s.Low), s.High) // rounding could leave it just outside
	}
	k.Out.Emit(c, candleOutput{
		Start: s.Start, End: s.End, Open: s.Open, High: s.High, Low: s.Low, Close: s.Close,
		Volume: s.Volume, VWAP: vwap, Count: s.Count,
	})
}
