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
	if start := c.Now() - c.Now()%ring.Time(c.Period()); c.Now() >= s.End {
		k.report(c, s)
		s.Start, s.End, s.Len = start, start.Add(c.Period()), 0
	}
	n := min(max(s.Len, 0), k.K)
	if n == k.K && !entry.outranks(&s.Items[k.K-1]) {
		return
	}
	// The entry replaces the same item if that is listed. Otherwise it takes a new place, or the last.
	at := 0
	for at < n && s.Items[at].Item != entry.Item {
		at++
	}
	if at < n && !entry.outranks(&s.Items[at]) {
		return
	}
	s.Len = min(max(n, at+1), k.K)
	for at = min(at, k.K-1); at > 0 && entry.outranks(&s.Items[at-1]); at-- {
		s.Items[at] = s.Items[at-1]
	}
	s.Items[at] = entry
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
