// Package pipeline holds the kernels of pipeline.yaml.
package pipeline

import "github.com/ringbus/ringbus/ringkernel/ring"

// Reading is what a sensor sends.
type Reading struct {
	Celsius float64 `json:"celsius"`
}

// Alert says by how much a reading differs from the one before.
type Alert struct {
	Celsius float64 `json:"celsius"`
	Change  float64 `json:"change"`
}

// history is kept for each sensor, and starts as zero.
type history struct {
	Last float64
	Seen bool
}

// Jump reports a sudden rise of temperature.
//
//ring:kernel
type Jump struct {
	Limit  float64         `json:"limit" ring:"min=0"` // a parameter
	Alerts ring.Out[Alert] // an output port
}

// OnReading runs for each message.
func (k *Jump) OnReading(c *ring.Context, s *history, in *Reading) {
	change := in.Celsius - s.Last
	if s.Seen && change > k.Limit {
		k.Alerts.Emit(c, Alert{Celsius: in.Celsius, Change: change})
	}
	s.Last, s.Seen = in.Celsius, true
}
