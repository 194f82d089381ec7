package kernels

import "github.com/ringbus/ringbus/ringkernel/ring"

// Passed is what Pass takes and gives.
type Passed struct {
	Value float64 `json:"value"`
}

// Pass has no state, and emits each input.
//
//ring:kernel
type Pass struct{ Out ring.Out[Passed] }

func (k *Pass) OnValue(c *ring.Context, in *Passed) { k.Out.Emit(c, *in) }
