package nexmark

import (
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Terms is an auction, with its category and its end.
type Terms struct {
	Category int64     `json:"category"`
	Expires  ring.Time `json:"expires"`
}

// Offer is a bid's price.
type Offer struct {
	Price uint64 `json:"price"`
}

// Sale is an auction that has ended, with its highest bid.
type Sale struct {
	Category int64  `json:"category"`
	Price    uint64 `json:"price"`
}

type lot struct {
	Terms  Terms
	Listed bool
	HasBid bool
	Best   uint64
	BidAt  ring.Time // of the bids in Best, until the auction is listed
}

// ClosingPrice gives each auction's highest bid, in the period in which the auction ends. Its key is the auction's ID.
//
//ring:kernel
type ClosingPrice struct {
	Sales ring.Out[Sale]
}

// OnAuction keeps the bids of its own instant, which count whether they were handled before it or after.
func (k *ClosingPrice) OnAuction(c *ring.Context, s *lot, in *Terms) {
	if s.BidAt != c.Now() || in.Expires < c.Now() {
		*s = lot{}
	}
	s.Terms, s.Listed = *in, true
}

func (k *ClosingPrice) OnBid(c *ring.Context, s *lot, in *Offer) {
	if !s.Listed && s.BidAt != c.Now() {
		*s = lot{BidAt: c.Now()}
	}
	if !s.Listed || c.Now() <= s.Terms.Expires {
		s.Best, s.HasBid = max(s.Best, in.Price), true
	}
}

func (k *ClosingPrice) Tick(c *ring.Context, s *lot) {
	if s.Listed && s.Terms.Expires >= c.Now() {
		return
	}
	if s.Listed && s.HasBid {
		k.Sales.EmitKey(c, ring.TextOf("all"), Sale{s.Terms.Category, s.Best})
	}
	c.Forget()
}

// Average is the mean price of all of a category's sales before a time, rounded down.
type Average struct {
	Until    ring.Time `json:"until"`
	Category int64     `json:"category"`
	Sales    uint64    `json:"sales"`
	Price    uint64    `json:"price"`
}

type categoryTotal struct {
	Sum, Sales uint64
	Changed    bool // in this period
}

type categoryTotals struct{ Of [64]categoryTotal }

// CategoryAverage gives, after each period, the average of each category that had a sale in it. It has one key.
//
//ring:kernel
type CategoryAverage struct {
	Averages ring.Out[Average] `ring:"max=64"`
}

func (k *CategoryAverage) OnSale(c *ring.Context, s *categoryTotals, in *Sale) {
	if in.Category < 0 || in.Category >= int64(len(s.Of)) {
		c.Fail("the category is not from 0 to 63")
		return
	}
	total := &s.Of[in.Category]
	if in.Price > math.MaxUint64-total.Sum {
		c.Fail("the sum of the category's prices overflows")
		return
	}
	*total = categoryTotal{total.Sum + in.Price, total.Sales + 1, true}
}

func (k *CategoryAverage) Tick(c *ring.Context, s *categoryTotals) {
	for category := range s.Of {
		if total := &s.Of[category]; total.Changed {
			k.Averages.Emit(c, Average{c.Now(), int64(category), total.Sales, total.Sum / total.Sales})
			total.Changed = false
		}
	}
}
