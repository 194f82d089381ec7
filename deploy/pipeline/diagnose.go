// Package pipeline is the folder that the compose stack mounts into its workers.
package pipeline

import (
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

type Spectrum struct {
	PeakHz   float64 `json:"peak_hz"`
	Kurtosis float64 `json:"kurtosis"`
}

type Trend struct {
	Kurtosis float64 `json:"mean"`
}

type Summary struct {
	Bursts  int64   `json:"count"`
	Loudest float64 `json:"max"`
}

type Condition struct {
	Fault    ring.Text `json:"fault"`
	PeakHz   float64   `json:"peak_hz"`
	Kurtosis float64   `json:"kurtosis"`
	RMS      float64   `json:"rms"`
	Bursts   int64     `json:"bursts"`
}

type bearing struct {
	PeakHz, Kurtosis float64
	Quiet            bool // the last burst had no strikes, so its PeakHz is that of noise, whatever the trend
}

// Diagnose reports a bearing's condition with each summary. A ball strikes a damaged spot
// at a rate that the bearing's geometry sets, so the rate says where the damage is.
//
//ring:kernel
type Diagnose struct {
	OuterRaceHz float64 `json:"outer_race_hz"`
	InnerRaceHz float64 `json:"inner_race_hz"`
	WithinHz    float64 `json:"within_hz" ring:"default=3,min=0"`
	MaxKurtosis float64 `json:"max_kurtosis" ring:"default=4"` // plain noise has 3
	Conditions  ring.Out[Condition]
}

func (k *Diagnose) OnSpectrum(_ *ring.Context, b *bearing, in *Spectrum) {
	b.PeakHz, b.Quiet = in.PeakHz, in.Kurtosis <= k.MaxKurtosis
}

func (k *Diagnose) OnTrend(_ *ring.Context, b *bearing, in *Trend) { b.Kurtosis = in.Kurtosis }

// OnSummary comes after the spectra that the summary counts, as an effect does after its causes.
// But a trend takes the other branch, and a partition that has just moved has seen nothing.
func (k *Diagnose) OnSummary(c *ring.Context, b *bearing, in *Summary) {
	if b.PeakHz > 0 && b.Kurtosis > 0 {
		k.Conditions.Emit(c, Condition{Fault: k.fault(b), PeakHz: b.PeakHz, Kurtosis: b.Kurtosis, RMS: in.Loudest, Bursts: in.Bursts})
	}
}

func (k *Diagnose) fault(b *bearing) ring.Text {
	switch {
	case b.Quiet || b.Kurtosis <= k.MaxKurtosis:
		return ring.TextOf("none")
	case math.Abs(b.PeakHz-k.OuterRaceHz) <= k.WithinHz:
		return ring.TextOf("outer race")
	case math.Abs(b.PeakHz-k.InnerRaceHz) <= k.WithinHz:
		return ring.TextOf("inner race")
	}
	return ring.TextOf("unknown")
}
