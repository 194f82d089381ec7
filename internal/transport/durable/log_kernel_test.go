package durable_test

import "github.com/ringbus/ringbus/ringkernel/ring"

type running struct {
	Value int64 `json:"value"`
}

// Chatty logs each key's sum.
//
//ring:kernel
type Chatty struct{ Sums ring.Out[running] }

func (k *Chatty) OnAmount(c *ring.Context, sum *running, in *running) {
	sum.Value += in.Value
	c.Log("added", sum.Value)
	k.Sums.Emit(c, *sum)
}
