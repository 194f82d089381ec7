package kernels

import "github.com/ringbus/ringbus/ringkernel/ring"

type Reading struct {
	Value float64 `json:"value"`
}

// Ranged has a default that another parameter bounds.
//
//ring:kernel
type Ranged struct {
	Low  int `json:"low" ring:"default=0"`
	High int `json:"high" ring:"default=9,min=low"`
	Out  ring.Out[Reading]
}

func (k *Ranged) OnValue(c *ring.Context, in *Reading) { k.Out.Emit(c, *in) }
