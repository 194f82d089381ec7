package plan_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

func mustParse(t rapid.TB, src string) *plan.Plan {
	t.Helper()
	p, err := plan.Parse("testdata/p.yaml", []byte(src), plan.Options{})
	if err != nil {
		t.Fatal(err)
	}
	checkWhole(t, p)
	return p
}

// checkWhole checks what executors and the stage rely on in any plan.
func checkWhole(t rapid.TB, p *plan.Plan) {
	for i, l := range p.Links {
		from, to := l.From.Graph.Rings[l.FromRing], l.To.Graph.Rings[l.ToRing]
		if l.Number != i || from.Record != l.Record || to.Record != l.Record || l.Feedback != (l.MaxHops > 0) || !l.Feedback && l.From.Number >= l.To.Number ||
			!slices.Contains(l.From.LinksOut, l) || !slices.Contains(l.To.LinksIn, l) {
			t.Errorf("link %d is not whole: %+v", i, l)
		}
	}
	for i, s := range p.Stages {
		if s.Number != i || s.Partitions < 1 || len(s.Graph.Kernels) == 0 {
			t.Errorf("stage %d is not whole: %+v", i, s)
		}
		checkStage(t, s)
	}
	if len(p.Version()) == 0 {
		t.Errorf("the version is empty")
	}
}

func checkStage(t rapid.TB, s *plan.Stage) {
	written := make([]int, len(s.Graph.Rings))
	for _, l := range s.LinksIn {
		written[l.ToRing]++
	}
	for _, in := range s.Inputs {
		if in.Subject == nil || in.Codec == nil || len(in.Rings) == 0 {
			t.Errorf("input %s is not whole: %+v", in.Topic, in)
		}
		for _, r := range in.Rings {
			written[r]++
		}
	}
	for _, k := range s.Graph.Kernels {
		if len(k.Inputs) == 0 || len(k.Params) != k.Def.Size || len(k.Outputs) != len(k.Def.Outputs) || slices.Contains(k.Tables, nil) {
			t.Errorf("kernel %s is not whole: %+v", k.Name, k)
		}
		for _, in := range k.Inputs {
			if written[in.Ring] == 0 {
				t.Errorf("kernel %s stands before the writer of ring %d", k.Name, in.Ring)
			}
		}
		for _, r := range k.Outputs {
			written[r]++
		}
	}
	for i, r := range s.Graph.Rings {
		linked := slices.ContainsFunc(s.LinksOut, func(l *plan.Link) bool { return l.FromRing == i })
		if written[i] != 1 || r.Egress != (linked || len(s.Routes[i]) > 0) {
			t.Errorf("ring %d has %d writers and %d routes, and Egress is %v", i, written[i], len(s.Routes[i]), r.Egress)
		}
		checkTrimmed(t, s, i, linked)
	}
	for _, out := range s.Outputs {
		if out.Subject == nil && !out.Reply {
			t.Errorf("output %s leads nowhere", out.Topic)
		}
	}
}

func checkTrimmed(t rapid.TB, s *plan.Stage, ring int, linked bool) {
	if slices.ContainsFunc(s.Inputs, func(in plan.Input) bool { return in.Lookup != nil && slices.Contains(in.Rings, ring) }) {
		return // that depends on how the lookup stores its rows
	}
	decoded := slices.ContainsFunc(s.Inputs, func(in plan.Input) bool { return slices.Contains(in.Rings, ring) })
	read := slices.ContainsFunc(s.Graph.Kernels, func(k executor.Kernel) bool {
		return slices.ContainsFunc(slices.Concat(k.Inputs, k.Updates), func(in executor.Input) bool { return in.Ring == ring })
	})
	if trimmed := s.Graph.Rings[ring].Trimmed; trimmed != (decoded || !read && !linked) {
		t.Errorf("ring %d has Trimmed %v, though decoded is %v, read by a kernel %v and linked %v", ring, trimmed, decoded, read, linked)
	}
}

// wiring lists each writer and reader of each ring.
func wiring(s *plan.Stage) []string {
	var lines []string
	for _, in := range s.Inputs {
		lines = append(lines, fmt.Sprintf("%s writes %v", in.Topic, in.Rings))
	}
	for _, k := range s.Graph.Kernels {
		var reads []string
		for _, in := range k.Inputs {
			reads = append(reads, fmt.Sprintf("%s:%d", k.Def.Inputs[in.Port].Name, in.Ring))
		}
		lines = append(lines, fmt.Sprintf("%s reads %v writes %v", k.Name, reads, k.Outputs))
	}
	for r, routes := range s.Routes {
		for _, route := range routes {
			lines = append(lines, fmt.Sprintf("%d leaves by %s", r, s.Outputs[route.Output].Topic))
		}
	}
	return lines
}

