package demo

import (
	"math"
	"math/rand/v2"
)

// sensor makes readings that drift around a level. Their noise is bounded, so
// only a planted spike is far enough from the mean to raise an alert.
type sensor struct {
	name, unit string
	level      float64
	swing      float64 // the amplitude of the drift
	period     int     // of the drift, in readings; it divides historyLength
}

var sensors = []sensor{
	{"boiler", "°C", 182, 3, 125},
	{"coolant", "l/min", 64, 2.5, 200},
	{"compressor", "bar", 7.5, 0.2, 50},
	{"motor", "A", 41, 1.5, 100},
	{"pump", "mm/s", 2.8, 0.3, 250},
	{"turbine", "Hz", 50, 0.2, 40},
}

// spikeSwings is the height of a planted anomaly: about eight standard deviations.
const spikeSwings = 6

type reading struct {
	Value float64 `json:"value"`
}

func (s sensor) subject() string { return "sensors." + s.name }

// reading returns the sensor's nth ordinary reading.
func (s sensor) reading(n int, noise *rand.Rand) reading {
	drift := math.Sin(2 * math.Pi * float64(n) / float64(s.period))
	return s.at(drift + 0.4*(noise.Float64()-0.5))
}

// at returns a reading that is some swings away from the level, to three decimals.
func (s sensor) at(swings float64) reading {
	return reading{math.Round((s.level+s.swing*swings)*1000) / 1000}
}
