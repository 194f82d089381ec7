package pipeline

import (
	_ "embed"
	"log"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/tools/vibration"
	"github.com/ringbus/ringbus/ringbustest"
	"github.com/ringbus/ringbus/ringkernel"
)

//go:embed diagnose.go
var source []byte

func TestMain(m *testing.M) {
	if err := ringkernel.Register("diagnose", "diagnose.go", source, ringkernel.Stateful((*Diagnose).OnSpectrum),
		ringkernel.Stateful((*Diagnose).OnTrend), ringkernel.Stateful((*Diagnose).OnSummary)); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func TestEachSecondHasItsBearingsFault(t *testing.T) {
	p := ringbustest.Start(t, "bearings.yaml")
	noise := rand.New(rand.NewPCG(1, 1))
	for _, life := range []struct {
		strikeHz, damage float64
		fault            string
	}{
		{vibration.OuterRaceHz, 0, "none"},
		{vibration.OuterRaceHz, 2, "outer race"},
		{vibration.OuterRaceHz, 0, "none"}, // a new bearing, while the trend is still that of the old one
		{vibration.InnerRaceHz, 2, "inner race"},
		{vibration.OuterRaceHz, 0.6, "outer race"}, // so slight that its second harmonic is as strong
		{130, 2, "unknown"},
	} {
		for second := range 8 {
			for range 3 {
				p.Publish("vibration.mill", map[string]any{"rate": vibration.SampleHz, "samples": vibration.Burst(noise, life.strikeHz, life.damage)})
			}
			p.Advance(time.Second)
			if got := ringbustest.Next[Condition](p, "condition.mill"); got.Fault.String() != life.fault || got.Bursts != 3 {
				t.Errorf("second %d of %+v gave %+v", second, life, got)
			}
		}
	}
	p.ExpectNothing()
}
