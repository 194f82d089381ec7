package ringbus_test

import "github.com/ringbus/ringbus/ringkernel/ring"

type Purchase struct {
	Shop ring.Text `json:"shop"`
}

type Fee struct {
	Cents int64 `json:"cents"`
}

type Billed struct {
	Total int64 `json:"total"`
}

// Bill adds a shop's fee, so many times, to a customer's total.
//
//ring:kernel
type Bill struct {
	Times int64 `json:"times"`
	Fees  ring.Lookup[Fee]
	Out   ring.Out[Billed]
}

func (k *Bill) OnPurchase(c *ring.Context, s *Billed, in *Purchase) {
	fee, _ := k.Fees.Get(in.Shop)
	s.Total += k.Times * fee.Cents
	k.Out.Emit(c, *s)
}
