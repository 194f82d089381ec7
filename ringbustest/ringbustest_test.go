package ringbustest_test

import (
	_ "embed"
	"errors"
	"fmt"
	"log"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/ringbus/ringbus/ringbustest"
	"github.com/ringbus/ringbus/ringkernel"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

//go:embed kernels_test.go
var source []byte

func TestMain(m *testing.M) {
	if err := errors.Join(
		ringkernel.Register("stamper", "kernels.go", source, ringkernel.Stateless((*Stamper).OnParcel)),
		ringkernel.Register("finder", "kernels.go", source, ringkernel.Stateless((*Finder).OnValue)),
		ringkernel.Register("halver", "kernels.go", source, ringkernel.Stateless((*Halver).OnValue)),
	); err != nil {
		log.Fatal(err)
	}
	goleak.VerifyTestMain(m)
}

func start(t testing.TB, text string) *ringbustest.Pipeline {
	t.Helper()
	return ringbustest.Options{Text: "name: test\n" + text}.Start(t, "test.yaml")
}

const smooth = `
topics: {raw: {subject: "raw.{key}"}, means: {subject: "means.{key}"}}
kernels:
  mean: {use: ewma, subscribes: [raw], publishes: [means], params: {alpha: 0.5}, ttl: 1m}`

func TestAKernelsOwnTypesCrossEveryCodec(t *testing.T) {
	t.Parallel()
	for _, codec := range []string{"json", "msgpack", "raw"} {
		t.Run(codec, func(t *testing.T) {
			t.Parallel()
			p := ringbustest.Options{Vars: map[string]string{"CODEC": codec}, Text: `
name: post
topics:
  in:      {subject: "in.{key}", codec: "${CODEC}"}
  out:     {subject: "out.{key}", codec: "${CODEC}"}
  batches: {subject: "batches.{key}", codec: "${CODEC}", batch: 8}
kernels:
  stamp: {use: "./kernels_test.go:Stamper", subscribes: [in], publishes: [out, batches]}`}.Start(t, "post.yaml")
			sent := Parcel{ID: math.MaxUint64, Label: ring.TextOf(`"Köln"`), Sent: ring.Time(p.Now().UnixNano()), Weights: [4]float32{0.1, 7}, Count: 2, Size: Size{4, 1}}
			want := sent
			want.Takes, want.Size.Height = 90*ring.Second, 0.25
			p.Advance(90 * time.Second)

			p.Publish("in.a", sent)
			p.Expect("batches.a", []Parcel{want})
			p.Expect("out.a", want)
			p.Publish("in.a", []Parcel{sent, sent})
			if got := ringbustest.All[Parcel](p, "out.*"); !slices.Equal(got, []Parcel{want, want}) {
				t.Errorf("got %+v, want twice %+v", got, want)
			}
			sent.Size = Size{}
			p.Publish("in.b", sent)
			if got := ringbustest.Next[Parcel](p, "out.b"); !math.IsNaN(got.Size.Height) {
				t.Errorf("0/0 reads as %v", got.Size.Height)
			}
			p.Publish("in.c", []byte{0xc1})
			if got := p.ExpectDead(""); got.Subject != "in.c" || string(got.Payload) != "\xc1" {
				t.Errorf("the dead letter is %+v", got)
			}
		})
	}
}

func TestTheClockExpiresKeysOnlyWhenMoved(t *testing.T) {
	t.Parallel()
	p := start(t, smooth)
	for _, step := range []struct {
		wait        time.Duration
		value, mean int
	}{{0, 10, 10}, {59 * time.Second, 20, 15}, {59 * time.Second, 25, 20}, {61 * time.Second, 100, 100}} {
		p.Advance(step.wait)
		p.Publish("raw.a", map[string]int{"value": step.value})
		p.Expect("means.a", map[string]int{"mean": step.mean})
	}
	p.ExpectNothing()
}

func TestTicksMeetAcrossStagesAsInRealTime(t *testing.T) {
	t.Parallel()
	p := start(t, `
topics: {raw: {subject: "raw.{partition}.{key}"}, tens: {}, minutes: {subject: "minutes.{key}"}}
stages: {fine: {partitions: 3, backend: cuda}, coarse: {partitions: 2}}
kernels:
  fine:   {use: window, stage: fine, subscribes: [raw], publishes: [tens], tick: 10s}
  coarse: {use: window, stage: coarse, subscribes: [tens], publishes: [minutes], tick: 1m, rename: {value: sum}}`)
	keys := strings.Split("abcdefgh", "")
	for _, key := range keys {
		p.Publish("raw."+key, `[{"value": 1}, {"value": 2}]`)
	}
	p.Advance(59 * time.Second)
	p.ExpectNothing()
	for _, key := range keys {
		p.Publish("raw."+key, `{"value": 5}`)
	}
	p.Advance(5 * time.Minute)
	for _, key := range keys {
		p.Expect("minutes."+key, `{"start": "2025-01-01T01:00:00+01:00", "count": 2, "sum": 8}`)
	}
	p.ExpectNothing()
}

func TestAnIntegerFeedsAFloatInALaterStage(t *testing.T) {
	t.Parallel()
	p := start(t, `
topics: {raw: {subject: "raw.{key}"}, sums: {}, alarms: {subject: "alarms.{key}"}}
stages: {first: {}, second: {}}
kernels:
  sum:   {use: window, stage: first, subscribes: [raw], publishes: [sums], tick: 1m}
  flood: {use: threshold, stage: second, subscribes: [sums], publishes: [alarms], rename: {value: count}, params: {above: 2, clear: 1}}`)
	p.Publish("raw.a", `[10, 20, 30]`)
	p.Publish("raw.b", `[10, 20]`)
	p.Advance(time.Minute)
	p.Expect("alarms.a", `{"value": 3}`)
	p.ExpectNothing()
}

func TestFeedbackRunsToItsEnd(t *testing.T) {
	t.Parallel()
	p := start(t, `
topics: {in: {subject: "in.{key}"}, halves: {feedback: true}, rest: {subject: "rest.{key}"}}
kernels:
  halve: {use: halver, subscribes: [in, halves], publishes: {halves: halves, rest: rest}}`)
	p.Publish("in.a", Value{768})
	p.Expect("rest.a", Value{0.75})
	p.ExpectNothing()
}

func TestAMergeOfStagesSeesCausesFirstAfterAnyJump(t *testing.T) {
	t.Parallel()
	p := start(t, `
topics: {in: {subject: "in.{key}"}, causes: {}, effects: {}, out: {subject: "out.{key}"}}
stages: {b: {partitions: 2}, c: {partitions: 3}}
kernels:
  a: {use: ewma, stage: a, subscribes: [in], publishes: [causes]}
  b: {use: halver, stage: b, subscribes: [causes], publishes: {halves: effects, rest: []}}
  c: {use: ewma, stage: c, subscribes: [causes, effects], publishes: [out]}`)
	for i := range 20 {
		p.Publish(fmt.Sprint("in.", i), Value{8})
		p.Expect("out.*", Value{8})
		p.Expect("out.*", Value{4})
		p.Advance(time.Duration(i%3) * 24 * time.Hour)
	}
	p.ExpectNothing()
}

func TestRequests(t *testing.T) {
	t.Parallel()
	p := start(t, `
topics: {in: {subject: "in.{key}"}, halves: {reply: true}, rest: {subject: rest}, raw: {subject: raw}, means: {reply: true, codec: raw}}
kernels:
  halve: {use: halver, subscribes: [in], publishes: {halves: halves, rest: rest}}
  mean:  {use: ewma, subscribes: [raw], publishes: [means]}`)
	p.Request("raw", Value{3})
	p.Expect(ringbustest.Reply, `{"mean": 3}`)
	p.Request("raw", []Value{{3}, {3}})
	p.Expect(ringbustest.Reply, `[{"mean": 3}, {"mean": 3}]`)
	p.Request("in.a", Value{8})
	p.Request("in.a", Value{-1})
	p.Request("in.a", Value{0})
	p.Expect(ringbustest.Reply, Value{4})
	p.Expect(ringbustest.Reply, nil)
	p.ExpectDead("negative")
	p.ExpectNothing()
}

func TestCodeUnderTestCanUseTheServer(t *testing.T) {
	t.Parallel()
	p := start(t, smooth)
	conn, err := nats.Connect(p.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if err := errors.Join(conn.Publish("raw.a", []byte("3")), conn.Publish("other", nil), conn.Flush()); err != nil {
		t.Fatal(err)
	}
	p.Expect("means.a", `{"mean": 3}`)
	p.ExpectNothing()
}

// recordingTB records failures, and does not fail the real test.
type recordingTB struct {
	testing.TB
	failures string
	cleanups []func()
}

func (w *recordingTB) Error(args ...any)                 { w.failures += fmt.Sprint(args...) }
func (w *recordingTB) Fatal(args ...any)                 { w.Error(args...); runtime.Goexit() }
func (w *recordingTB) Fatalf(format string, args ...any) { w.Fatal(fmt.Sprintf(format, args...)) }
func (w *recordingTB) Failed() bool                      { return w.failures != "" }
func (w *recordingTB) Cleanup(f func())                  { w.cleanups = append(w.cleanups, f) }

func failureOf(t *testing.T, test func(testing.TB)) string {
	w, done := &recordingTB{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		test(w)
	}()
	<-done
	for _, cleanup := range w.cleanups {
		cleanup()
	}
	return w.failures
}

func TestFailuresSayWhatHappened(t *testing.T) {
	t.Parallel()
	type pipeline = *ringbustest.Pipeline
	const came = `means.a {"value":2,"mean":2}`
	for want, test := range map[string]func(pipeline){
		came + " differs:\n    value: got 2, want 3":                                func(p pipeline) { p.Expect("means.a", Value{3}) },
		"want a message on means.b, but only this came:\n    " + came:               func(p pipeline) { p.Expect("means.b", Value{2}) },
		"want nothing more, but this came:\n    " + came:                            func(p pipeline) { p.ExpectNothing() },
		"want a dead letter, but only this came":                                    func(p pipeline) { p.ExpectDead("") },
		"want a message on means.a, but nothing came":                               func(p pipeline) { p.Expect("means.a", "{}"); p.Expect("means.a", "{}") },
		`no input reads "row.a"; publish to raw.{key}`:                              func(p pipeline) { p.Publish("row.a", Value{}) },
		`no input reads "raw.*"`:                                                    func(p pipeline) { p.Publish("raw.*", Value{}) },
		`no output writes "mean.a"; the pipeline writes means.{key}`:                func(p pipeline) { ringbustest.All[Value](p, "mean.a") },
		"answers no request":                                                        func(p pipeline) { p.Expect(ringbustest.Reply, nil) },
		"the expected payload {value: 2} is not JSON":                               func(p pipeline) { p.Expect("means.a", "{value: 2}") },
		"is not a ringbustest_test.Size: it has no field Width":                     func(p pipeline) { ringbustest.Next[Size](p, "means.a") },
		"the test did not expect it:\n    dead letter from raw.a {}: missing_field": func(p pipeline) { p.Publish("raw.a", "{}") },
		`whose reason has "wrong_type", but this came`:                              func(p pipeline) { p.Publish("raw.a", "{}"); p.ExpectDead("wrong_type") },
		"cannot go back":        func(p pipeline) { p.Advance(-1) },
		"the clock cannot read": func(p pipeline) { p.Advance(math.MaxInt64) },
	} {
		got := failureOf(t, func(t testing.TB) {
			p := start(t, smooth)
			p.Publish("raw.a", Value{2})
			test(p)
		})
		if !strings.Contains(got, want) {
			t.Errorf("the test said:\n%s\nwant:\n%s", got, want)
		}
	}
}
