package ringbus_test

import "github.com/ringbus/ringbus/ringkernel/ring"

type Change struct {
	Value float64 `json:"value"`
	Gone  bool    `ring:"deleted"`
}

type Seen struct {
	Value float64 `json:"value"`
	Gone  bool    `json:"gone"`
}

// Watch reports each put and each delete.
//
//ring:kernel
type Watch struct{ Out ring.Out[Seen] }

func (k *Watch) OnChange(c *ring.Context, in *Change) {
	k.Out.Emit(c, Seen{Value: in.Value, Gone: in.Gone})
}
