package stock

import (
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Rekey moves every value to one key, with its former key as the item, so that top can rank the keys.
//
//ring:kernel
type Rekey struct {
	// Key is the key of every result.
	Key ring.Text `json:"key" ring:"default=all"`
	// Count takes the value from the integer field count, which window, candle, session and trailing give.
	Count bool `json:"count" ring:"default=false"`

	Out ring.Out[rekeyOutput]
}

// rekeyInput needs only one of its fields. The defaults are invalid, so that a missing one is noticed.
type rekeyInput struct {
	Value float64 `json:"value" ring:"default=inf"`
	Count int64   `json:"count" ring:"default=-1"`
}

type rekeyOutput struct {
	Item  ring.Text `json:"item"`
	Value float64   `json:"value"`
}

// OnValue passes one value on.
func (k *Rekey) OnValue(c *ring.Context, in *rekeyInput) {
	switch {
	case k.Count && in.Count < 0:
		c.Fail("count is missing or negative")
	case k.Count:
		k.Out.EmitKey(c, k.Key, rekeyOutput{Item: c.Key(), Value: float64(in.Count)})
	case !(math.Abs(in.Value) <= math.MaxFloat64):
		c.Fail("value is missing or not finite; name its field under rename, or set the parameter count")
	default:
		k.Out.EmitKey(c, k.Key, rekeyOutput{Item: c.Key(), Value: in.Value})
	}
}
