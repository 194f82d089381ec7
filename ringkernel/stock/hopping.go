package stock

import (
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	// MaxPanes is the most tick periods in a hopping window. Lint refuses a longer size.
	MaxPanes = 120

	maxPaneSum = 1e306 // so that the sum of MaxPanes panes is finite
)

// Hopping or tumbling windows: summarises each key's values at every tick, over the last size or else that period.
//
// With no size, "use: window" runs Window instead, which has 48 B of state for each key.
//
//ring:kernel
type Hopping struct {
	// Size is the length of a window, a multiple of tick; 0 means one tick.
	Size ring.Duration `json:"size" ring:"default=0s,min=0s"`

	Out ring.Out[hoppingOutput]
}

type hoppingInput struct {
	Value float64 `json:"value"`
}

type hoppingOutput struct {
	Start ring.Time `json:"start"`
	End   ring.Time `json:"end"`
	Count int64     `json:"count"`
	Sum   float64   `json:"sum"`
	Min   float64   `json:"min"`
	Max   float64   `json:"max"`
	Mean  float64   `json:"mean"`
}

// pane summarises the values of one tick period.
type pane struct {
	Start         ring.Time
	Count         int64
	Sum, Min, Max float64
}

// hoppingState is the panes that had input and are part of a window still to come, oldest first.
type hoppingState struct {
	Len   int
	Panes [MaxPanes]pane
}

// OnValue adds a value to the pane that holds its time.
func (k *Hopping) OnValue(c *ring.Context, s *hoppingState, in *hoppingInput) {
	p := pane{Start: c.Now() - c.Now()%ring.Time(c.Period()), Min: in.Value, Max: in.Value}
	at := max(s.Len, 0)
	if at > 0 && s.Panes[at-1].Start >= p.Start {
		at--
		p = s.Panes[at]
	}
	switch {
	case !(math.Abs(p.Sum+in.Value) <= maxPaneSum):
		c.Fail("value must be finite, and a period's sum within ±1e306")
	case at >= MaxPanes:
		c.Fail("the key's window is full of periods from before tick was changed")
	default:
		s.Panes[at] = pane{Start: p.Start, Count: p.Count + 1, Sum: p.Sum + in.Value, Min: min(p.Min, in.Value), Max: max(p.Max, in.Value)}
		s.Len = at + 1
	}
}

// Tick reports the window that ends now, and drops the panes that no later window holds.
// It adds the panes up afresh, since subtracting those that leave would keep their rounding errors.
func (k *Hopping) Tick(c *ring.Context, s *hoppingState) {
	out := hoppingOutput{Start: c.Now().Add(-max(k.Size, c.Period())), End: c.Now(), Min: math.Inf(1), Max: math.Inf(-1)}
	kept := 0
	for i := range min(s.Len, MaxPanes) {
		p := s.Panes[i]
		if p.Start >= out.Start && p.Start < out.End {
			out.Count += p.Count
			out.Sum, out.Min, out.Max = out.Sum+p.Sum, min(out.Min, p.Min), max(out.Max, p.Max)
		}
		if p.Start >= out.Start.Add(c.Period()) && kept < MaxPanes { // the bound shows the compiler that no undo is needed
			s.Panes[kept] = p
			kept++
		}
	}
	if out.Count > 0 {
		out.Mean = min(max(out.Sum/float64(out.Count), out.Min), out.Max) // rounding could leave it just outside
		k.Out.Emit(c, out)
	}
	if s.Len = kept; kept == 0 {
		c.Forget()
	}
}
