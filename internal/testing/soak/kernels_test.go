package soak

import "github.com/ringbus/ringbus/ringkernel/ring"

// Payment is an input record. A negative amount fails.
type Payment struct {
	ID     int64 `json:"id"`
	Amount int64 `json:"amount"`
}

// Entry depends on every payment of its key so far, and on their order.
type Entry struct {
	ID    int64  `json:"id"`
	Count int64  `json:"count"`
	Chain uint64 `json:"chain"`
}

// Timing depends on every stamp and time that its key has seen.
type Timing struct {
	Count int64  `json:"count"`
	Now   int64  `json:"now"`
	Chain uint64 `json:"chain"`
}

type account struct {
	Count        int64
	Chain, Clock uint64
}

// Book keeps an account for each key, and also sends each entry to one of three pools, where partitions meet.
//
//ring:kernel
type Book struct {
	Entries ring.Out[Entry]
	Timings ring.Out[Timing]
	Pooled  ring.Out[Entry]
}

func (k *Book) OnPayment(c *ring.Context, s *account, in *Payment) {
	s.Chain = s.Chain*31 + uint64(in.Amount)
	if in.Amount < 0 {
		c.Fail("the amount is negative")
		return
	}
	s.Count++
	s.Clock = s.Clock*31 + c.Stamp() + uint64(c.Now())
	entry := Entry{ID: in.ID, Count: s.Count, Chain: s.Chain}
	k.Entries.Emit(c, entry)
	k.Timings.Emit(c, Timing{Count: s.Count, Now: int64(c.Now()), Chain: s.Clock})
	switch in.ID % 3 {
	case 0:
		k.Pooled.EmitKey(c, ring.TextOf("red"), entry)
	case 1:
		k.Pooled.EmitKey(c, ring.TextOf("green"), entry)
	default:
		k.Pooled.EmitKey(c, ring.TextOf("blue"), entry)
	}
}

// Audit shows a frame that is lost, repeated or out of order. It fails on a few entries.
//
//ring:kernel
type Audit struct {
	Audits ring.Out[Entry]
}

func (k *Audit) OnEntry(c *ring.Context, s *account, in *Entry) {
	s.Count++
	s.Chain = s.Chain*31 + in.Chain
	if in.ID%29 == 0 {
		c.Fail("picked for a review")
		return
	}
	k.Audits.Emit(c, Entry{ID: in.ID, Count: s.Count, Chain: s.Chain})
}

// Pool sums up each period in which it had entries.
//
//ring:kernel
type Pool struct {
	Windows ring.Out[Timing]
}

func (k *Pool) OnEntry(c *ring.Context, s *account, in *Entry) {
	s.Count++
	s.Clock = s.Clock*31 + in.Chain + c.Stamp() + uint64(c.Now())
}

func (k *Pool) Tick(c *ring.Context, s *account) {
	if s.Count > 0 {
		k.Windows.Emit(c, Timing{Count: s.Count, Now: int64(c.Now()), Chain: s.Clock + c.Stamp()})
		s.Count = 0
	}
}
