package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/ringbus/ringbus/internal/plan"
)

// layout lists the wiring of each stage, and then the links.
func layout(p *plan.Plan) []string {
	var lines []string
	for _, s := range p.Stages {
		for _, line := range wiring(s) {
			lines = append(lines, s.Name+": "+line)
		}
	}
	for _, l := range p.Links {
		line := fmt.Sprintf("%s %d -(%s)-> %s %d", l.From.Name, l.FromRing, l.Topic, l.To.Name, l.ToRing)
		if l.Keeps {
			line += " keeps"
		}
		if l.Feedback {
			line += fmt.Sprintf(" feedback %d", l.MaxHops)
		}
		lines = append(lines, line)
	}
	return lines
}

func TestLinksJoinStages(t *testing.T) {
	p := mustParse(t, `
name: diamond
lease: 2s
max_wait: 3s
topics:
  in:    {subject: "in.{key}"}
  means: {subject: "means.{key}"}
  again: {}
  slow:  {}
  out:   {subject: "out.{key}", keep: [id]}
  audit: {subject: audit}
kernels:
  join:  {use: ewma, stage: end, subscribes: [means, again, slow], publishes: out}
  heavy: {use: ewma, stage: gpu, subscribes: means, publishes: [slow, audit], rename: {value: mean}}
  watch: {use: ewma, stage: aside, subscribes: means, publishes: audit}
  first: {use: ewma, subscribes: in, publishes: [means, again]}
stages:
  gpu: {partitions: 4, backend: cuda, device: 1, max_wait: 50ms}
  end: {causal: false, backend: auto}
`)
	want := []string{
		"main: in writes [0]", "main: first reads [value:0] writes [1]", "main: 1 leaves by means",
		"aside: watch reads [value:0] writes [1]", "aside: 1 leaves by audit",
		"gpu: heavy reads [value:0] writes [1]", "gpu: 1 leaves by audit",
		"end: join reads [value:0 value:0 value:1] writes [2]", "end: 2 leaves by out",
		"main 1 -(means)-> aside 0",
		"main 1 -(means)-> gpu 0 keeps",
		"main 1 -(again)-> end 0 keeps", // two topics of one ring cross once
		"gpu 1 -(slow)-> end 1 keeps",
	}
	if diff := cmp.Diff(want, layout(p)); diff != "" {
		t.Errorf("layout (-want +got):\n%s", diff)
	}
	if p.Lease != 2*time.Second || !p.Stage("main").Inputs[0].Keeps || p.Stage("absent") != nil || !slices.Equal(p.Kept, []string{"id"}) {
		t.Errorf("plan is %+v", p)
	}
	for name, want := range map[string]string{"main": `1 "" 0 true 3s`, "gpu": `4 "cuda" 1 true 50ms`, "end": `1 "" 0 false 3s`} {
		s := p.Stage(name)
		if got := fmt.Sprintf("%d %q %d %v %v", s.Partitions, s.Backend, s.Device, s.Causal, s.MaxWait); got != want {
			t.Errorf("stage %s has %s, want %s", name, got, want)
		}
	}
}

func TestOnlyWhatClosesACycleIsFeedback(t *testing.T) {
	p := mustParse(t, `
name: loops
topics:
  in:    {subject: "in.{key}"}
  own:   {feedback: true}
  back:  {feedback: true, max_hops: 3}
  again: {subject: "in.{key}", feedback: true, max_hops: 5}
kernels:
  loop:  {use: ewma, subscribes: [in, own, back], publishes: own}
  near:  {use: ewma, subscribes: own, publishes: again}
  far:   {use: ewma, stage: far, subscribes: own, publishes: back}
  after: {use: ewma, stage: after, subscribes: back, publishes: again}
`)
	want := []string{
		"far: far reads [value:0] writes [1]",
		"after: after reads [value:0] writes [1]", "after: 1 leaves by again",
		"main: in writes [0]", "main: loop reads [value:0 value:1 value:2] writes [3]", "main: near reads [value:3] writes [4]", "main: 4 leaves by again",
		"far 1 -(back)-> after 0",
		"far 1 -(back)-> main 1 feedback 3",
		"main 3 -(own)-> far 0 feedback 16",
		"main 3 -(own)-> main 2 feedback 16",
	}
	if diff := cmp.Diff(want, layout(p)); diff != "" {
		t.Errorf("layout (-want +got):\n%s", diff)
	}
	if main := p.Stage("main"); !main.Inputs[0].Returns || main.Outputs[0].MaxHops != 5 {
		t.Errorf("the way through NATS is %+v to %+v", main.Outputs, main.Inputs)
	}
}