func TestFanInAndFanOut(t *testing.T) {
	p := mustParse(t, `
name: fan
topics:
  north:  {subject: "north.{key}"}
  south:  {subject: "south.{key}"}
  orders: {subject: orders, key: symbol}
  means:  {subject: "means.{key}"}
  copies: {subject: "copies.{key}"}
  all:    {subject: "all.{key}"}
kernels:
  match:
    use: ./kernels.go:Match
    subscribes: {order: orders, price: [means, south]}
    publishes: {filled: all, rejected: all}
  smooth: {use: ewma, subscribes: [south, north], publishes: [means, copies]}
  warm:   {use: ewma, subscribes: north, publishes: means, rename: {value: temp}}
`)
	want := []string{
		"north writes [0 1]", // the renamed view has a ring of its own
		"south writes [2]",   // equal views share one
		"orders writes [3]",
		"smooth reads [value:0 value:2] writes [4]",
		"warm reads [value:1] writes [5]",
		"match reads [price:2 order:3 price:4 price:5] writes [6 7]",
		"4 leaves by means", "4 leaves by copies", "5 leaves by means", "6 leaves by all", "7 leaves by all",
	}
	if diff := cmp.Diff(want, wiring(p.Stages[0])); diff != "" {
		t.Errorf("wiring (-want +got):\n%s", diff)
	}
}

func TestSettingsReachThePlan(t *testing.T) {
	p := mustParse(t, `
name: fleet
max_drift: 2m
topics:
  trips:  {subject: "fleet.{tenant}.{vehicle}"}
  other:  {subject: other, key: id}
  speeds: {subject: "speed.{vehicle}.{tenant}", codec: msgpack, batch: 50, stamp: false, keep: [trip], reply: true}
  rest:   {subject: rest}
kernels:
  clock: {use: ./kernels.go:Clock, subscribes: [trips], publishes: [speeds], max_keys: 10, max_batch: 7, ttl: 1h, tick: 5s}
  pass:  {use: ./kernels.go:Pass, subscribes: [other], publishes: [rest]}
`)
	if p.Name != "fleet" || p.DeadSubject != "ring.fleet.dead" || p.MaxDrift != 2*time.Minute {
		t.Errorf("plan is %+v", p)
	}
	clock, pass := p.Stages[0].Graph.Kernels[0], p.Stages[0].Graph.Kernels[1]
	if clock.MaxKeys != 10 || clock.MaxBatch != 7 || clock.TTL != time.Hour || clock.Tick != 5*time.Second {
		t.Errorf("kernel is %+v", clock)
	}
	if clock.Def.File != pass.Def.File {
		t.Error("the kernel file was loaded twice")
	}
	if trips, other := p.Stages[0].Inputs[0], p.Stages[0].Inputs[1]; !trips.Keeps || !trips.Replies || trips.KeyInPayload || other.Keeps || other.Replies || !other.KeyInPayload {
		t.Errorf("inputs are %+v", p.Stages[0].Inputs)
	}
	want := []plan.Output{
		{Topic: "speeds", Subject: p.Stages[0].Outputs[0].Subject, Format: codec.MsgPack, Batch: 50, Keeps: true, Reply: true},
		{Topic: "rest", Subject: p.Stages[0].Outputs[1].Subject, Stamp: true},
	}
	if !slices.Equal(p.Stages[0].Outputs, want) {
		t.Errorf("outputs are %+v, want %+v", p.Stages[0].Outputs, want)
	}
	key, _ := p.Stages[0].Inputs[0].Subject.AppendKey(nil, "fleet.acme.v7")
	if subject, err := p.Stages[0].Outputs[0].Subject.AppendSubject(nil, key); string(subject) != "speed.v7.acme" {
		t.Errorf("subject is %q, %v", subject, err)
	}
}

// TestRecordCrossesThePlan takes a payload through the plan's decoder, projection and encoder by hand.
func TestRecordCrossesThePlan(t *testing.T) {
	p := mustParse(t, `
name: path
topics:
  in:    {subject: in, key: device, fields: {temp: data.celsius}}
  means: {}
  out:   {subject: "out.{device}", keep: [id], fields: {value: result.v}}
kernels:
  smooth: {use: ewma, subscribes: [in], publishes: [means], rename: {value: temp}}
  pass:   {use: ./kernels.go:Pass, subscribes: [means], publishes: [out], rename: {value: mean}}
`)
	var (
		reading [1]float64
		kept    codec.Kept
	)
	d := p.Stages[0].Inputs[0].Codec.NewDecoder()
	d.Reset([]byte(`{"id":"a1","device":"d7","data":{"celsius":21.5}}`))
	if !d.More() {
		t.Fatal("no record")
	}
	if err := d.Next([][]byte{bytesOf(&reading)}); err != nil || reading[0] != 21.5 || string(d.Key()) != "d7" {
		t.Fatalf("decoded %v with key %q: %v", reading, d.Key(), err)
	}
	d.Keep(&kept)

	pass := p.Stages[0].Graph.Kernels[1]
	pass.Inputs[0].Projection.Apply(bytesOf(&reading), bytesOf(&struct{ value, mean float64 }{21.5, 20.25}))
	got, err := p.Stages[0].Routes[pass.Outputs[0]][0].Codec.NewEncoder().Append(nil, bytesOf(&reading), &kept)
	if err != nil || !bytes.Contains(got, []byte(`"result":{"v":20.25}`)) || !bytes.Contains(got, []byte(`"id":"a1"`)) {
		t.Errorf("encoded %s, %v", got, err)
	}
}

