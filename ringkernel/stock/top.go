package stock

import (
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

const maxRanks = 100

// Top gives each key's k items with the greatest values, for every tick period in which it had any.
//
//ring:kernel
type Top struct {
	// K is the most items in a result.
	K int `json:"k" ring:"default=10,min=1,max=100"`

	Out ring.Out[topOutput]
}

type topInput struct {
	Item  ring.Text `json:"item"`
	Value float64   `json:"value"`
}

// topOutput is also a key's state. It holds its own bounds, since the tick that closes it may be a later one.
type topOutput struct {
	Start ring.Time          `json:"start"`
	End   ring.Time          `json:"end"`
	Len   int                `ring:"len=Items"`
	Items [maxRanks]topInput `json:"items"` // best first, each item once
}

// OnItem ranks an item by the greatest value that it has had in the period.
// An item that drops out can return only with a greater value, so k places are enough to be exact.
func (k *Top) OnItem(c *ring.Context, s *topOutput, in *topInput) {
	if !(math.Abs(in.Value) <= math.MaxFloat64) {
		c.Fail("value must be finite")
		return
	}
	entry := *in
	if entry.Value == 0 {
		entry.Value = 0 // -0 ties with 0, so which of them stayed would depend on their order
	}
	start, listed := c.Now()-c.Now()%ring.Time(c.Period()), 0
	if c.Now() < s.End {
		listed = min(max(s.Len, 0), k.K)
	}
	from, to, ranks := k.place(s, listed, &entry)
	if !ranks || from >= maxRanks || to > from || to < 0 { // the bounds show the compiler that no undo is needed
		return
	}
	if c.Now() >= s.End {
		k.report(c, s)
		s.Start, s.End = start, start.Add(c.Period())
	}
	for i := from; i > to; i-- {
		s.Items[i] = s.Items[i-1]
	}
	s.Items[to], s.Len = entry, max(listed, from+1)
}

// place finds the place to that an entry earns among the listed items, and the place from that it frees:
// that of the same item, or else a new one, or else the last.
func (k *Top) place(s *topOutput, listed int, entry *topInput) (from, to int, ranks bool) {
	if listed == k.K && !entry.outranks(&s.Items[listed-1]) {
		return 0, 0, false
	}
	for from < min(listed, k.K-1) && s.Items[from].Item != entry.Item {
		from++
	}
	to = from
	for to > 0 && entry.outranks(&s.Items[to-1]) {
		to--
	}
	return from, to, from == listed || entry.outranks(&s.Items[from])
}

// Tick reports the period's items and frees the key, so idle keys take no room.
func (k *Top) Tick(c *ring.Context, s *topOutput) {
	if c.Now() >= s.End {
		k.report(c, s)
		c.Forget()
	}
}

func (k *Top) report(c *ring.Context, s *topOutput) {
	if s.Len > 0 {
		k.Out.Emit(c, *s)
	}
}

// outranks orders by value and then by the item's bytes, so the order of arrival breaks no tie.
func (a *topInput) outranks(b *topInput) bool {
	if a.Value != b.Value {
		return a.Value > b.Value
	}
	for i := range min(a.Item.Len(), b.Item.Len()) {
		if x, y := a.Item.At(i), b.Item.At(i); x != y {
			return x < y
		}
	}
	return a.Item.Len() < b.Item.Len()
}
