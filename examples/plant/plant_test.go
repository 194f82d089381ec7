package plant

import (
	_ "embed"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ringbus/ringbus/ringbustest"
	"github.com/ringbus/ringbus/ringkernel"
)

//go:embed rising.go
var source []byte

// TestMain compiles the kernel in, so that these tests need no C++ compiler.
func TestMain(m *testing.M) {
	if err := ringkernel.Register("rising", "rising.go", source, ringkernel.Stateful((*Rising).OnScore)); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// noise returns n Gaussian readings around 20.
func noise(seed, n int, deviation float64) []float64 {
	random := rand.New(rand.NewPCG(uint64(seed), 1))
	readings := make([]float64, n)
	for i := range readings {
		readings[i] = 20 + deviation*random.NormFloat64()
	}
	return readings
}

// alerts sends a sensor's readings, and returns how many alerts they raise.
func alerts(p *ringbustest.Pipeline, sensor string, readings []float64) int {
	for batch := range slices.Chunk(readings, 50_000) {
		var lines []byte
		for _, reading := range batch {
			lines = fmt.Appendf(lines, "%.4f\n", reading)
		}
		p.Publish("sensors."+sensor+".reading", lines)
	}
	return len(ringbustest.All[Alert](p, "alerts."+sensor))
}

func TestSteadyNoiseRaisesNoAlert(t *testing.T) {
	p := ringbustest.Start(t, "plant.yaml")
	if n := alerts(p, "old", noise(0, 500_000, 1)); n != 0 {
		t.Errorf("a long run raised %d alerts", n)
	}
	for seed := 1; seed <= 200; seed++ { // a young window knows its deviation least
		if n := alerts(p, fmt.Sprint("young", seed), noise(seed, 200, 1)); n != 0 {
			t.Errorf("sensor %d raised %d alerts", seed, n)
		}
	}
}

func TestEachSpikeRaisesOneAlert(t *testing.T) {
	type spike struct {
		at, width int
		height    float64
	}
	var regular []spike
	for at := 50; at < 1000; at += 20 {
		regular = append(regular, spike{at, 1, 15})
	}
	p := ringbustest.Start(t, "plant.yaml")
	for name, spikes := range map[string][]spike{
		"early":   {{30, 1, 10}},
		"late":    {{20_000, 1, 10}},
		"equal":   {{40, 1, 50}, {42, 1, 50}, {44, 1, 50}, {7000, 1, 50}},
		"smaller": {{40, 1, 1e6}, {50, 1, 100}, {60, 1, -12}},
		"wide":    {{100, 5, 40}, {120, 1, 20}},
		"regular": regular,
	} {
		for _, deviation := range []float64{1, 0} {
			sensor, readings := fmt.Sprint(name, deviation), noise(1, 21_000, deviation)
			sent := 0
			for _, s := range spikes {
				for i := range s.width {
					readings[s.at+i] = 20 + s.height
				}
				before, during := alerts(p, sensor, readings[sent:s.at]), alerts(p, sensor, readings[s.at:s.at+s.width])
				if sent = s.at + s.width; before != 0 || during != 1 {
					t.Errorf("%s: %d alerts before the spike at %d, and %d during it", sensor, before, s.at, during)
				}
			}
			if n := alerts(p, sensor, readings[sent:]); n != 0 {
				t.Errorf("%s: %d alerts after the last spike", sensor, n)
			}
		}
	}
}
