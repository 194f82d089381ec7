// Package scaled has a kernel whose leader and whose team both read a parameter and a table.
package scaled

import "github.com/ringbus/ringbus/ringkernel/ring"

type Row struct{ Values [24]float64 }

//ring:kernel threads=64
type Scale struct {
	Factor  float64
	Weights ring.Table[float64]
	Totals  ring.Out[Row]
}

func (k *Scale) OnRow(c *ring.Context, total *Row, in *Row) {
	last := k.Weights.Rows() - 1
	c.For(len(in.Values), func(i int) { total.Values[i] += k.Factor * in.Values[i] * k.Weights.At(last-i, 0) })
	total.Values[0] += k.Factor + k.Weights.Norm(last)
	k.Totals.Emit(c, *total)
}
