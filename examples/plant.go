package main

import (
	"fmt"
	"io"
	"math"

	"github.com/ringbus/ringbus/internal/tools/demo"
)

// plant sends the sway of three shafts, in metres. Two of them take knocks.
func plant(s *demo.Session, out io.Writer) {
	type alert struct{ Peak float64 }
	demo.On(s, "alerts.*", func(sensor string, a alert) {
		fmt.Fprintf(out, "alerts.%-8s new record score %.9f\n", sensor, a.Peak)
	})

	const micron = 1e-6
	knocks := map[string]map[int]float64{
		"pump":    {400: 90 * micron, 600: 120 * micron, 800: 105 * micron}, // the last is no record
		"turbine": {700: 150 * micron},
	}
	for n := range 1000 {
		for _, sensor := range []string{"fan", "pump", "turbine"} {
			sway, knocked := knocks[sensor][n]
			if !knocked {
				spinUp := min(1+float64(n)/5, 40) * micron
				sway = spinUp * math.Sin(2*float64(n))
			}
			demo.Publish(s, "sensors."+sensor+".reading", map[string]float64{"value": sway})
		}
	}
}
