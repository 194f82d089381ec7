package main

import (
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/ringbus/ringbus/internal/tools/demo"
)

// plant sends the sway of three shafts, in microns. Two of them take knocks.
func plant(s *demo.Session, out io.Writer) {
	type alert struct{ Peak float64 }
	demo.On(s, "alerts.*", func(sensor string, a alert) {
		fmt.Fprintf(out, "alerts.%-8s spike with the score %.12f\n", sensor, a.Peak)
	})

	knocks := map[string]map[int]float64{
		"pump":    {50: 900, 600: 900, 800: 70},
		"turbine": {700: -65},
	}
	noise := rand.New(rand.NewPCG(1, 1))
	for n := range 1000 {
		for _, sensor := range []string{"fan", "pump", "turbine"} {
			sway, knocked := knocks[sensor][n]
			if !knocked {
				sway = 10 * noise.NormFloat64()
			}
			demo.Publish(s, "sensors."+sensor+".reading", map[string]float64{"value": sway})
		}
	}
}
