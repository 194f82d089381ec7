package ringbustest_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ringbus/ringbus/ringbustest"
)

// clock is where these tests' clocks start. Records' times are given in seconds from a day before.
var (
	clock     = time.Date(2025, time.March, 2, 0, 0, 0, 0, time.UTC)
	yesterday = clock.AddDate(0, 0, -1)
)

type reading struct {
	ID    int       `json:"id"`
	At    time.Time `json:"at"`
	Value float64   `json:"value"`
}

func at(seconds float64) time.Time {
	return yesterday.Add(time.Duration(seconds * float64(time.Second)))
}

func readingAt(seconds, value float64) reading { return reading{At: at(seconds), Value: value} }

func startText(t *testing.T, format string, args ...any) *ringbustest.Pipeline {
	t.Helper()
	t.Parallel()
	return ringbustest.Options{Text: fmt.Sprintf(format, args...), Clock: clock}.Start(t, "pipeline.yaml")
}

// echo publishes each value as the kernel gets it.
const echo = `
name: echo
topics:
  in:  {subject: "in.{key}", event_time: {field: at, %s}}
  out: {subject: "out.{key}", keep: [id], reply: true}
kernels:
  echo: {use: ewma, subscribes: [in], publishes: [out], params: {alpha: 1}}`

func expectValues(t *testing.T, p *ringbustest.Pipeline, subject string, values ...float64) {
	t.Helper()
	for _, value := range values {
		p.Expect(subject, map[string]float64{"value": value})
	}
	p.ExpectNothing()
}

func TestRecordsWaitForTheWatermarkAndLeaveSorted(t *testing.T) {
	p := startText(t, echo, "lateness: 10s")
	p.Publish("in.a", []reading{{3, at(5), 3}, {1, at(1), 1}, {4, at(5), 4}})
	p.Publish("in.a", reading{2, at(2), 2})
	p.ExpectNothing()
	p.Publish("in.b", readingAt(14, 9))
	p.Expect("out.a", `{"id": 1, "value": 1}`)
	p.Expect("out.a", `{"id": 2, "value": 2}`)
	p.ExpectNothing()

	p.Advance(10*time.Second - 1)
	p.ExpectNothing()
	p.Advance(1) // the input has now been silent for its lateness
	expectValues(t, p, "out.*", 3, 4, 9)
}

func TestARecordIsLateOnlyAfterALaterOneIsHandled(t *testing.T) {
	p := startText(t, echo, "lateness: 10s")
	p.Publish("in.a", []reading{readingAt(20, 1), readingAt(100, 5)})
	p.Publish("in.a", readingAt(30, 2)) // far behind the watermark
	expectValues(t, p, "out.a", 1, 2)
	p.Publish("in.a", []reading{readingAt(29, 3), readingAt(30, 4)})
	p.ExpectDead("late: its time, 2025-03-01T00:00:29Z, is 1s before 2025-03-01T00:00:30Z")
	expectValues(t, p, "out.a", 4)
}

func TestLateHandleGivesALateRecordToTheKernelsAtOnce(t *testing.T) {
	p := startText(t, echo, "lateness: 10s, late: handle")
	p.Publish("in.a", []reading{readingAt(20, 1), readingAt(100, 3)})
	p.Publish("in.a", readingAt(5, 2))
	expectValues(t, p, "out.a", 1, 2)
}

func TestBadTimesAreDeadLettersAndMoveNoWatermark(t *testing.T) {
	p := startText(t, echo, "lateness: 10s")
	p.Publish("in.a", reading{At: clock.Add(15*time.Second + 1)})
	p.ExpectDead("future_time")
	p.Publish("in.a", reading{At: time.Unix(-1, 0)})
	p.ExpectDead("bad_time")
	p.Publish("in.a", `{"value": 1}`)
	p.ExpectDead("missing_field")
	p.Publish("in.a", []reading{readingAt(2, 2), readingAt(1, 1)})
	p.ExpectNothing()
	p.Advance(10 * time.Second)
	expectValues(t, p, "out.a", 1, 2)
}

