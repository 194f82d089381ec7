package nexmark

import "github.com/ringbus/ringbus/ringkernel/ring"

// Bid is a price that a person offers in an auction.
type Bid struct {
	Auction int64     `json:"auction"`
	Bidder  int64     `json:"bidder"`
	Price   int64     `json:"price"`
	At      ring.Time `json:"dateTime"`
}

// highest is the bids with the highest price in one period. It names the period, since a Tick that fails cannot clear it.
type highest struct {
	Until ring.Time
	Bids  [64]Bid
	Count int // can be more than Bids holds, which does no harm if a higher bid follows
}

// HighestBid gives the bids with the highest price in each period. It has one key.
//
//ring:kernel
type HighestBid struct {
	Highest ring.Out[Bid] `ring:"max=64"`
}

func (k *HighestBid) OnBid(c *ring.Context, s *highest, in *Bid) {
	if now, period := c.Now(), ring.Time(c.Period()); now >= s.Until {
		s.Until, s.Count = now-now%period+period, 0
	} else if in.Price > s.Bids[0].Price {
		s.Count = 0
	} else if in.Price < s.Bids[0].Price {
		return
	}
	if s.Count < len(s.Bids) {
		s.Bids[s.Count] = *in
	}
	s.Count++
}

func (k *HighestBid) Tick(c *ring.Context, s *highest) {
	c.Forget()
	if s.Until != c.Now() {
		return
	}
	if s.Count > len(s.Bids) {
		c.Fail("more than 64 bids tie for the highest price")
		return
	}
	for i := range s.Count {
		k.Highest.Emit(c, s.Bids[i])
	}
}
