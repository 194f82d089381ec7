package nexmark

import "github.com/ringbus/ringbus/ringkernel/ring"

// Interest is a bid, with only its auction.
type Interest struct {
	Auction int64 `json:"auction"`
}

// BidCount is how many bids an auction had in the window that ended at Until.
type BidCount struct {
	Until   ring.Time `json:"until"`
	Auction int64     `json:"auction"`
	Bids    int64     `json:"bids"`
}

type recentBids struct {
	Auction int64
	Periods [5]int64 // the latest first
}

// CountBids gives, after each period, each auction's bids in the last five periods. Its key is the auction's ID.
//
//ring:kernel
type CountBids struct {
	Counts ring.Out[BidCount]
}

func (k *CountBids) OnBid(c *ring.Context, s *recentBids, in *Interest) {
	s.Auction = in.Auction
	s.Periods[0]++
}

func (k *CountBids) Tick(c *ring.Context, s *recentBids) {
	p := s.Periods
	staying := p[0] + p[1] + p[2] + p[3]
	k.Counts.EmitKey(c, ring.TextOf("all"), BidCount{c.Now(), s.Auction, staying + p[4]})
	s.Periods = [5]int64{0, p[0], p[1], p[2], p[3]}
	if staying == 0 {
		c.Forget()
	}
}

// leaders is the auctions with the most bids in one window. It names the window, since a Tick that fails cannot clear it.
type leaders struct {
	Until    ring.Time
	Bids     int64
	Auctions [64]int64
	Count    int // can be more than Auctions holds, which does no harm if a greater count follows
}

// HotItems gives the auctions with the most bids in each window. It has one key.
//
//ring:kernel
type HotItems struct {
	Hottest ring.Out[BidCount] `ring:"max=64"`
}

func (k *HotItems) OnCount(c *ring.Context, s *leaders, in *BidCount) {
	if in.Until != s.Until || in.Bids > s.Bids {
		s.Until, s.Bids, s.Count = in.Until, in.Bids, 0
	}
	if in.Bids == s.Bids {
		if s.Count < len(s.Auctions) {
			s.Auctions[s.Count] = in.Auction
		}
		s.Count++
	}
}

func (k *HotItems) Tick(c *ring.Context, s *leaders) {
	c.Forget()
	if s.Until != c.Now() {
		return
	}
	if s.Count > len(s.Auctions) {
		c.Fail("more than 64 auctions tie for the most bids")
		return
	}
	for i := range s.Count {
		k.Hottest.Emit(c, BidCount{s.Until, s.Auctions[i], s.Bids})
	}
}
