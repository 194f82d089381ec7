package main

import "github.com/ringbus/ringbus/ringkernel/ring"

// Verdict has two models' results, and fields of each kind that only pass through them.
type Verdict struct {
	Total      float64    `json:"total"`
	Prediction float32    `json:"prediction"`
	Amount     int64      `json:"amount"` // both models read it too
	Shop       ring.Text  `json:"shop"`
	Limit      int16      `json:"limit" ring:"default=500"`
	Items      [3]float64 `json:"items"`
	Count      uint8      `ring:"len=Items"`
	Card       struct {
		Chip   bool      `json:"chip"`
		Issued ring.Time `json:"issued,omitempty"`
	} `json:"card"`
}

// Show publishes what it was given.
//
//ring:kernel
type Show struct{ Out ring.Out[Verdict] }

func (k *Show) OnVerdict(c *ring.Context, in *Verdict) { k.Out.Emit(c, *in) }
