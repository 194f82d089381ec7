package stock

import (
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Session summarises each run of a key's values that has no gap in it.
//
//ring:kernel
type Session struct {
	// Gap is the shortest silence that ends a session.
	Gap ring.Duration `json:"gap" ring:"min=1ms,max=876000h"`

	Out ring.Out[sessionOutput]
}

type sessionInput struct {
	Value float64 `json:"value"`
}

type sessionOutput struct {
	Start ring.Time `json:"start"`
	End   ring.Time `json:"end"`
	Last  ring.Time `json:"last"`
	Count int64     `json:"count"`
	Sum   float64   `json:"sum"`
	Min   float64   `json:"min"`
	Max   float64   `json:"max"`
	Mean  float64   `json:"mean"`
}

type sessionState struct {
	Start, Last   ring.Time // of the first value and of the latest
	Count         int64     // 0 while no session is open
	Sum, Min, Max float64
}

// OnValue adds a value to its key's session. It checks the gap itself, so sessions do not depend on the tick period.
func (k *Session) OnValue(c *ring.Context, s *sessionState, in *sessionInput) {
	open, sum := k.isOpen(c, s), in.Value
	if open {
		sum += s.Sum
	}
	if !(math.Abs(sum) <= math.MaxFloat64) {
		c.Fail("value must be finite, and so must the session's sum")
		return
	}
	if !open {
		k.report(c, s)
		*s = sessionState{Start: c.Now(), Min: in.Value, Max: in.Value}
	}
	s.Count++
	s.Last, s.Sum, s.Min, s.Max = c.Now(), sum, min(s.Min, in.Value), max(s.Max, in.Value)
}

// Tick reports a session that has ended, and frees its key.
func (k *Session) Tick(c *ring.Context, s *sessionState) {
	if !k.isOpen(c, s) {
		k.report(c, s)
		c.Forget()
	}
}

func (k *Session) isOpen(c *ring.Context, s *sessionState) bool {
	return s.Count > 0 && c.Now().Sub(s.Last) < k.Gap
}

func (k *Session) report(c *ring.Context, s *sessionState) {
	if s.Count == 0 {
		return
	}
	mean := min(max(s.Sum/float64(s.Count), s.Min), s.Max) // rounding could leave it just outside
	k.Out.Emit(c, sessionOutput{Start: s.Start, End: s.Last.Add(k.Gap), Last: s.Last, Count: s.Count, Sum: s.Sum, Min: s.Min, Max: s.Max, Mean: mean})
}
