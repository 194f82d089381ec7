// Package counted has kernels whose records are mostly arrays with counts.
package counted

import "github.com/ringbus/ringbus/ringkernel/ring"

// The lengths of a Parcel's arrays.
const Bytes, Values = 2001, 1001

// Parcel has arrays that neither start nor end on a word, with counts before and after them.
type Parcel struct {
	Sum       float64
	ByteCount uint16 `ring:"len=Bytes"`
	Tag       uint8
	Bytes     [Bytes]uint8
	Inner     struct {
		Values [Values]float32
		Count  int16 `ring:"len=Values"`
	}
}

// term reads past the counts too, so that a sum shows what lies there.
func (p *Parcel) term(i int) float64 {
	return float64(i+1)*float64(p.Bytes[i]) + float64(p.Inner.Values[i%Values])
}

// Alone reads a parcel where it lies. It answers with one whose counts may be anything.
//
//ring:kernel
type Alone struct{ Parcels ring.Out[Parcel] }

func (k *Alone) OnParcel(c *ring.Context, in *Parcel) {
	out := *in
	for i := range Bytes {
		out.Sum += in.term(i)
		out.Bytes[i]++
	}
	out.Inner.Count += int16(int8(in.Tag))
	k.Parcels.Emit(c, out)
}

// Together does the same with a team, which has its own copy of the parcel.
//
//ring:kernel threads=64
type Together struct{ Parcels ring.Out[Parcel] }

func (k *Together) OnParcel(c *ring.Context, in *Parcel) {
	in.Sum += c.Sum(Bytes, func(i int) float64 { return in.term(i) })
	c.For(Bytes, func(i int) { in.Bytes[i]++ })
	in.Inner.Count += int16(int8(in.Tag))
	k.Parcels.Emit(c, *in)
}
