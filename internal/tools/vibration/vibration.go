// Package vibration makes sample data: what an accelerometer on a ball bearing reads.
package vibration

import (
	"math"
	"math/rand/v2"
)

const (
	SampleHz = 12000
	// How often a ball passes one spot of each race.
	OuterRaceHz = 107
	InnerRaceHz = 162
)

// Burst returns a third of a second of samples. Each strike on a damaged spot makes the
// housing ring at 3 kHz for about a millisecond. Damage is its amplitude, over noise of 0.1.
func Burst(noise *rand.Rand, strikeHz, damage float64) []float64 {
	samples := make([]float64, 4096)
	for i := range samples {
		sinceStrike := math.Mod(float64(i)/SampleHz, 1/strikeHz)
		ringing := math.Exp(-sinceStrike/0.001) * math.Sin(2*math.Pi*3000*sinceStrike)
		samples[i] = damage*ringing + 0.1*noise.NormFloat64()
	}
	return samples
}
