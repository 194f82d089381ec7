package trees

import (
	"math"
	"testing"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

func TestSplitsAgreeWithComparisons(t *testing.T) {
	values := []float64{math.NaN()}
	for _, x := range []float64{0, math.SmallestNonzeroFloat32, 0.1, float64(float32(0.1)), 1, math.MaxFloat32, 1e300, math.MaxFloat64, math.Inf(1)} {
		for _, near := range []float64{x, math.Nextafter(x, 0), math.Nextafter(x, math.Inf(1)), float64(math.Nextafter32(float32(x), 0))} {
			values = append(values, near, -near)
		}
	}
	for _, kind := range []program.Type{program.Float32, program.Float64} {
		round := func(x float64) float64 { return x }
		if kind == program.Float32 {
			round = func(x float64) float64 { return float64(float32(x)) }
		}
		for _, missingYes := range []bool{false, true} {
			s := Split{Type: kind, Yes: 1, No: 2, MissingYes: missingYes}
			for _, threshold := range values {
				for _, x := range values {
					x = round(x)
					yes := func(n program.Node) bool { return (round(n.Low) <= x && x <= round(n.High)) == (n.In == s.Yes) }
					missing := missingYes && math.IsNaN(x)
					if yes(s.AtMost(threshold)) != (x <= threshold || missing) || yes(s.Below(threshold)) != (x < threshold || missing) {
						t.Fatalf("%+v sends %v the wrong way at %v", s, x, threshold)
					}
				}
			}
		}
	}
}
