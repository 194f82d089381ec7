package durable_test

import "github.com/ringbus/ringbus/ringkernel/ring"

// Amount is added to its key's sum. Spin never returns.
type Amount struct {
	Value int64 `json:"value"`
	Spin  bool  `json:"spin,omitempty"`
}

// Total shows all that a replay must reproduce: Chain depends on every stamp and time that the key has seen.
type Total struct {
	Value int64  `json:"value"`
	Stamp uint64 `json:"stamp"`
	Now   int64  `json:"now"`
	Chain uint64 `json:"chain"`
}

type sum struct {
	Value int64
	Chain uint64
}

// Tally sums each key's amounts, and fails on a negative one.
//
//ring:kernel
type Tally struct {
	Scale  int64 `json:"scale" ring:"default=1"`
	Totals ring.Out[Total]
}

func (k *Tally) OnAmount(c *ring.Context, s *sum, in *Amount) {
	for in.Spin {
		s.Chain++
	}
	if in.Value < 0 {
		c.Fail("negative")
		return
	}
	s.Value += k.Scale * in.Value
	s.Chain = s.Chain*31 + c.Stamp() + uint64(c.Now())
	k.Totals.Emit(c, Total{Value: s.Value, Stamp: c.Stamp(), Now: int64(c.Now()), Chain: s.Chain})
}
