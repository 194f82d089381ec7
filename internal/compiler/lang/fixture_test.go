package lang

import "github.com/ringbus/ringbus/ringkernel/ring"

// This file is both compiled into the tests and loaded by them as a kernel file.

type price float32

type order struct {
	Buy    bool      `json:"buy,omitempty"`
	Symbol ring.Text `json:"symbol" ring:"default=none"`
	Prices [3]price  `json:"prices"`
	Used   uint8     `ring:"len=Prices"`
	Time   ring.Time
	Note   int16 `json:"-"`
	cached int8
}

type fill struct {
	Total float64 `json:"total"`
}

type account struct{ total float64 }

// Book sums orders.
//
//ring:kernel threads=100
type Book struct {
	// Depth is the number
	// of levels.
	Depth     int32         `ring:"default=10,min=1,max=64,max=MaxLevels"`
	MaxLevels int32         `json:"levels,omitempty" ring:"min=depth"` // in all
	QuietFor  ring.Duration `ring:"default=30s"`

	AllFills  ring.Out[fill] `ring:"max=7"`
	Totals    ring.Out[fill]
	PriceGrid ring.Table[float32]
}

func (k *Book) OnLimitOrder(c *ring.Context, s *account, in *order) {
	if in.Used == 0 {
		c.Fail("no prices")
	}
	s.total += float64(in.Prices[0]) * float64(k.Depth)
	in.cached = 1
}

func (k *Book) OnFill(c *ring.Context, s *account, in *fill) {
	var long [9]float32
	var short [5]float32
	if in.Total < 0 {
		c.Fail("no prices")
		c.Fail("negative")
		k.AllFills.Emit(c, fill{k.PriceGrid.Dot(0, &long) + k.PriceGrid.Dot(0, &short)})
	}
	s.total -= in.Total
}

func (k *Book) Tick(c *ring.Context, s *account) { k.close(c, s) }

func (k *Book) close(c *ring.Context, s *account) {
	s.total = -1
	c.Forget()
}

//ring:kernel
type Double struct{}

func (k *Double) OnFill(_ *ring.Context, in *fill) { in.Total *= 2 }
