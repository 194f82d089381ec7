package main

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"

	"github.com/ringbus/ringbus/internal/tools/demo"
	"github.com/ringbus/ringbus/internal/tools/vibration"
)

type burst struct {
	Hours   int       `json:"hours"`
	Rate    float64   `json:"rate"`
	Samples []float64 `json:"samples"`
}

type finding struct {
	Hours    int     `json:"hours"`
	PeakHz   float64 `json:"peak_hz"`
	Peak     float64 `json:"peak"`
	Kurtosis float64 `json:"kurtosis"`
}

func (f finding) verdict() string {
	switch {
	case f.Peak <= 0.02: // noise alone gives about 0.008
		return "sound"
	case math.Abs(f.PeakHz-vibration.OuterRaceHz) < 3:
		return "outer race fault"
	}
	return "other fault"
}

// bearing sends bursts of vibration from a sound bearing and from one that is wearing out.
func bearing(s *demo.Session, out io.Writer) {
	fmt.Fprintln(out, "bearing  hours  peak_hz   peak  kurtosis")
	demo.On(s, "condition.*", func(name string, f finding) {
		fmt.Fprintf(out, "%-8s %5d  %7.1f  %5.3f  %8.1f  %s\n", name, f.Hours, f.PeakHz, f.Peak, f.Kurtosis, f.verdict())
	})

	noise := rand.New(rand.NewPCG(1, 1))
	for age, damage := range []float64{0, 0.5, 1, 2} {
		demo.Publish(s, "vibration.fan", burst{1000 * age, vibration.SampleHz, vibration.Burst(noise, vibration.OuterRaceHz, 0)})
		demo.Publish(s, "vibration.pump", burst{1000 * age, vibration.SampleHz, vibration.Burst(noise, vibration.OuterRaceHz, damage)})
	}
}
