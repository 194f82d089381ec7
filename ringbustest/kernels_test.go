package ringbustest_test

import "github.com/ringbus/ringbus/ringkernel/ring"

// Parcel has each sort of field that a message can have.
type Parcel struct {
	ID      uint64        `json:"id"`
	Label   ring.Text     `json:"label"`
	Sent    ring.Time     `json:"sent"`
	Takes   ring.Duration `json:"takes"`
	Fragile bool          `json:"fragile,omitempty"`
	Weights [4]float32    `json:"weights"`
	Count   uint8         `ring:"len=Weights"`
	Size    Size          `json:"size"`
}

type Size struct{ Width, Height float64 }

// Stamper notes when a parcel came, and makes its height its slope.
//
//ring:kernel
type Stamper struct{ Out ring.Out[Parcel] }

func (k *Stamper) OnParcel(c *ring.Context, in *Parcel) {
	in.Takes = c.Now().Sub(in.Sent)
	in.Size.Height /= in.Size.Width
	k.Out.Emit(c, *in)
}

type Value struct {
	Value float64 `json:"value"`
}

// Finder gives the row of the key "row".
//
//ring:kernel
type Finder struct {
	Rows ring.Lookup[Value]
	Out  ring.Out[Value]
}

func (k *Finder) OnValue(c *ring.Context, _ *Value) {
	row, _ := k.Rows.Get(ring.TextOf("row"))
	k.Out.Emit(c, row)
}

// Halver halves what is greater than 1.
//
//ring:kernel
type Halver struct{ Halves, Rest ring.Out[Value] }

func (k *Halver) OnValue(c *ring.Context, in *Value) {
	switch {
	case in.Value < 0:
		c.Log("refused", in.Value)
		c.Fail("the value is negative")
	case in.Value > 1:
		k.Halves.Emit(c, Value{in.Value / 2})
	case in.Value > 0:
		k.Rest.Emit(c, *in)
	}
}
