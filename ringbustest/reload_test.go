package ringbustest_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ringbus/ringbus/ringbustest"
)

func TestAReloadKeepsHeldRecordsAndOpenWindows(t *testing.T) {
	const pipeline = `
name: sums
topics:
  in:     {subject: "in.{key}", event_time: {field: at, lateness: 10s, idle: never}}
  smooth: {}
  out:    {subject: "out.{key}"}
kernels:
  mean: {use: ewma, subscribes: [in], publishes: [smooth], params: {alpha: %v}}
  sum:  {use: window, tick: 1m, subscribes: [smooth], publishes: [out], rename: {value: mean}, max_keys: %d}`
	for name, maxKeys := range map[string]int{"in place": 10, "with a new executor": 20} {
		t.Run(name, func(t *testing.T) {
			p := startText(t, pipeline, 1, 10)
			p.Publish("in.a", []reading{readingAt(5, 4), readingAt(55, 8)}) // the first is in the window, and the second is held
			p.Reload(ringbustest.Options{Text: fmt.Sprintf(pipeline, 0.5, maxKeys)})
			p.ExpectNothing()
			p.Publish("in.a", readingAt(70, 0))
			p.Expect("out.a", map[string]any{"start": at(0), "count": 2, "sum": 4 + 6})
			p.ExpectNothing()
		})
	}
}

func TestAReloadChangesATicksPeriod(t *testing.T) {
	const pipeline = `
name: sums
topics:
  in:  {subject: "in.{key}"}
  out: {subject: "out.{key}"}
kernels:
  sum: {use: window, tick: %s, subscribes: [in], publishes: [out]}`
	p := startText(t, pipeline, "1h")
	p.Advance(90 * time.Second)
	p.Publish("in.a", `{"value": 3}`)
	p.Reload(ringbustest.Options{Text: fmt.Sprintf(pipeline, "1m")})
	p.Publish("in.b", `{"value": 4}`)
	p.Advance(29 * time.Second)
	p.ExpectNothing()
	p.Advance(time.Second)
	p.Expect("out.b", `{"sum": 4}`)
	p.ExpectNothing()
	p.Advance(58 * time.Minute) // the window that was open keeps its end
	p.Expect("out.a", `{"sum": 3}`)
}
