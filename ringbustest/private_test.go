package ringbustest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/tools/rig"
	"github.com/ringbus/ringbus/ringbustest"
)

// halved has a private topic within a stage, halves, and one that leads to several partitions of another, means.
const halved = `
name: halved
topics:
  in:     {subject: "in.{site}.{sensor}"}
  halves: {}
  means:  {}
  out:    {subject: "out.{sensor}.{site}", keep: [id]}
kernels:
  halve: {use: halver, subscribes: [in], publishes: {halves: [halves], rest: []}, output_queue: 4}
  mean:  {use: ewma, subscribes: [halves], publishes: [means], params: {alpha: 0.5}}
  again: {use: halver, stage: last, subscribes: [means], rename: {value: mean}, publishes: {halves: [out], rest: []}}
stages: {main: {partitions: 2}, last: {partitions: 3}}`

func TestAPrivateTopicIsReadInFullAndInOrder(t *testing.T) {
	for _, backend := range conformance.Names() {
		t.Run(backend, func(t *testing.T) {
			if backend != "go" {
				conformance.SkipIfShort(t)
			}
			t.Parallel()
			p := ringbustest.Options{Text: halved, Backend: ringbus.Backend(backend)}.Start(t, "pipeline.yaml")
			values := make([]Value, 40_000) // more than the buffer of worker ctl tap holds
			for i := range values {
				values[i].Value = float64(2*i + 4)
			}
			p.Publish("in.a.x", values)
			p.Publish("in.b.y", []Value{{8}, {-1}, {16}})
			p.ExpectDead("the value is negative")
			ringbustest.All[Value](p, "out.>")
			p.ExpectNothing() // a topic that the test has not read does not count

			p.Expect("halves.b.y", Value{4})
			p.Expect("halves.b.*", Value{8})
			got := ringbustest.All[Value](p, "halves")
			for i := range values {
				if i >= len(got) || got[i].Value != float64(i+2) {
					t.Fatalf("record %d of %d is wrong", i, len(got))
				}
			}
			p.Expect("means.b.y", `{"value":4,"mean":4}`)
			p.Expect("topic:means.b.y", `{"value":8,"mean":6}`)
			if got := ringbustest.All[Value](p, "means.>"); len(got) != len(values) {
				t.Errorf("got %d means", len(got))
			}

			p.Publish("halves.b.y", []Value{{10}, {20}})
			p.Expect("means.b.y", `{"mean":8}`)
			p.Expect("means.b.y", `{"mean":14}`)
			p.Expect("out.y.b", Value{4})
			p.Expect("out.y.b", Value{7})
			p.Publish("means.c.z", `{"mean":-1}`)
			if letter := p.ExpectDead("kernel again: the value is negative"); letter.Subject != "means.c.z" {
				t.Errorf("got %+v", letter)
			}
			p.ExpectNothing()
		})
	}
}

func TestAPrivateTopicOutlastsAReloadThatAddsAnother(t *testing.T) {
	const before = `
name: grows
topics: {in: {subject: "in.{key}"}, mid: {}, out: {subject: "out.{key}"}}
kernels:
  halve: {use: halver, subscribes: [in], publishes: {halves: [mid], rest: []}}
  mean:  {use: ewma, subscribes: [mid], publishes: [out], params: {alpha: 0.5}}`
	p, key := startText(t, before), longKeys[3]
	p.Publish("in."+key, Value{8})
	p.Reload(ringbustest.Options{Text: strings.NewReplacer("mid: {}", "mid: {}, late: {}", "subscribes: [mid]", "subscribes: [late]").Replace(before) +
		"\n  more: {use: halver, subscribes: [mid], publishes: {halves: [late], rest: []}}"})
	p.Publish("in."+key, Value{8})
	p.Publish("late."+key, Value{5})
	for _, want := range []struct{ topic, payload string }{
		{"mid", `{"value":4}`}, {"mid", `{"value":4}`}, {"late", `{"value":2}`}, {"out", `{"mean":4}`}, {"out", `{"mean":3}`}, {"out", `{"mean":4}`},
	} {
		p.Expect(want.topic+"."+key, want.payload)
	}
	p.ExpectNothing()
}

