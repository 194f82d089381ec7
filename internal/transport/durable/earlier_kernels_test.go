package durable_test

// The stored pipelines in testdata/rules-1 were made by this code, and must replay under it. So it never changes.

import "github.com/ringbus/ringbus/ringkernel/ring"

type Booking struct {
	Value int64 `json:"value"`
}

// Account fails after it has written and emitted.
//
//ring:kernel
type Account struct {
	Balances ring.Out[Booking]
	Audit    ring.Out[Booking]
}

func (k *Account) OnBooking(c *ring.Context, s *Booking, in *Booking) {
	s.Value += in.Value
	k.Balances.Emit(c, *s)
	if in.Value < 0 {
		c.Fail("negative")
	}
}

type wideState struct{ Values [1 << 16]int64 }

// Wide has so large a state that few keys fill the memory which is reserved for it.
//
//ring:kernel
type Wide struct {
	Out ring.Out[Booking]
}

func (k *Wide) OnBooking(c *ring.Context, s *wideState, in *Booking) {
	s.Values[0] += in.Value
	k.Out.Emit(c, Booking{Value: s.Values[0]})
}
