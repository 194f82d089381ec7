// The checks on Samples and smooth are hoisted, through a call and a condition. The one on Weights cannot be.
package team

import "github.com/ringbus/ringbus/ringkernel/ring"

type Block struct {
	Samples [256]float64
	Rows    [256]int
	Count   int `ring:"len=Samples"`
}

type Total struct{ Sum float64 }

//ring:kernel threads=64
type Smooth struct {
	Weights ring.Table[float64]
	Out     ring.Out[Total]
}

func (b *Block) at(i int) float64 {
	if i < 0 {
		return 0
	}
	return b.Samples[i]
}

func (k *Smooth) OnBlock(c *ring.Context, in *Block) {
	var smooth [256]float64
	c.For(in.Count, func(i int) { smooth[i] = in.at(i-1) + in.Samples[i] })
	sum := c.Sum(in.Count, func(i int) float64 { return smooth[i] * k.Weights.Norm(in.Rows[i]) })
	k.Out.Emit(c, Total{sum})
}