func TestAFastClockMakesNobodyElseLate(t *testing.T) {
	p := startText(t, echo, "lateness: 10s")
	p.Publish("in.a", reading{At: clock.Add(-5 * time.Second), Value: 2})
	p.Publish("in.fast", reading{At: clock.Add(14 * time.Second), Value: 3})
	p.Publish("in.a", reading{At: clock.Add(-9 * time.Second), Value: 1})
	p.Advance(23 * time.Second)
	expectValues(t, p, "out.*", 1, 2)
	p.Advance(time.Second)
	expectValues(t, p, "out.*", 3)
}

func TestARequestIsAnsweredWhenItsRecordIsReleased(t *testing.T) {
	p := startText(t, echo, "lateness: 10s")
	p.Request("in.a", readingAt(1, 1))
	p.Request("in.a", []reading{readingAt(2, 2), readingAt(3, 3)})
	p.ExpectDead("send one record in each request")
	p.ExpectDead("send one record in each request")
	p.ExpectNothing()
	p.Advance(10 * time.Second)
	p.Expect(ringbustest.Reply, `{"value": 1}`)
	expectValues(t, p, "out.a", 1)
}

func TestIdleTimeClosesTheLastWindow(t *testing.T) {
	for _, idle := range []string{"1m", "never"} {
		t.Run(idle, func(t *testing.T) {
			p := startText(t, `
name: sums
topics:
  in:  {subject: "in.{key}", event_time: {field: at, lateness: 2s, idle: %s}}
  out: {subject: "out.{key}"}
kernels:
  sum: {use: window, tick: 1m, subscribes: [in], publishes: [out]}`, idle)
			p.Publish("in.a", []reading{readingAt(61, 4), readingAt(59, 1), readingAt(60, 2), readingAt(70, 8)})
			p.Expect("out.a", map[string]any{"start": at(0), "sum": 1})
			p.Advance(time.Minute + 49*time.Second)
			p.ExpectNothing()
			if p.Advance(time.Second); idle != "never" {
				p.Expect("out.a", map[string]any{"start": at(60), "sum": 14})
			}
			p.Advance(time.Hour)
			p.ExpectNothing()
		})
	}
}

func TestASilentInputHoldsAnotherBackForItsOwnLateness(t *testing.T) {
	p := startText(t, `
name: merge
topics:
  quick: {subject: "quick.{key}", event_time: {field: at, lateness: 1s}}
  slow:  {subject: "slow.{key}", event_time: {field: at, lateness: 30s}}
  plain: {subject: "plain.{key}"}
  out:   {subject: "out.{key}"}
kernels:
  echo: {use: ewma, subscribes: [quick, slow, plain], publishes: [out], params: {alpha: 1}}`)
	p.Publish("quick.a", []reading{readingAt(10, 3), readingAt(100, 4)})
	p.Publish("plain.a", `{"value": 1}`)
	expectValues(t, p, "out.a", 1)
	p.Publish("slow.a", readingAt(5, 2))
	p.Advance(29 * time.Second)
	p.ExpectNothing()
	p.Advance(time.Second)
	expectValues(t, p, "out.a", 2, 3, 4)
}

// The second stage sums the first's windows. Only one partition of the first ever gets a record.
func TestWindowsCloseAcrossPartitionsAndStages(t *testing.T) {
	for name, input := range map[string]string{
		"key in the subject": `subject: "in.{key}"`, "routed": `subject: "in.{partition}.{key}"`, "key in the payload": `subject: "in.*", key: id`,
	} {
		t.Run(name, func(t *testing.T) {
			p := startText(t, `
name: sums
topics:
  in:      {%s, event_time: {field: at, lateness: 2s, idle: never}}
  minutes: {}
  out:     {subject: "out.{key}"}
kernels:
  minute: {use: window, tick: 1m, stage: first, subscribes: [in], publishes: [minutes]}
  hour:   {use: window, tick: 1h, stage: second, subscribes: [minutes], publishes: [out], rename: {value: sum}}
stages:
  first:  {partitions: 4}
  second: {partitions: 3}`, input)
			p.Publish("in.7", []reading{{7, at(3600), 4}, {7, at(3599), 2}, {7, at(10), 1}})
			p.ExpectNothing()
			p.Publish("in.8", reading{8, at(3603), 8})
			p.Expect("out.7", map[string]any{"start": at(0), "count": 2, "sum": 3})
			p.ExpectNothing()
		})
	}
}
