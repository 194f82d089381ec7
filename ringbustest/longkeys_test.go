package ringbustest_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/ringbus/ringbus/ringbustest"
)

// longKeys differ only at their ends. The first is the longest that a kernel can read.
var longKeys = []string{
	strings.Repeat("k", 63), strings.Repeat("k", 64), strings.Repeat("k", 72), strings.Repeat("k", 255), strings.Repeat("k", 254) + "x",
}

// longMeans takes records through two stages of three partitions.
const longMeans = `
name: long
durable: %v
topics:
  in:  {%s}
  mid: {}
  out: {subject: "out.{key}", reply: true, batch: 10}
kernels:
  copy: {use: ewma, stage: first, subscribes: [in], publishes: [mid], params: {alpha: 1}}
  mean: {use: ewma, subscribes: [mid], publishes: [out], params: {alpha: 0.5}}
stages: {first: {partitions: 3}, main: {partitions: 3}}`

func TestALongKeyKeepsItsStateThroughStagesAndAReload(t *testing.T) {
	const fromPayload = `subject: "in.>", key: id`
	for name, c := range map[string]struct {
		durable bool
		in      string
	}{
		"subject": {in: `subject: "in.{key}"`}, "json": {in: fromPayload}, "msgpack": {in: fromPayload + ", codec: msgpack"},
		"durable": {true, fromPayload},
	} {
		t.Run(name, func(t *testing.T) {
			p := startText(t, longMeans, c.durable, c.in)
			record := func(key string, value int) any {
				fields := map[string]any{"id": key, "value": value}
				if name != "msgpack" {
					return fields
				}
				payload, err := msgpack.Marshal(fields)
				if err != nil {
					t.Fatal(err)
				}
				return payload
			}
			for i, key := range longKeys {
				p.Publish("in."+key, record(key, i))
				p.Expect("out."+key, fmt.Sprintf(`[{"value":%d,"mean":%[1]d}]`, i))
			}
			p.Reload(ringbustest.Options{Text: strings.Replace(fmt.Sprintf(longMeans, c.durable, c.in), "use: ewma, sub", "use: ewma, max_keys: 100, sub", 1)})
			for i, key := range longKeys {
				want := fmt.Sprintf(`[{"value":%d,"mean":%d}]`, i+2, i+1)
				p.Request("in."+key, record(key, i+2))
				p.Expect("out."+key, want)
				p.Expect(ringbustest.Reply, want)
			}
			key := strings.Repeat("k", 256)
			p.Publish("in."+key, record(key, 1))
			if letter := p.ExpectDead("has 256 bytes"); !strings.HasSuffix(letter.Reason, " 255") || letter.Subject != "in."+key {
				t.Errorf("got %+v", letter)
			}
		})
	}
}

func TestALongKeyOfSeveralTokensIsHeldForItsTime(t *testing.T) {
	for name, in := range map[string]string{"subject": `subject: "in.{tenant}.{device}"`, "payload": `subject: "in.>", key: id`} {
		t.Run(name, func(t *testing.T) {
			p := startText(t, `
name: long
topics:
  in:  {%s, event_time: {field: at, lateness: 10s}}
  out: {subject: "out.{key}"}
kernels:
  echo: {use: ewma, subscribes: [in], publishes: [out], params: {alpha: 1}}`, in)
			long := strings.Repeat("t", 127) + "." + strings.Repeat("d", 127)
			record := func(key string, seconds float64) map[string]any {
				return map[string]any{"id": key, "at": at(seconds), "value": seconds}
			}
			p.Publish("in."+long, []any{record(long, 3), record(long, 1)})
			p.Publish("in.a.b", []any{record("a.b", 2), record("a.b", 20)})
			p.Expect("out.a.b", `{"value":2}`)
			expectValues(t, p, "out."+long, 1, 3)
		})
	}
}

func TestRekeyRefusesAKeyThatDoesNotFitItsItem(t *testing.T) {
	p := startText(t, `
name: long
topics: {in: {subject: "in.{key}"}, out: {subject: out}}
kernels: {gather: {use: rekey, subscribes: [in], publishes: [out]}}`)
	p.Publish("in."+longKeys[0], `{"value":1}`)
	p.Expect("out", map[string]any{"item": longKeys[0]})
	p.Publish("in."+longKeys[1], `{"value":1}`)
	p.ExpectDead("bad_key: kernel gather: a key of more than 63 bytes does not fit in the ring.Text of c.Key() at rekey.go:")
	p.ExpectNothing()
}

// It is not parallel, since it measures the heap.
func TestOnlyTheLongKeysThatHaveStateAreKept(t *testing.T) {
	p := ringbustest.Options{Clock: clock, Text: `
name: long
topics:
  kept:    {subject: "kept.{key}"}
  passing: {subject: passing, key: id}
  out:     {subject: "out.{key}"}
kernels:
  total: {use: window, subscribes: [kept], publishes: [out], tick: 1h}
  brief: {use: ewma, subscribes: [passing], publishes: {out: []}, ttl: 1s, max_keys: 4096}`}.Start(t, "pipeline.yaml")
	for i, key := range longKeys {
		p.Publish("kept."+key, i)
	}
	const messages, records = 80, 2000 // their keys take over 50 MB
	var heap [2]runtime.MemStats
	for i := range messages {
		var payload []byte
		for n := range records {
			payload = fmt.Appendf(payload, "{\"id\":\"%0255d\",\"value\":1}\n", i*records+n)
		}
		p.Publish("passing", payload)
		p.Advance(2 * time.Second)
		if i == 0 || i == messages-1 {
			runtime.GC()
			runtime.ReadMemStats(&heap[min(i, 1)])
		}
	}
	if grown := int64(heap[1].HeapAlloc) - int64(heap[0].HeapAlloc); grown > 20<<20 {
		t.Errorf("the heap has grown by %d MiB", grown>>20)
	}
	p.Advance(time.Hour)
	for i, key := range longKeys {
		p.Expect("out."+key, map[string]int{"sum": i})
	}
}
