package partition

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/ringkernel/ring"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/backend/executor"
)

// testClock is physical time that moves only when told to.
type testClock struct{ atomic.Int64 }

func newTestClock() *testClock {
	c := &testClock{}
	c.Store(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano())
	return c
}

func (c *testClock) stampAhead(d time.Duration) hlc.Stamp { return hlc.Stamp(c.Load() + int64(d)) }

func TestEachRecordOfABatchStandsAlone(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend executor.Backend) {
		r := start(t, setup{backend: backend})
		r.send("in.a", `[{"value":1}, {"other":2}, {"value":3,"fail":true}, {"value":4}]`)
		r.send("in.b", "{\"value\":5}\r\n{\"value\":\"six\"}\r\n")
		r.send("in.a", `[]`)
		r.send("in.a", `{"value":`)
		r.send("in.a", `{"value":7,"copies":4}`)

		r.expectEcho("out.a", 1)
		wantText(t, r.expectDead("missing_field", "in.a", `{"other":2}`), `"value"`)
		wantText(t, r.expectDead("failed", "in.a", `{"value":3,"fail":true}`), "kernel probe: told to")
		if echo := r.expectEcho("out.a", 4); echo.Count != 2 {
			t.Errorf("the kernel has counted %d records of the key, want 2", echo.Count)
		}
		r.expectEcho("out.b", 5)
		r.expectDead("wrong_type", "in.b", `{"value":"six"}`)
		r.expectDead("malformed", "in.a", `{"value":`)
		r.expectDead("too_many_emits", "in.a", `{"value":7,"copies":4}`)
		r.finish(stats.Counters{In: 8, Out: 3, Dead: 5})
	})
}

func TestABatchMayOutgrowTheWindow(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend executor.Backend) {
		r := start(t, setup{backend: backend})
		count := 2*r.opts.Executor.Inlet.Window() + 1
		r.send("in.a", valueLines(count))
		for i := range count {
			r.expectEcho("out.a", i)
		}
		r.finish(stats.Counters{In: uint64(count), Out: uint64(count)})
	})
}

func valueLines(count int) string {
	var lines strings.Builder
	for i := range count {
		fmt.Fprintf(&lines, "{\"value\":%d}\n", i)
	}
	return lines.String()
}

func TestKeysFromSubjectsAndPayloads(t *testing.T) {
	r := start(t, setup{pipeline: probing(`subject: "in.{site}.{unit}"`, `subject: "out.{unit}.{site}"`)})
	long := "in.a." + strings.Repeat("b", 254)
	r.send(long, `[{"value":1},{"value":2}]`)
	r.send("in.a.b", `{"value":3}`)
	r.expectDead("bad_key", long, `[{"value":1},{"value":2}]`)
	r.expectEcho("out.b.a", 3)
	r.finish(stats.Counters{In: 2, Out: 1, Dead: 1})

	r = start(t, setup{pipeline: probing(`subject: in, key: id`, keyedOut)})
	r.send("in", `[{"id":"a","value":1},{"id":9007199254740993,"value":2},{"value":3}]`)
	r.expectEcho("out.a", 1)
	r.expectEcho("out.9007199254740993", 2)
	r.expectDead("missing_field", "in", `{"value":3}`)
	r.finish(stats.Counters{In: 3, Out: 2, Dead: 1})
}

func TestInputsKeepTheirOrderOfArrival(t *testing.T) {
	r := start(t, setup{pipeline: `
name: test
topics:
  left: {subject: "in0.{key}"}
  right: {subject: "in1.{key}"}
  out: {subject: "out.{key}"}
kernels:
  probe: {use: probe, subscribes: [left, right], publishes: [out], max_keys: 1024}
`})
	const count = 5000
	for i := range count {
		r.send(fmt.Sprintf("in%d.a", i%3%2), fmt.Sprintf(`{"value":%d}`, i))
	}
	for i := range count {
		r.expectEcho("out.a", i)
	}
	r.finish(stats.Counters{In: count, Out: count})
}

