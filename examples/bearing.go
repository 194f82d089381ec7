package main

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"

	"github.com/ringbus/ringbus/internal/tools/demo"
	"github.com/ringbus/ringbus/internal/tools/vibration"
)

// bearing sends bursts of vibration from a sound bearing and from one that is wearing out.
func bearing(s *demo.Session, out io.Writer) {
	type finding struct {
		Hours          int
		PeakHz         float64 `json:"peak_hz"`
		Peak, Kurtosis float64
	}
	fmt.Fprintln(out, "bearing  hours  peak_hz   peak  kurtosis")
	demo.On(s, "condition.*", func(name string, f finding) {
		verdict := "sound"
		if math.Abs(f.PeakHz-vibration.OuterRaceHz) < 3 && f.Peak > 0.02 {
			verdict = "outer race fault"
		}
		fmt.Fprintf(out, "%-8s %5d  %7.1f  %5.3f  %8.1f  %s\n", name, f.Hours, f.PeakHz, f.Peak, f.Kurtosis, verdict)
	})

	type burst struct {
		Hours   int       `json:"hours"`
		Rate    float64   `json:"rate"`
		Samples []float64 `json:"samples"`
	}
	noise := rand.New(rand.NewPCG(1, 1))
	for age, damage := range []float64{0, 0.5, 1, 2} {
		demo.Publish(s, "vibration.fan", burst{1000 * age, vibration.SampleHz, vibration.Burst(noise, vibration.OuterRaceHz, 0)})
		demo.Publish(s, "vibration.pump", burst{1000 * age, vibration.SampleHz, vibration.Burst(noise, vibration.OuterRaceHz, damage)})
	}
}