func bytesOf[T any](v *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)) }

func TestParamsFillTheKernelStruct(t *testing.T) {
	type band struct{ Low, High float32 }
	type tuned struct {
		Gain    float64
		Label   ring.Text
		Every   ring.Duration
		On      bool
		Bands   [2]band
		Weights [3]int16
		Used    uint8
	}
	p := mustParse(t, `
name: tuned
topics: {in: {subject: in}}
kernels:
  k:
    use: .\kernels.go:Tuned
    subscribes: [in]
    params:
      gain: 2.5
      label: 007
      bands: [{low: 1, high: 2}, {low: -3}]
      weights: [-4, 010]
`)
	var got tuned
	copy(bytesOf(&got), p.Stages[0].Graph.Kernels[0].Params)
	want := tuned{2.5, ring.TextOf("007"), ring.Second, true, [2]band{{1, 2}, {-3, 9}}, [3]int16{-4, 10}, 2}
	if got != want {
		t.Errorf("parameters are %+v, want %+v", got, want)
	}
}

func TestKernelsShareATable(t *testing.T) {
	absolute, err := filepath.Abs("testdata/narrow.csv")
	if err != nil {
		t.Fatal(err)
	}
	p := mustParse(t, `
name: search
topics: {in: {subject: in}, out: {subject: out}}
kernels:
  a: &search {use: ./kernels.go:Search, subscribes: [in], publishes: [out], tables: {vectors: narrow.csv}}
  b: {<<: *search, tables: {vectors: ../testdata/narrow.csv}}
  c: {<<: *search, tables: {vectors: '`+absolute+`'}}
`)
	a, b, c := p.Stages[0].Graph.Kernels[0].Tables[0], p.Stages[0].Graph.Kernels[1].Tables[0], p.Stages[0].Graph.Kernels[2].Tables[0]
	if a != b || a.Rows != 2 || a.Cols != 3 || !bytes.Equal(a.Cells, c.Cells) {
		t.Errorf("tables are %+v, %+v and %+v", a, b, c)
	}
}

func TestMemoryBudgetIsExact(t *testing.T) {
	const src = "name: p\ntopics: {in: {subject: in}}\nkernels: {k: {use: ewma, subscribes: [in], publishes: {out: []}}}"
	need, err := mustParse(t, src).Stages[0].Graph.Footprint()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := plan.Parse("p.yaml", []byte(src), plan.Options{MemoryBudget: int64(need.Total())}); err != nil {
		t.Errorf("with just enough: %v", err)
	}
	if _, err := plan.Parse("p.yaml", []byte(src), plan.Options{MemoryBudget: int64(need.Total()) - 1}); !strings.Contains(fmt.Sprint(err), "budget") {
		t.Errorf("with a byte too few: %v", err)
	}
}

func TestLoad(t *testing.T) {
	p, err := plan.Load("../../examples/plant/plant.yaml", plan.Options{})
	if err != nil {
		t.Fatal(err)
	}
	want := []string{"readings writes [0]", "score reads [value:0] writes [1]", "rising reads [score:1] writes [2]", "2 leaves by alerts"}
	if diff := cmp.Diff(want, wiring(p.Stages[0])); diff != "" || p.MaxDrift != 5*time.Second || len(p.Warnings) > 0 {
		t.Errorf("plan is %+v; wiring (-want +got):\n%s", p, diff)
	}
	if _, err := plan.Load("testdata/absent.yaml", plan.Options{}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
}

func TestTheManualsExamples(t *testing.T) {
	examples := strings.Split(string(must(os.ReadFile("../../docs/reference/pipeline.md"))), "```yaml")[1:]
	if len(examples) == 0 {
		t.Fatal("found no examples")
	}
	for _, example := range examples {
		example, _, _ = strings.Cut(example, "```")
		if p := mustParse(t, example); len(p.Warnings) > 0 {
			t.Errorf("lint warns %v of\n%s", p.Warnings, example)
		}
	}
}