func TestStampsComeIn(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend executor.Backend) {
		clock := newTestClock()
		r := start(t, setup{backend: backend, physical: clock.Load})
		const record = `{"value":1}`
		send := func(name, stamp string) {
			r.check(r.client.PublishMsg(&nats.Msg{Subject: "in.a", Header: nats.Header{name: {stamp}}, Data: []byte(record)}))
		}
		send("Ring-Hlc", "soon")
		wantText(t, r.expectDead("bad_stamp", "in.a", record), `"soon"`, "16 hex")
		send("Ring-Hlc", clock.stampAhead(6*time.Second).String())
		r.expectDead("clock_drift", "in.a", record)
		send("Other", "header")
		if echo := r.expectEcho("out.a", 1); echo.Stamp > uint64(clock.stampAhead(time.Millisecond)) || echo.Count != 1 {
			t.Errorf("a refused stamp left a trace: %+v", echo)
		}

		for i, name := range []string{"Ring-Hlc", "ring-hlc"} {
			cause := clock.stampAhead(time.Duration(i+1) * time.Second)
			send(name, cause.String())
			if echo := r.expectEcho("out.a", 1); echo.Stamp <= uint64(cause) {
				t.Errorf("the kernel's stamp %x is not above its cause %s", echo.Stamp, cause)
			}
		}
		r.finish(stats.Counters{In: 5, Out: 3, Dead: 2})
	})
}

func TestNowNeverGoesBack(t *testing.T) {
	clock := newTestClock()
	r := start(t, setup{physical: clock.Load})
	latest := clock.Load()
	for _, step := range []time.Duration{time.Second, -time.Hour, 2 * time.Hour} {
		latest = max(latest, clock.Add(int64(step)))
		r.send("in.a", `{"value":1}`)
		if echo := r.expectEcho("out.a", 1); echo.Now != latest {
			t.Errorf("after a step of %s the time is %d, want %d", step, echo.Now, latest)
		}
	}
}

func windowing(tick string) string {
	return fmt.Sprintf(`
name: test
topics:
  in: {subject: in, key: id}
  out: {subject: "out.{key}"}
kernels:
  window: {use: window, subscribes: [in], publishes: [out], tick: %s, max_keys: 4096}
`, tick)
}

type summary struct{ Count, Sum float64 }

func TestTicksComeBeforeLaterRecords(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend executor.Backend) {
		clock := newTestClock()
		r := start(t, setup{pipeline: windowing("1h"), backend: backend, physical: clock.Load})
		r.send("in", `[{"id":"a","value":1},{"id":"a","value":2},{"id":"b c","value":4}]`)
		eventually.True(r.t, "the records are in", func() bool { return r.Counters().In == 3 })

		clock.Add(int64(time.Hour))
		r.send("in", `{"id":"a","value":8}`)
		if got := decode[summary](r, r.expect("out.a")); got != (summary{2, 3}) {
			t.Errorf("the first hour is %+v", got)
		}
		wantText(t, r.expectDead("bad_key", "", ""), "in a tick", `"b c"`)

		clock.Add(int64(time.Hour))
		if rest := r.drained(); len(rest) != 1 || decode[summary](r, rest[0]) != (summary{1, 8}) {
			t.Errorf("the drain gave %v, want the second hour", rest)
		}
	})
}

func TestTickPeriodsStartThoughTheClockStandsAtZero(t *testing.T) {
	var clock testClock
	r := start(t, setup{pipeline: windowing("1h"), physical: clock.Load})
	r.finish(stats.Counters{})
	if _, due := r.current.Load().ingress.Checkpoint(); due != ring.Time(time.Hour) {
		t.Errorf("the first tick is due at %d", due)
	}
}

func TestTicksComeWhenIdle(t *testing.T) {
	r := start(t, setup{pipeline: windowing("20ms")})
	for range 3 {
		r.send("in", `{"id":"a","value":5}`)
		if got := decode[summary](r, r.expect("out.a")); got != (summary{1, 5}) {
			t.Errorf("the period is %+v", got)
		}
	}
	r.finish(stats.Counters{In: 3, Out: 3})
}
