package plan_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/plan"
)

// advice returns what lint's only error about a file has in the group of a pattern.
func advice(t *testing.T, src, pattern string) string {
	t.Helper()
	_, err := plan.Parse("testdata/p.yaml", []byte(src), plan.Options{})
	found := regexp.MustCompile(`^.*` + pattern + `$`).FindStringSubmatch(fmt.Sprint(err))
	if found == nil {
		t.Fatalf("lint says %v, want %s, of\n%s", err, pattern, src)
	}
	return found[1]
}

func TestAnOutputThatStartsWithTheKeyIsRefusedWithASubjectThatPasses(t *testing.T) {
	for _, c := range []struct{ in, topic, out string }{
		{`subject: "in.{key}"`, "alerts", "{key}.alert"},
		{`subject: "in.{site}.{pump}"`, "alerts", "{pump}.alert.{site}"},
		{`subject: in, key: id`, "alerts", "{id}"},
		{`subject: "alerts.>"`, "alerts", "{key}"},
		{`subject: "in.{key}"`, "ring", "{key}.dead"},
		{`subject: "{site}.data.>"`, "alerts", "{site}.alert"},
	} {
		file := func(out string) string {
			return fmt.Sprintf("{name: p, topics: {in: {%s}, %s: {subject: %q}}, kernels: {k: {use: ewma, subscribes: in, publishes: %[2]s}}}", c.in, c.topic, out)
		}
		mustParse(t, file(advice(t, file(c.out), `starts with the key, .* as in (\S+)`)))
	}
}

func TestRecordsThatGoNowhereAreRefusedWithAnEntryThatPasses(t *testing.T) {
	file := func(topics, entry string) string {
		return "{name: p, topics: {in: {subject: in}" + topics + "}, kernels: {k: {use: ./kernels.go:Split, subscribes: in, " + entry + "}}}"
	}
	const out = ", out: {subject: out}"
	whole := advice(t, file("", ""), `would be lost; write (.*), with \[\] in place of \[TOPIC\] to discard them`)
	mustParse(t, file(out, strings.ReplaceAll(whole, "TOPIC", "out")))
	if p := mustParse(t, file("", strings.ReplaceAll(whole, "TOPIC", ""))); len(p.Warnings) > 0 || len(p.Stages[0].Outputs) > 0 {
		t.Errorf("discarding gives the warnings %v and the outputs %v", p.Warnings, p.Stages[0].Outputs)
	}

	rest := advice(t, file(out, "publishes: {same: out}"), `would be lost; add (.*) under publishes, .*`)
	mustParse(t, file(out, "publishes: {same: out, "+strings.ReplaceAll(rest, "TOPIC", "")+"}"))

	discard := advice(t, file(out+", lost: {}", "publishes: {same: out, moved: lost}"), `would be lost; .* where \{(.*)\} discards a port's records`)
	mustParse(t, file(out, "publishes: {same: out, "+discard+"}"))
}

func TestATicksResultsCannotOnlyReply(t *testing.T) {
	file := func(topic, kernel string) string {
		return "{name: p, topics: {in: {subject: in}, out: {reply: true" + topic + "}}, kernels: {k: {subscribes: in, publishes: out, tick: 1s, use: " + kernel + "}}}"
	}
	for _, kernel := range []string{"window", "./kernels.go:Clock"} {
		key := advice(t, file("", kernel), `in its Tick, .* give the topic a (\w+)`)
		mustParse(t, file(", "+key+": out", kernel))
	}
	mustParse(t, file("", "./sweep.go:Sweep"))
}

func TestAStageKnowsWhetherItWithholdsDeletes(t *testing.T) {
	const forget, ewma = "f: {use: ./deletes.go:Forget, subscribes: in}", "e: {use: ewma, subscribes: in, publishes: {out: []}}"
	for _, c := range []struct {
		in, kernels string
		want        bool
	}{
		{`subject: "in.{key}"`, ewma, false},
		{`subject: "in.{key}", stream: IN`, ewma, true},
		{`subject: "$KV.b.{key}"`, ewma, true},
		{`subject: "$KV.b.{key}", stream: KV_b`, forget, false},
		{`subject: "$KV.b.{key}", stream: KV_b`, forget + ", " + ewma, true},
	} {
		p := mustParse(t, "{name: p, topics: {in: {"+c.in+"}}, kernels: {"+c.kernels+"}}")
		if got := p.Stages[0].WithholdsDeletes(); got != c.want {
			t.Errorf("%s with %s: got %v", c.in, c.kernels, got)
		}
	}
}
