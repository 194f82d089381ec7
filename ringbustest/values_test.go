package ringbustest_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/ringbustest"
)

func TestATopicsTimeFormatAppliesInAndOut(t *testing.T) {
	t.Parallel()
	p := start(t, `
topics:
  in:    {subject: "in.{key}", event_time: {field: at, lateness: 0s, idle: never}, time_format: {layout: "%d.%m.%Y %H:%M", zone: Europe/Berlin}}
  hours: {subject: "hours.{key}", time_format: {unit: ms}}
kernels:
  sum: {use: window, subscribes: [in], publishes: [hours], tick: 1h}`)
	p.Publish("in.a", `{"at": "01.07.2024 09:30", "value": 2}`)
	p.Publish("in.a", `{"at": "27.10.2024 02:30", "value": 3}`)
	p.ExpectDead("is ambiguous in Europe/Berlin")
	p.Publish("in.a", `{"at": "01.07.2024 10:01", "value": 5}`)
	p.Expect("hours.a", fmt.Sprintf(`{"start": %d, "sum": 2}`, time.Date(2024, 7, 1, 7, 0, 0, 0, time.UTC).UnixMilli()))
}

func TestAKeptNaNLeavesAsValidJSONFromALaterStage(t *testing.T) {
	t.Parallel()
	p := start(t, `
topics: {in: {subject: "in.{key}"}, means: {}, out: {subject: "out.{key}", keep: [rh]}}
kernels:
  a: {use: ewma, stage: first, subscribes: [in], publishes: [means]}
  b: {use: ewma, stage: second, subscribes: [means], publishes: [out]}`)
	p.Publish("in.a", `{"value": 3, "rh": [NaN, 1], "unused": -Infinity}`)
	p.Expect("out.a", `{"mean": 3, "rh": [null, 1]}`)
}

func TestEveryStockKernelRefusesANumberThatIsNotFinite(t *testing.T) {
	t.Parallel()
	const value = `{"value": X}`
	for settings, payload := range map[string]string{
		"ewma": value, "gaussian": value, "threshold, params: {above: 1, clear: 1}": value, "rekey": value,
		"window, tick: 1m": value, "window, tick: 1m, params: {size: 2m}": value, "trailing, params: {span: 1m}": value,
		"session, tick: 1s, params: {gap: 1m}": value, "top, tick: 1m": `{"item": "a", "value": X}`,
		"candle, tick: 1m": `{"price": X, "volume": 1} {"price": 1, "volume": X}`,
		"spectrum":         `{"rate": X, "samples": [1,2,3,4,5,6,7,8]} {"rate": 8, "samples": [1,2,3,4,5,6,7,X]} {"rate": 8, "samples": [X,X,X,X,X,X,X,X]}`,
		"option":           `{"call": true, "american": 0, "yield": 0, "spot": X, "strike": 1, "rate": 0, "vol": 1, "years": 1} {"call": true, "american": 0, "yield": 0, "spot": 1, "strike": 1, "rate": 0, "vol": 1, "years": X}`,
	} {
		t.Run(settings, func(t *testing.T) {
			p := start(t, `
topics: {in: {subject: "in.{key}"}, out: {subject: "out.{key}"}}
kernels: {k: {subscribes: [in], publishes: [out], use: `+settings+`}}`)
			for _, number := range []string{"NaN", "Infinity", "-Infinity"} {
				p.Publish("in.a", strings.ReplaceAll(payload, "X", number))
				for range strings.Count(payload, "{") {
					p.ExpectDead("failed: kernel k: ")
				}
			}
			p.ExpectNothing()
		})
	}
}

func TestAStructWithAMarkOfPresence(t *testing.T) {
	t.Parallel()
	type marked struct {
		Value    float64 `json:"value,omitempty"`
		HasValue bool    `ring:"present=Value"`
		Other    float64 `json:"other"`
		HasOther bool    `ring:"present=Other"`
	}
	p := start(t, `
topics: {in: {subject: "in.{key}"}, out: {subject: "out.{key}", keep: [other]}}
kernels: {k: {use: ewma, subscribes: [in], publishes: [out]}}`)
	p.Publish("in.a", marked{HasValue: true, Other: 1})
	if got := ringbustest.Next[marked](p, "out.a"); got != (marked{HasValue: true}) {
		t.Errorf("got %+v", got)
	}
}
