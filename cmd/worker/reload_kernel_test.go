package main

import "github.com/ringbus/ringbus/ringkernel/ring"

// Steps says how many records a key has had, and what they add up to when each counts as the Step of the version that handled it.
type Steps struct {
	Count int64 `json:"count"`
	Total int64 `json:"total"`
	Step  int64 `json:"step"`

	Before int64 `json:"before"` // the Step of the kernel before
}

type narrowTally struct{ Count, Total int32 }

// Stepper adds its parameter to a key's total.
//
//ring:kernel
type Stepper struct {
	Step int64 `json:"step"`
	Out  ring.Out[Steps]
}

type stepped struct {
	Step int64 `json:"step"`
}

func (k *Stepper) OnRecord(c *ring.Context, s *narrowTally, in *stepped) {
	s.Count++
	s.Total += int32(k.Step)
	k.Out.Emit(c, Steps{Count: int64(s.Count), Total: int64(s.Total), Step: k.Step, Before: in.Step})
}

type wideTally struct {
	Last         ring.Time
	Total, Count int64
}

// WideStepper does the same with state of another layout.
//
//ring:kernel
type WideStepper struct {
	Step int64 `json:"step"`
	Out  ring.Out[Steps]
}

func (k *WideStepper) OnRecord(c *ring.Context, s *wideTally, in *stepped) {
	s.Count++
	s.Total += k.Step
	k.Out.Emit(c, Steps{Count: s.Count, Total: s.Total, Step: k.Step, Before: in.Step})
}

type countOnly struct{ Count int32 }

// Forgetter has no place for a total.
//
//ring:kernel
type Forgetter struct {
	Step int64 `json:"step"`
	Out  ring.Out[Steps]
}

func (k *Forgetter) OnRecord(c *ring.Context, s *countOnly, in *stepped) {
	s.Count++
	k.Out.Emit(c, Steps{Count: int64(s.Count), Step: k.Step, Before: in.Step})
}
