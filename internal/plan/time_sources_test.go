package plan_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/plan"
)

const timeKernels = `package clock

import "github.com/ringbus/ringbus/ringkernel/ring"

type Value struct {
	Value float64 ` + "`json:\"value\"`" + `
}

//ring:kernel
type Now struct{ Out ring.Out[Value] }

func now(c *ring.Context) float64                   { return float64(c.Now()) }
func (k *Now) OnValue(c *ring.Context, in *Value)   { k.Out.Emit(c, Value{now(c)}) }

//ring:kernel
type Stamp struct{ Out ring.Out[Value] }

func (k *Stamp) OnValue(c *ring.Context, in *Value) { k.Out.Emit(c, Value{float64(c.Stamp())}) }

//ring:kernel
type Last struct{ Out ring.Out[Value] }

func (k *Last) OnValue(c *ring.Context, s *Value, in *Value) { *s = *in }
func (k *Last) Tick(c *ring.Context, s *Value)               { k.Out.Emit(c, *s) }
`

// timeTopics are the topics that a case may name. Those that it does not name are left out.
var timeTopics = map[string]string{
	"core":    `{subject: core}`,
	"stored":  `{subject: stored, stream: S}`,
	"bucket":  `{subject: "$KV.b.{key}", stream: KV_b}`,
	"timed":   `{subject: timed, event_time: {field: at, lateness: 1s, idle: 1m}}`,
	"slow":    `{subject: slow, stream: S, event_time: {field: at, lateness: 1s, idle: 1h}}`,
	"patient": `{subject: patient, event_time: {field: at, lateness: 1s, idle: never}}`,
	"routed":  `{subject: "routed.{partition}.{key}", event_time: {field: at, lateness: 1s}}`,
	"again":   `{feedback: true}`,
	"ab":      `{}`,
	"bc":      `{}`,
	"cd":      `{}`,
	"out":     `{subject: out}`,
}

