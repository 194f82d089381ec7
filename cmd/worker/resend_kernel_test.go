package main

import "github.com/ringbus/ringbus/ringkernel/ring"

// Amount is what the kernels of the tests on resending take and give.
type Amount struct {
	Value int64 `json:"value"`
}

// LateCheck adds a value to its key's total and emits that, and only then refuses a negative value.
//
//ring:kernel
type LateCheck struct{ Out ring.Out[Amount] }

func (k *LateCheck) OnAmount(c *ring.Context, total *Amount, in *Amount) {
	total.Value += in.Value
	k.Out.Emit(c, *total)
	if in.Value < 0 {
		c.Fail("negative")
	}
}

// Forward has no state, and passes each value on.
//
//ring:kernel
type Forward struct{ Out ring.Out[Amount] }

func (k *Forward) OnAmount(c *ring.Context, in *Amount) { k.Out.Emit(c, *in) }

// Mirror has no state, and emits each value with either sign.
//
//ring:kernel
type Mirror struct{ Out ring.Out[Amount] }

func (k *Mirror) OnAmount(c *ring.Context, in *Amount) {
	k.Out.Emit(c, *in)
	k.Out.Emit(c, Amount{-in.Value})
}

// Tally counts its key's values, and passes each on.
//
//ring:kernel
type Tally struct{ Out ring.Out[Amount] }

func (k *Tally) OnAmount(c *ring.Context, count *int64, in *Amount) {
	*count++
	k.Out.Emit(c, *in)
}
