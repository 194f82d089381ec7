package kernels

import "github.com/ringbus/ringbus/ringkernel/ring"

type Reading struct {
	Value float64 `json:"value"`
}

type Order struct {
	Size int32   `json:"size"`
	Fee  float64 `json:"fee" ring:"default=0.5"`
}

type Whole struct {
	Value int32 `json:"value"`
}

type last struct{ Value float64 }

//ring:kernel
type Pass struct{ Out ring.Out[Reading] }

func (k *Pass) OnValue(c *ring.Context, in *Reading) { k.Out.Emit(c, *in) }

//ring:kernel
type Sink struct{}

func (k *Sink) OnValue(c *ring.Context, in *Whole) {}

//ring:kernel
type Match struct {
	Filled   ring.Out[Order]
	Rejected ring.Out[Reading]
}

func (k *Match) OnPrice(c *ring.Context, s *last, in *Reading) { s.Value = in.Value }

func (k *Match) OnOrder(c *ring.Context, s *last, in *Order) {
	if s.Value > 0 {
		k.Filled.Emit(c, *in)
	} else {
		k.Rejected.Emit(c, Reading{Value: s.Value})
	}
}

//ring:kernel
type Regroup struct{ Out ring.Out[Reading] }

func (k *Regroup) OnValue(c *ring.Context, in *Reading) {
	k.Out.EmitKey(c, ring.TextOf("all.reading"), *in)
}

//ring:kernel
type Clock struct{ Out ring.Out[Reading] }

func (k *Clock) OnValue(c *ring.Context, s *last, in *Reading) { s.Value = in.Value }

func (k *Clock) Tick(c *ring.Context, s *last) { k.Out.Emit(c, Reading{Value: s.Value}) }

//ring:kernel
type Flood struct {
	Out ring.Out[Reading] `ring:"max=4000"`
}

func (k *Flood) OnValue(c *ring.Context, in *Reading) {
	for range 4000 {
		k.Out.Emit(c, *in)
	}
}

type Band struct {
	Low  float32 `json:"low"`
	High float32 `json:"high" ring:"default=9"`
}

//ring:kernel
type Tuned struct {
	Gain    float64       `json:"gain" ring:"min=0,max=10"`
	Label   ring.Text     `json:"label" ring:"default=none"`
	Every   ring.Duration `json:"every" ring:"default=1s"`
	On      bool          `json:"on" ring:"default=true"`
	Bands   [2]Band       `json:"bands"`
	Weights [3]int16      `json:"weights"`
	Used    uint8         `ring:"len=Weights"`
}

func (k *Tuned) OnValue(c *ring.Context, in *Reading) {}

type Query struct {
	Vector [3]float32 `json:"vector"`
}

//ring:kernel
type Search struct {
	Vectors ring.Table[float32] `json:"vectors"`
	Out     ring.Out[Reading]
}

func (k *Search) OnQuery(c *ring.Context, in *Query) {
	k.Out.Emit(c, Reading{Value: k.Vectors.Dot(0, &in.Vector)})
}

//ring:kernel
type Split struct {
	Same  ring.Out[Reading]
	Moved ring.Out[Reading]
}

func (k *Split) OnValue(c *ring.Context, in *Reading) {
	k.Same.Emit(c, *in)
	k.move(c, in)
}

func (k *Split) move(c *ring.Context, in *Reading) { k.Moved.EmitKey(c, ring.TextOf("all"), *in) }

type Picture struct {
	Value  float64        `json:"value"`
	Pixels [1 << 19]uint8 `json:"pixels"`
}

//ring:kernel
type Render struct{ Out ring.Out[Picture] }

func (k *Render) OnValue(c *ring.Context, in *Reading) { k.Out.Emit(c, Picture{Value: in.Value}) }

type Named struct {
	Value ring.Text `json:"value"`
}

//ring:kernel
type Label struct{}

func (k *Label) OnValue(c *ring.Context, in *Named) {}
