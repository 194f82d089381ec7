package kernels

import "github.com/ringbus/ringbus/ringkernel/ring"

type Reading struct {
	Value float64 `json:"value"`
}

// Enrich gives the row of a record's key.
//
//ring:kernel
type Enrich struct {
	Shops ring.Lookup[Reading] `json:"shops"`
	Out   ring.Out[Reading]
}

func (k *Enrich) OnValue(c *ring.Context, in *Reading) {
	row, _ := k.Shops.Get(c.Key())
	k.Out.Emit(c, row)
}

type Fee struct {
	Fee float64 `json:"fee"`
}

// Fees is like Enrich, with another row.
//
//ring:kernel
type Fees struct {
	Shops ring.Lookup[Fee] `json:"shops"`
	Out   ring.Out[Reading]
}

func (k *Fees) OnValue(c *ring.Context, in *Reading) {
	row, _ := k.Shops.Get(c.Key())
	k.Out.Emit(c, Reading{Value: row.Fee})
}
