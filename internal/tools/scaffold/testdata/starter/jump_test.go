package pipeline

import (
	_ "embed"
	"log"
	"testing"

	"github.com/ringbus/ringbus/ringbustest"
	"github.com/ringbus/ringbus/ringkernel"
)

//go:embed jump.go
var source []byte

// TestMain compiles the kernel in, so that these tests need no C++ compiler.
func TestMain(m *testing.M) {
	if err := ringkernel.Register("jump", "jump.go", source, ringkernel.Stateful((*Jump).OnReading)); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func TestEachSensorHasItsOwnHistory(t *testing.T) {
	p := ringbustest.Start(t, "pipeline.yaml")
	p.Publish("sensors.boiler", Reading{Celsius: 20})
	p.Publish("sensors.oven", Reading{Celsius: 180})
	p.Publish("sensors.boiler", Reading{Celsius: 35})
	p.Expect("alerts.boiler", Alert{Celsius: 35, Change: 15})
	p.ExpectNothing()
}

func TestCases(t *testing.T) { ringbustest.RunCases(t, "cases.yaml") }
