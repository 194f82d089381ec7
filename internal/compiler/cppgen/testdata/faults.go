// Every fault names its own line, even inside a statement of several.
package faults

import "github.com/ringbus/ringbus/ringkernel/ring"

type Pair struct{ A, B int }

type history [100]int

//ring:kernel
type Faults struct{ Out ring.Out[Pair] }

func (h *history) at(i int) int { return h[i] }

func (k *Faults) OnPair(c *ring.Context, s *history, in *Pair) {
	if in.A == 0 {
		c.Fail("a is zero")
		return
	}
	k.Out.Emit(c, Pair{
		A: s.at(in.A),
		B: in.A/in.B +
			in.A<<in.B,
	})
}

func (k *Faults) Tick(c *ring.Context, s *history) {
	before := *s
	*s = history{1: before[0]}
	c.Forget()
}
