package kernels

import "github.com/ringbus/ringbus/ringkernel/ring"

type Change struct {
	Row struct {
		Value float64 `json:"value"`
		Gone  bool    `ring:"deleted"`
	} `json:"row"`
}

//ring:kernel
type Forget struct{}

func (k *Forget) OnChange(c *ring.Context, in *Change) {}