func TestEachStageReadsWhatItNeedsOfAnInput(t *testing.T) {
	p := mustParse(t, `
name: two
topics:
  in:     {subject: in, key: id, fields: {value: a.v, temp: a.t, id: a.id, note: a.n}}
  answer: {reply: true}
  out:    {subject: out, keep: [note]}
kernels:
  a: {use: ewma, stage: a, subscribes: in, publishes: answer}
  b: {use: ewma, stage: b, subscribes: in, publishes: out, rename: {value: temp}}
`)
	for i, payload := range []string{`{"a":{"v":1,"id":"k"}}`, `{"a":{"t":1,"id":"k"}}`} {
		var value [1]float64
		in := p.Stages[i].Inputs[0]
		d := in.Codec.NewDecoder()
		d.Reset([]byte(payload))
		if !d.More() {
			t.Fatal("no record")
		}
		if err := d.Next([][]byte{bytesOf(&value)}); err != nil || value[0] != 1 || string(d.Key()) != "k" || in.Replies != (i == 0) || in.Keeps != (i == 1) {
			t.Errorf("input %+v decoded %v with key %q: %v", in, value, d.Key(), err)
		}
	}
}

// closure adds to a relation all that follows from it, and reports whether something then leads to itself.
func closure(leads *[kernels][kernels]bool) (cyclic bool) {
	for i := range kernels * kernels * kernels {
		via, from, to := i/kernels/kernels, i/kernels%kernels, i%kernels
		leads[from][to] = leads[from][to] || leads[from][via] && leads[via][to]
		cyclic = cyclic || from == to && leads[from][to]
	}
	return cyclic
}

const kernels = 5

// TestAnyGraphIsOrderedOrACycle compares lint with the transitive closure of random graphs.
// Where there is a plan, its numbers must not depend on the order of the file.
func TestAnyGraphIsOrderedOrACycle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		stage := rapid.SliceOfN(rapid.IntRange(0, 2), kernels, kernels).Draw(t, "stages")
		feedback := rapid.SliceOfN(rapid.Bool(), kernels, kernels).Draw(t, "feedback")
		var feeds, stageFeeds [kernels][kernels]bool
		var subscribes [kernels]string
		for _, edge := range rapid.SliceOfNDistinct(rapid.IntRange(0, kernels*kernels-1), 0, 7, rapid.ID).Draw(t, "edges") {
			from, to := edge/kernels, edge%kernels
			subscribes[to] += fmt.Sprintf(", t%d", from)
			feeds[from][to] = !feedback[from]
			stageFeeds[stage[from]][stage[to]] = stageFeeds[stage[from]][stage[to]] || !feedback[from] && stage[from] != stage[to]
		}
		var topics, entries []string
		for i := range kernels {
			topics = append(topics, fmt.Sprintf("  t%d: {subject: t%[1]d, feedback: %v}\n  in%[1]d: {subject: in%[1]d}\n", i, feedback[i]))
			entries = append(entries, fmt.Sprintf("  k%d: {use: ewma, stage: s%d, publishes: t%[1]d, subscribes: [in%[1]d%[3]s]}\n", i, stage[i], subscribes[i]))
		}
		file := func(topics, entries []string) string {
			return "name: p\ntopics:\n" + strings.Join(topics, "") + "kernels:\n" + strings.Join(entries, "")
		}
		want := "<nil>"
		if closure(&feeds) {
			want = "its own results"
		} else if closure(&stageFeeds) {
			want = "wait for itself"
		}
		p, err := plan.Parse("p.yaml", []byte(file(topics, entries)), plan.Options{})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Fatalf("lint says %v, want %s, of\n%s", err, want, file(topics, entries))
		}
		if err != nil {
			return
		}
		checkWhole(t, p)
		shuffled := mustParse(t, file(rapid.Permutation(topics).Draw(t, "topics"), rapid.Permutation(entries).Draw(t, "kernels")))
		if !slices.Equal(numbering(p), numbering(shuffled)) || p.Version().Digest() != shuffled.Version().Digest() {
			t.Fatalf("%v became %v, with %v", numbering(p), numbering(shuffled), p.Version().Differences(shuffled.Version()))
		}
	})
}

func numbering(p *plan.Plan) (names []string) {
	for _, s := range p.Stages {
		names = append(names, s.Name)
	}
	for _, l := range p.Links {
		names = append(names, fmt.Sprint(l.From.Name, l.Topic, l.To.Name, l.Feedback))
	}
	return names
}

func TestGraphsBeyondTheBounds(t *testing.T) {
	for want, format := range map[string]string{
		"at most 64 stages":  "  k%d: {use: ewma, subscribes: in, stage: s%[1]d}\n",
		"at most 4096 pairs": "  k%d: {use: ewma, subscribes: [in, all], publishes: all}\n",
	} {
		var entries strings.Builder
		for i := range 65 {
			fmt.Fprintf(&entries, format, i)
		}
		src := "name: p\ntopics: {in: {subject: in}, all: {feedback: true}}\nkernels:\n" + entries.String()
		if _, err := plan.Parse("p.yaml", []byte(src), plan.Options{}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("lint says %v, want %s", err, want)
		}
	}
}
