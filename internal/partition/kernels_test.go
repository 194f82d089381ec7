package partition

import "github.com/ringbus/ringbus/ringkernel/ring"

// Number is the record of Countdown and Join.
type Number struct {
	Value int64 `json:"value"`
}

// Countdown sends a number round again, less one, until it is zero.
//
//ring:kernel
type Countdown struct {
	Twice bool `json:"twice" ring:"default=false"`

	Again ring.Out[Number]
	Done  ring.Out[Number]
}

func (k *Countdown) OnNumber(c *ring.Context, in *Number) {
	switch {
	case in.Value < 0:
		c.Fail("it is negative")
	case in.Value == 0:
		k.Done.Emit(c, *in)
	default:
		k.Again.Emit(c, Number{Value: in.Value - 1})
		if k.Twice {
			k.Again.Emit(c, Number{Value: in.Value - 1})
		}
	}
}

// Verdict says whether an effect came before its cause.
type Verdict struct {
	Value int64 `json:"value"`
	Early bool  `json:"early"`
}

type causes struct{ Seen int64 }

// Join judges the effects of causes that are numbered from zero.
//
//ring:kernel
type Join struct {
	Verdicts ring.Out[Verdict]
}

func (k *Join) OnCause(_ *ring.Context, s *causes, in *Number) { s.Seen = in.Value + 1 }

func (k *Join) OnEffect(c *ring.Context, s *causes, in *Number) {
	k.Verdicts.Emit(c, Verdict{Value: in.Value, Early: in.Value >= s.Seen})
}
