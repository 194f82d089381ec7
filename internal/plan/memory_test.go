package plan_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/plan"
)

func TestKernelsWithNoMaxKeysShareTheBudget(t *testing.T) {
	const head = "name: p\ntopics: {in: {subject: in}, out: {subject: out}}\nkernels:\n"
	kernel := func(name, settings string) string {
		return "  " + name + ": {subscribes: [in], publishes: [out], use: " + settings + "}\n"
	}
	for kernels, wantGiB := range map[string][]int{
		kernel("a", "ewma"):     {15},
		kernel("a", "gaussian"): {15},
		kernel("a", "gaussian") + kernel("b", "ewma") + kernel("c", "ewma"): {5, 5, 5},
		kernel("a", "gaussian, max_keys: 100_000") + kernel("b", "ewma"):    {6, 9},
	} {
		g := mustParse(t, head+kernels).Stages[0].Graph
		need, err := g.Footprint()
		if err != nil {
			t.Fatal(err)
		}
		var gotGiB []int
		total := need.Total()
		for _, k := range g.Kernels {
			bytesPerKey := k.EntryStride() + 48 // with its index
			gotGiB = append(gotGiB, k.KeyBound()*bytesPerKey>>30)
			total += (k.KeyBound() - k.ReservedKeys()) * bytesPerKey
		}
		if diff := cmp.Diff(wantGiB, gotGiB); diff != "" || total > 16<<30 {
			t.Errorf("%stake %d bytes in all: %s", kernels, total, diff)
		}
	}
}

func TestOnlyADurablePlanIsReplayable(t *testing.T) {
	const src = "name: p\ntopics: {in: {subject: in}, out: {subject: out}}\nkernels: {k: {use: ewma, subscribes: [in], publishes: [out]}}\n"
	inTest, err := plan.Parse("p.yaml", []byte(src+"durable: true"), plan.Options{WithoutJetStream: true})
	if err != nil {
		t.Fatal(err)
	}
	core, durable := mustParse(t, src), mustParse(t, src+"durable: true")
	if core.Stages[0].Graph.Replayable || inTest.Stages[0].Graph.Replayable || !durable.Stages[0].Graph.Replayable {
		t.Error("the wrong plans are replayable")
	}
}

func TestOnlyAStageThatSortsBackfills(t *testing.T) {
	for input, want := range map[string]bool{
		"subject: in": false,
		"subject: in, event_time: {field: at, lateness: 1s, idle: never}": true,
	} {
		p := mustParse(t, "name: p\ntopics: {in: {"+input+"}, out: {subject: out}}\nkernels: {k: {use: window, tick: 1s, subscribes: [in], publishes: [out]}}\n")
		if got := p.Stages[0].Graph.Backfills; got != want {
			t.Errorf("with %s, Backfills is %t", input, got)
		}
	}
}