func TestAFedRecordHasTheClocksTime(t *testing.T) {
	for _, in := range []string{"", ", event_time: {field: at, lateness: 5s, idle: 10s}"} {
		for _, stage := range []string{"main", "later"} {
			t.Run(stage+in, func(t *testing.T) {
				p := startText(t, `
name: timed
topics: {in: {subject: "in.{key}"%s}, halves: {}, out: {subject: "out.{key}"}}
kernels:
  halve: {use: halver, subscribes: [in], publishes: {halves: [halves], rest: []}}
  total: {use: window, stage: %s, subscribes: [halves], publishes: [out], tick: 1m}
stages: {main: {partitions: 2}}`, in, stage)
				p.Publish("halves.a", Value{1})
				p.Advance(59 * time.Second)
				p.Publish("halves.a", Value{2})
				p.ExpectNothing()
				p.Advance(2 * time.Second)
				p.Publish("halves.a", Value{4})
				p.Expect("out.a", `{"sum":3}`)
				p.Advance(2 * time.Minute)
				p.Expect("out.a", `{"sum":4}`)
				p.ExpectNothing()
			})
		}
	}
}

func TestAPrivateTopicFeedsALookupInEveryPartition(t *testing.T) {
	p := startText(t, `
name: live
topics:
  raw:     {subject: "raw.{key}"}
  rows:    {}
  queries: {subject: "find.{key}"}
  found:   {subject: "found.{key}"}
kernels:
  copy: {use: ewma, stage: first, subscribes: [raw], publishes: [rows]}
  find: {use: finder, subscribes: [queries], publishes: [found], tables: {rows: {topic: rows}}}
stages: {main: {partitions: 3}}`)
	p.Publish("rows.row", Value{7})
	for _, want := range []float64{7, 0} {
		for key := range 6 {
			p.Publish(fmt.Sprint("find.", key), Value{})
			p.Expect(fmt.Sprint("found.", key), Value{want})
		}
		p.Delete("rows.row")
	}
}

func TestCasesNamePrivateTopics(t *testing.T) {
	t.Parallel()
	for steps, want := range map[string]string{
		"{publish: {halves: {value: 4}}}, {expect: {means.halves: {mean: 4}}}, {dead: key}": "",
		"{publish: {in.a.b: [8, 4]}}, {discard: out.>}, {discard: halves}":                  "",
		"{publish: {in.a.b: [8, 4]}}, {discard: out.>}, {expect: {halves: {value: 4}}}":     "this came too:\n    halves.a.b {\"value\":2}",
		"{publish: {in.a.b: 8}}, {expect: {halves.a.b: {value: 5}}}":                        "value: got 4, want 5",
		"{publish: {halves.a: {valeu: 1}}}":                                                 `kernel mean cannot read {"valeu":1} from topic halves`,
		"{publish: {halves.*: {value: 1}}}":                                                 "a record has one key",
		"{request: {halves.a: {value: 1}}}":                                                 "takes no request",
		"{delete: halves.a}":                                                                "nothing takes deletes from topic halves",
		"{expect: {halfs.a: {value: 1}}}":                                                   "write TOPIC.KEY with halves or means",
		"{publish: {halves." + strings.Repeat("k", 256) + ": {value: 1}}}":                  "the key has 256 bytes",
	} {
		if got := failureOfCase(t, halved, steps); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", steps, got, want)
		}
	}
}

func TestALongPrivateTopicFailsOnlyATestThatReadsIt(t *testing.T) {
	conformance.SkipIfShort(t)
	t.Parallel()
	const quiet = `
name: quiet
topics: {in: {subject: "in.{key}"}, means: {}, out: {subject: "out.{key}"}}
kernels:
  mean:  {use: ewma, subscribes: [in], publishes: [means]}
  alarm: {use: threshold, subscribes: [means], publishes: [out], params: {above: 9, clear: 8}}`
	publish := strings.Repeat(fmt.Sprintf("{publish: {in.%s: '[%s1]'}}, ", strings.Repeat("k", 255), strings.Repeat("1,", 2000)), 100)
	if got := failureOfCase(t, quiet, publish+"{expect: nothing}"); got != "" {
		t.Error(got)
	}
	if got := failureOfCase(t, quiet, publish+"{discard: means}"); !strings.Contains(got, "topic means had more than the 64 MiB") {
		t.Errorf("got %q", got)
	}
}

// failureOfCase runs some steps of a case file, and returns why they are refused or fail, if they do.
func failureOfCase(t *testing.T, pipeline, steps string) string {
	dir := t.TempDir()
	for name, text := range map[string]string{"p.yaml": pipeline, "cases.yaml": "pipeline: p.yaml\ncases: {one: [" + steps + "]}"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	suite, err := rig.LoadSuite(filepath.Join(dir, "cases.yaml"))
	if err != nil {
		return err.Error()
	}
	if failure, err := suite.Run(t.Context(), suite.Cases[0], "", t.Output()); err != nil {
		t.Fatal(err)
	} else if failure != nil {
		return failure.Message
	}
	return ""
}
