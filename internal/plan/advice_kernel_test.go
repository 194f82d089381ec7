package plan_test

import "github.com/ringbus/ringbus/ringkernel/ring"

// Measure is the record of HandWritten.
type Measure struct {
	Value float64 `json:"value"`
}

// HandWritten names a device handler, which a program that registers it has to supply.
//
//ring:kernel cuda=handler.cu
type HandWritten struct{ Out ring.Out[Measure] }

func (k *HandWritten) OnValue(c *ring.Context, in *Measure) { k.Out.Emit(c, *in) }
