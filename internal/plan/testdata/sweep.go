package kernels

import "github.com/ringbus/ringbus/ringkernel/ring"

type Tally struct{ Hits int64 }

// Sweep has a Tick that emits nothing.
//
//ring:kernel
type Sweep struct{ Out ring.Out[Tally] }

func (k *Sweep) OnHit(c *ring.Context, s *Tally, in *Tally) {
	s.Hits += in.Hits
	k.Out.Emit(c, *s)
}

func (k *Sweep) Tick(c *ring.Context, s *Tally) { c.Forget() }
