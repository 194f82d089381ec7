// Package trailing holds kernels that use ring.Trailing in each place where the language allows a value.
package trailing

import "github.com/ringbus/ringbus/ringkernel/ring"

type Payment struct {
	Amount float64
	Fail   bool
}

type Features struct{ Spans [4]ring.TrailingSummary }

// Direct has a Trailing as its whole state, and can fail after changing it.
//
//ring:kernel
type Direct struct{ Out ring.Out[Features] }

func (k *Direct) OnPayment(c *ring.Context, s *ring.Trailing, in *Payment) {
	before := *s
	s.Add(c.Now(), ring.Second, in.Amount)
	k.Out.Emit(c, Features{[4]ring.TrailingSummary{
		before.Last(c.Now(), ring.Second), s.Last(c.Now(), ring.Second), s.Last(c.Now(), ring.Second/8), s.Last(c.Now(), ring.Minute),
	}})
	if in.Fail || before == *s {
		c.Fail("refused")
	}
}

type Spans struct{ Each [4]ring.Trailing }

// Team keeps several, and calls them in a team loop.
//
//ring:kernel threads=4
type Team struct{ Out ring.Out[Features] }

func (k *Team) OnPayment(c *ring.Context, s *Spans, in *Payment) {
	var out Features
	now := c.Now()
	c.For(len(s.Each), func(i int) {
		span := ring.Second >> uint(i)
		s.Each[i].Add(now, span, in.Amount)
		out.Spans[i] = s.Each[i].Last(now, span)
	})
	k.Out.Emit(c, out)
	if in.Fail {
		c.Fail("refused")
	}
}
