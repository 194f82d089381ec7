package partition

import "github.com/ringbus/ringbus/ringkernel/ring"

// Order tells Probe what to do.
type Order struct {
	Value  int64     `json:"value"`
	Copies int32     `json:"copies" ring:"default=1"`
	Fail   bool      `json:"fail,omitempty"`
	To     ring.Text `json:"to,omitempty"` //nolint:modernize // the tag makes the field optional
}

// Echo is what Probe saw.
type Echo struct {
	Value int64  `json:"value"`
	Count int64  `json:"count"`
	Stamp uint64 `json:"stamp"`
	Now   int64  `json:"now"`
}

type keyCount struct{ Count int64 }

// Probe counts each key's messages, and emits or fails as it is told.
//
//ring:kernel
type Probe struct {
	Echoes ring.Out[Echo] `ring:"max=3"`
}

func (k *Probe) OnOrder(c *ring.Context, s *keyCount, in *Order) {
	s.Count++
	key := c.Key()
	if in.To.Len() > 0 {
		key = in.To
	}
	for range in.Copies {
		k.Echoes.EmitKey(c, key, Echo{Value: in.Value, Count: s.Count, Stamp: c.Stamp(), Now: int64(c.Now())})
	}
	if in.Fail {
		c.Fail("told to")
	}
}
