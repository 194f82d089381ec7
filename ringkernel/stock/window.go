package stock

import (
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Window summarises each key's values over every tick period in which it had any.
//
//ring:kernel
type Window struct {
	Out ring.Out[windowOutput]
}

type windowInput struct {
	Value float64 `json:"value"`
}

type windowOutput struct {
	Start ring.Time `json:"start"`
	End   ring.Time `json:"end"`
	Count int64     `json:"count"`
	Sum   float64   `json:"sum"`
	Min   float64   `json:"min"`
	Max   float64   `json:"max"`
	Mean  float64   `json:"mean"`
}

// windowState holds its own bounds, since the tick that closes it may be a later one.
type windowState struct {
	Start, End    ring.Time
	Count         int64 // 0 while no window is open
	Sum, Min, Max float64
}

// OnValue adds a value to the window that holds its time.
func (k *Window) OnValue(c *ring.Context, s *windowState, in *windowInput) {
	k.closeIfOver(c, s)
	sum := s.Sum + in.Value
	if math.IsNaN(sum) || math.IsInf(sum, 0) {
		c.Fail("value must be finite, and so must the window's sum")
		return
	}
	if s.Count == 0 {
		s.Start = c.Now() - c.Now()%ring.Time(c.Period())
		s.End = s.Start.Add(c.Period())
		s.Min, s.Max = in.Value, in.Value
	}
	s.Count++
	s.Sum, s.Min, s.Max = sum, min(s.Min, in.Value), max(s.Max, in.Value)
}

// Tick reports the window and frees its key, so idle keys take no room.
func (k *Window) Tick(c *ring.Context, s *windowState) {
	k.closeIfOver(c, s)
	if s.Count == 0 {
		c.Forget()
	}
}

func (k *Window) closeIfOver(c *ring.Context, s *windowState) {
	if s.Count == 0 || c.Now() < s.End {
		return
	}
	mean := min(max(s.Sum/float64(s.Count), s.Min), s.Max) // rounding could leave it just outside
	k.Out.Emit(c, windowOutput{Start: s.Start, End: s.End, Count: s.Count, Sum: s.Sum, Min: s.Min, Max: s.Max, Mean: mean})
	*s = windowState{}
}
