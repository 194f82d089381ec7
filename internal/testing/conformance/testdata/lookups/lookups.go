// Package lookups holds kernels that read lookups, with rows of each alignment.
package lookups

import "github.com/ringbus/ringbus/ringkernel/ring"

type Shop struct {
	Risk float64 `json:"risk"`
	Tier int16   `json:"tier"`
}

type Flag struct {
	On    bool  `json:"on"`
	Level int16 `json:"level"`
}

type Vector struct {
	Name   ring.Text   `json:"name"`
	Values [70]float32 `json:"values"`
}

type Payment struct {
	Amount int64     `json:"amount"`
	Shop   ring.Text `json:"shop"`
}

// Edit is a Flag with a level that may not fit.
type Edit struct {
	Level int64 `json:"level"`
	On    bool  `json:"on"`
}

// Editor changes flags from within the stage, in the same origins as its payments.
//
//ring:kernel
type Editor struct {
	Edits    ring.Out[Edit]
	Payments ring.Out[Payment]
}

func (k *Editor) OnPayment(c *ring.Context, in *Payment) {
	k.Payments.Emit(c, *in)
	if in.Amount%3 == 0 {
		k.Edits.Emit(c, Edit{Level: in.Amount * 40, On: true})
		k.Edits.EmitKey(c, in.Shop, Edit{Level: in.Amount})
	}
}

type Card struct {
	Total float64
	Last  ring.Text
}

type Scored struct {
	Shop, Listed    Shop
	Flag            Flag
	Total           float64
	Found, IsListed bool
}

//ring:kernel
type Enrich struct {
	Shops  ring.Lookup[Shop]
	Flags  ring.Lookup[Flag]
	Listed ring.Lookup[Shop]
	Out    ring.Out[Scored]
}

func (k *Enrich) flag(key ring.Text) (Flag, bool) { return k.Flags.Get(key) }

func (k *Enrich) OnPayment(c *ring.Context, s *Card, in *Payment) {
	var out Scored
	out.Shop, out.Found = k.Shops.Get(in.Shop)
	out.Listed, out.IsListed = k.Listed.Get(c.Key())
	out.Flag, _ = k.flag(in.Shop)
	s.Total, s.Last = s.Total+out.Shop.Risk, in.Shop
	out.Total = s.Total
	k.Out.Emit(c, out)
	if out.Shop.Tier%7 == 6 {
		c.Fail("the shop is closed")
	}
}

func (k *Enrich) Tick(c *ring.Context, s *Card) {
	if shop, found := k.Shops.Get(s.Last); found {
		k.Out.Emit(c, Scored{Shop: shop, Found: true, Total: s.Total})
	}
}

type Score struct {
	Name  ring.Text
	Sum   float64
	Tiers [12]int16
}

// Basket reads lookups in its leader and in its team's loops.
//
//ring:kernel threads=4
type Basket struct {
	Vectors ring.Lookup[Vector]
	Shops   ring.Lookup[Shop]
	Out     ring.Out[Score]
}

func (k *Basket) tier(key ring.Text) int16 {
	shop, _ := k.Shops.Get(key)
	return shop.Tier
}

func (k *Basket) OnPayment(c *ring.Context, in *Payment) {
	own, _ := k.Vectors.Get(c.Key())
	keys := [4]ring.Text{c.Key(), in.Shop, own.Name, ring.TextOf("1")}
	out := Score{Name: own.Name}
	c.For(len(out.Tiers), func(i int) { out.Tiers[i] = k.tier(keys[i%4]) + int16(i) })
	out.Sum = c.Sum(len(own.Values), func(i int) float64 {
		other, found := k.Vectors.Get(keys[i%4])
		if !found {
			return 1
		}
		return float64(other.Values[i] - own.Values[i])
	})
	k.Out.Emit(c, out)
}

// Rate gets a shop's row. A payment with a negative amount makes it do so until that has counted up to zero.
//
//ring:kernel
type Rate struct {
	Shops ring.Lookup[Shop]
	Out   ring.Out[Shop]
}

func (k *Rate) OnPayment(c *ring.Context, in *Payment) {
	shop, _ := k.Shops.Get(in.Shop)
	for i := in.Amount; i < 0; i++ {
		shop, _ = k.Shops.Get(in.Shop)
	}
	k.Out.Emit(c, shop)
}
