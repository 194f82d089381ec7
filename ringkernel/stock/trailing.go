package stock

import (
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

const maxTrailingValue = 1e150 // no number of such values has an infinite sum

// Trailing gives, with each value, the count, sum and mean of its key's values over the last span.
//
//ring:kernel
type Trailing struct {
	// Span is how long a value counts.
	Span ring.Duration `json:"span" ring:"min=1ms,max=876000h"`

	Out ring.Out[trailingOutput]
}

type trailingInput struct {
	Value float64 `json:"value"`
}

type trailingOutput struct {
	Value float64 `json:"value"`
	Count int64   `json:"count"`
	Sum   float64 `json:"sum"`
	Mean  float64 `json:"mean"`
	Exact bool    `json:"exact"`
}

type trailingState struct{ Values ring.Trailing }

// OnValue reports the span that ends with this value.
func (k *Trailing) OnValue(c *ring.Context, s *trailingState, in *trailingInput) {
	if !(math.Abs(in.Value) <= maxTrailingValue) {
		c.Fail("value must be finite and within ±1e150")
		return
	}
	s.Values.Add(c.Now(), k.Span, in.Value)
	last := s.Values.Last(c.Now(), k.Span)
	k.Out.Emit(c, trailingOutput{Value: in.Value, Count: last.Count, Sum: last.Sum, Mean: last.Mean, Exact: last.Exact})
}
