package partition

import "github.com/ringbus/ringbus/ringkernel/ring"

// Price is reference data.
type Price struct {
	Value int64 `json:"value"`
	Gone  bool  `ring:"deleted"`
}

// Bill is an order with the price that its key had.
type Bill struct {
	Value int64 `json:"value"`
	Price int64 `json:"price"`
	Gone  bool  `json:"gone"`
}

// Item is an order.
type Item struct {
	Value int64 `json:"value"`
}

// Pricing joins orders with prices.
//
//ring:kernel
type Pricing struct {
	Bills ring.Out[Bill]
}

type listed struct {
	Price int64
	Gone  bool
}

func (k *Pricing) OnPrice(_ *ring.Context, s *listed, in *Price) { s.Price, s.Gone = in.Value, in.Gone }

func (k *Pricing) OnItem(c *ring.Context, s *listed, in *Item) {
	k.Bills.Emit(c, Bill{Value: in.Value, Price: s.Price, Gone: s.Gone})
}
