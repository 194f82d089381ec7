package bench

import "github.com/ringbus/ringbus/ringkernel/ring"

// ShopReading is a reading that names a shop.
type ShopReading struct {
	Value float64   `json:"value"`
	Shop  ring.Text `json:"shop"`
}

// Shop is a row of the lookup.
type Shop struct {
	Offset  float64 `json:"offset"`
	Limit   float64 `json:"limit"`
	Opened  int64   `json:"opened"`
	Version int64   `json:"version"`
}

// ShopMean is a reading with its shop's offset, and the mean of those.
type ShopMean struct {
	Value float64 `json:"value"`
	Mean  float64 `json:"mean"`
}

type shopAverage struct {
	Mean    float64
	Started bool
}

// ShopEWMA is the stock kernel ewma with one Get, whose row shows in its result.
//
//ring:kernel
type ShopEWMA struct {
	Alpha float64 `json:"alpha"`
	Shops ring.Lookup[Shop]
	Out   ring.Out[ShopMean]
}

// OnShopReading averages a reading.
func (k *ShopEWMA) OnShopReading(c *ring.Context, s *shopAverage, in *ShopReading) {
	shop, _ := k.Shops.Get(in.Shop)
	value := in.Value + shop.Offset
	if s.Mean += k.Alpha * (value - s.Mean); !s.Started {
		s.Mean, s.Started = value, true
	}
	k.Out.Emit(c, ShopMean{Value: value, Mean: s.Mean})
}
