package kernels

import "github.com/ringbus/ringbus/ringkernel/ring"

type Reading struct {
	Value float64 `json:"value"`
}

// Fan gives each record two keys.
//
//ring:kernel
type Fan struct{ Out ring.Out[Reading] }

func (k *Fan) OnValue(c *ring.Context, in *Reading) {
	k.Out.EmitKey(c, ring.TextOf("a"), *in)
	k.Out.EmitKey(c, ring.TextOf("b"), *in)
}

// Twice gives each record twice, under its own key.
//
//ring:kernel
type Twice struct{ Out ring.Out[Reading] }

func (k *Twice) OnValue(c *ring.Context, in *Reading) {
	k.Out.Emit(c, *in)
	k.Out.Emit(c, *in)
}