// timed plans kernels that are written as "STAGE USE INPUTS OUTPUTS [SETTING]".
func timed(t *testing.T, opts plan.Options, more string, kernels ...string) *plan.Plan {
	t.Helper()
	uses := map[string]string{"plain": "./k.go:Stamp", "now": "./k.go:Now", "tick": "./k.go:Last, tick: 1s", "ttl": "ewma, ttl: 1h"}
	var topics, entries string
	for i, k := range kernels {
		words := strings.Fields(k)
		entries += fmt.Sprintf("  k%d: {stage: %s, use: %s, subscribes: [%s], publishes: [%s]}\n", i, words[0], uses[words[1]], words[2], words[3])
		for name := range strings.SplitSeq(words[2]+","+words[3], ",") {
			if line := "  " + name + ": " + timeTopics[name] + "\n"; !strings.Contains(topics, line) {
				topics += line
			}
		}
	}
	opts.FS = fstest.MapFS{"k.go": {Data: []byte(timeKernels)}}
	p, err := plan.Parse("p.yaml", []byte("name: p\ntopics:\n"+topics+"kernels:\n"+entries+more), opts)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// timingOf lists all that is set of each stage's timing.
func timingOf(p *plan.Plan) (lines []string) {
	for _, s := range p.Stages {
		words := []string{s.Name + ":"}
		add := func(holds bool, word string) {
			if holds {
				words = append(words, word)
			}
		}
		add(s.Timing.Event, "event")
		for _, source := range s.Timing.Sources {
			add(true, "<"+source.String()+">")
		}
		add(s.Timing.Idle != 0, "idle="+s.Timing.Idle.String())
		add(s.Timing.Retained, "retained")
		add(s.Timing.Sends, "sends")
		add(s.Timing.Announces, "announces")
		for _, heard := range s.Timing.Hears {
			add(true, "hears="+heard.Name)
		}
		for i, in := range s.Inputs {
			add(in.NeedsTime, "needs="+in.Topic)
			add(s.Timing.Sorts() && s.SourceOf(i) < 0, "unsorted="+in.Topic)
		}
		for _, l := range s.LinksIn {
			add(l.Sorted, "sorted="+l.Topic)
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return lines
}

func TestWhatEachStagesTimeWaitsFor(t *testing.T) {
	for name, c := range map[string]struct {
		opts          plan.Options
		more          string
		kernels, want []string
	}{
		"nothing depends on time": {
			kernels: []string{"a plain stored ab", "b plain ab out"},
			want:    []string{"a:", "b:"},
		},
		"only the clock and reference data": {
			kernels: []string{"a tick core,bucket out"},
			want:    []string{"a: needs=core needs=bucket"},
		},
		"a stream beside the clock": {
			kernels: []string{"a now stored,core,bucket out"},
			want:    []string{"a: <the clock> <input stored> retained needs=stored needs=core needs=bucket unsorted=bucket"},
		},
		"the same in a test": {
			opts: plan.Options{WithoutJetStream: true}, more: "durable: true",
			kernels: []string{"a now stored,core out"},
			want:    []string{"a: needs=stored needs=core"},
		},
		"a ttl makes the stages before it sort, and none after it": {
			more:    "stages: {b: {partitions: 2}}",
			kernels: []string{"a plain stored ab", "b plain ab bc", "c ttl bc cd", "d plain cd out"},
			want: []string{
				"a: <input stored> retained sends needs=stored", "b: <stage a, partition 0> retained sends sorted=ab",
				"c: <stage b, partition 0> <stage b, partition 1> retained sorted=bc", "d:",
			},
		},
		"a sender that reads core subjects": {
			kernels: []string{"a plain core ab", "b tick ab out"},
			want:    []string{"a: sends needs=core", "b: <stage a, partition 0> sorted=ab"},
		},
		"the same when durable": {
			more:    "durable: true",
			kernels: []string{"a plain core ab", "b tick ab out"},
			want:    []string{"a: retained sends needs=core", "b: <stage a, partition 0> retained sorted=ab"},
		},
		"event time leaves out plain inputs, plain senders and feedback": {
			kernels: []string{"a plain stored ab", "b tick timed,core,ab,again bc", "c plain bc again,out"},
			want: []string{
				"a: needs=stored", "b: event <input timed> idle=1m0s sends needs=timed needs=core unsorted=core",
				"c: event <stage b, partition 0> idle=1m0s sorted=bc",
			},
		},
		"stages that meet share the longest idle": {
			kernels: []string{"a plain timed ab", "b plain slow bc", "c plain ab,bc out", "d plain patient out"},
			want: []string{
				"a: event <input timed> idle=1h0m0s sends announces hears=b", "b: event <input slow> idle=1h0m0s retained sends announces hears=a",
				"c: event <stage a, partition 0> <stage b, partition 0> idle=1h0m0s retained sorted=ab sorted=bc", "d: event <input patient>",
			},
		},
		"never reaches a stage that it does not meet": {
			kernels: []string{"a plain timed ab", "b plain slow bc,cd", "c plain ab,bc out", "d plain cd,patient out"},
			want: []string{
				"a: event <input timed> sends announces hears=b", "b: event <input slow> retained sends announces hears=a hears=d",
				"c: event <stage a, partition 0> <stage b, partition 0> retained sorted=ab sorted=bc",
				"d: event <input patient> <stage b, partition 0> retained announces hears=b sorted=cd",
			},
		},
		"routed partitions hear each other": {
			more:    "stages: {a: {partitions: 2}, b: {partitions: 2}}",
			kernels: []string{"a plain routed out", "b plain patient out"},
			want:    []string{"a: event <input routed> announces hears=a", "b: event <input patient>"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(c.want, timingOf(timed(t, c.opts, c.more, c.kernels...))); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestMaxHeldIsAStagesOrThePipelines(t *testing.T) {
	for more, want := range map[string][2]int64{"": {256 << 20, 256 << 20}, "max_held: 1GB\nstages: {b: {max_held: 4KiB}}": {1e9, 4096}} {
		p := timed(t, plan.Options{}, more, "a plain timed ab", "b plain ab out")
		if got := [2]int64{p.Stages[0].Timing.MaxHeld, p.Stages[1].Timing.MaxHeld}; got != want {
			t.Errorf("%q gives %d, want %d", more, got, want)
		}
	}
}

func TestWhichStagesComputeOtherResultsThanBeforeEventTime(t *testing.T) {
	for _, c := range []struct {
		kernels []string
		change  string // of the first stage
	}{
		{[]string{"a tick core out"}, ""},
		{[]string{"a now core ab", "a tick ab bc", "a plain bc out"}, ""},
		{[]string{"a plain core ab", "b tick ab out"}, ""},
		{[]string{"a plain stored out"}, ""},
		{[]string{"a ttl stored out"}, ""},
		{[]string{"a tick stored out"}, "order of their times"},
		{[]string{"a tick core ab", "a plain ab bc", "a now bc out"}, "a tick's results"},
		{[]string{"a tick core ab", "b now ab out"}, ""},
	} {
		got := timed(t, plan.Options{}, "durable: true", c.kernels...).Stages[0].Earlier.Change
		if !strings.Contains(got, c.change) || c.change == "" && got != "" {
			t.Errorf("%q: the change is %q, want %q", c.kernels, got, c.change)
		}
	}
}
