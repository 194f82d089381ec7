package worker_test

import "github.com/ringbus/ringbus/ringkernel/ring"

// Purchase is a record that names a shop.
type Purchase struct {
	Shop ring.Text `json:"shop"`
}

// ShopRow is a row of a lookup.
type ShopRow struct {
	Risk int32 `json:"risk"`
}

// WiderRow is ShopRow in a later version.
type WiderRow struct {
	Tier int32 `json:"tier"`
	Risk int64 `json:"risk"`
}

// Risked is a purchase with what its shop's row says. Risk is -1 if there is no row.
type Risked struct {
	Shop ring.Text `json:"shop"`
	Risk int64     `json:"risk"`
	Sum  int64     `json:"sum"` // of the key's risks so far
}

type riskSum struct{ Sum int64 }

//ring:kernel
type Enrich struct {
	Shops ring.Lookup[ShopRow]
	Out   ring.Out[Risked]
}

func (k *Enrich) OnPurchase(c *ring.Context, s *riskSum, in *Purchase) {
	risk := int64(-1)
	if shop, found := k.Shops.Get(in.Shop); found {
		risk = int64(shop.Risk)
	}
	s.Sum += risk
	k.Out.Emit(c, Risked{Shop: in.Shop, Risk: risk, Sum: s.Sum})
}

//ring:kernel
type EnrichWider struct {
	Shops ring.Lookup[WiderRow]
	Out   ring.Out[Risked]
}

func (k *EnrichWider) OnPurchase(c *ring.Context, s *riskSum, in *Purchase) {
	shop, _ := k.Shops.Get(in.Shop)
	k.Out.Emit(c, Risked{Shop: in.Shop, Risk: 1000*int64(shop.Tier) + shop.Risk, Sum: s.Sum})
}

//ring:kernel
type Unenriched struct{ Out ring.Out[Risked] }

func (k *Unenriched) OnPurchase(c *ring.Context, s *riskSum, in *Purchase) {
	k.Out.Emit(c, Risked{Shop: in.Shop, Risk: -1, Sum: s.Sum})
}

// ShopChange is a row, or its delete.
type ShopChange struct {
	Gone bool  `ring:"deleted"`
	Risk int32 `json:"risk"`
}

//ring:kernel
type DoubleRisk struct{ Out ring.Out[ShopChange] }

func (k *DoubleRisk) OnShopChange(c *ring.Context, in *ShopChange) {
	k.Out.Emit(c, ShopChange{Gone: in.Gone, Risk: 2 * in.Risk})
}
