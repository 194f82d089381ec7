package ringbus_test

import "github.com/ringbus/ringbus/ringkernel/ring"

type Vote struct {
	Choice int     `json:"choice"`
	Weight float64 `json:"weight"`
}

type Tally struct {
	Votes [3]int `json:"votes"`
}

// Poll counts votes, and logs each.
//
//ring:kernel
type Poll struct{ Out ring.Out[Tally] }

func (k *Poll) OnVote(c *ring.Context, s *Tally, in *Vote) {
	c.Log("voted", in.Choice, 1/in.Weight)
	s.Votes[in.Choice]++
	k.Out.Emit(c, *s)
}
