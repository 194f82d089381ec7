package durable_test

import (
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/admin"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/worker"
)

const twoInputs = `
name: test
durable: true
lease: 1s
topics:
  in: {subject: "in.{key}"}
  side: {subject: "side.{key}"}
  other: {subject: "other.{key}"}
  sums: {}
  out: {subject: "out.{key}"}
  far: {subject: "far.{key}"}
kernels:
  first: {use: tally, stage: front, subscribes: [in, side], publishes: [out], max_keys: 1024}
  relay: {use: tally, stage: front, subscribes: [in], publishes: [sums], max_keys: 1024}
  second: {use: tally, stage: back, subscribes: [sums, other], publishes: [far], max_keys: 1024}
`

// stopApart leaves the back stage stopped further on than the front, with an input of the front's between them.
func stopApart(r *rig, between string) {
	w := r.start(twoInputs)
	r.add("a", 2)
	r.wantSums("a", 1, 2)
	w.drain()
	r.send(between, `{"value":1}`)
	r.start(twoInputs, worker.Options{Stages: []string{"back"}}).drain()
	if front, back := r.commit("front"), r.commit("back"); back.Base <= front.Base {
		r.t.Fatalf("the stages stopped at %d and %d", front.Base, back.Base)
	}
}

func edited(pipeline string, oldnew ...string) string {
	return strings.NewReplacer(oldnew...).Replace(pipeline)
}

func TestStagesThatShareNoInputNeedNoCutover(t *testing.T) {
	r := newRig(t)
	stopApart(r, "in.a")
	r.start(edited(twoInputs, "  sums: {}", "  sums: {}\n  more: {subject: \"more.{key}\"}", "[in, side]", "[in, side, more]", `"far.{key}"`, `"far.{key}", keep: [id]`))
	r.send("more.a", `{"value":1}`)
	r.wantSums("a", 1, 4)
}

var sidePassedOn = edited(twoInputs, "[in, side]", "[in]", "[sums, other]", "[sums, other, side]")

func TestAnInputPassesToAnotherStageOnlyWithoutAGap(t *testing.T) {
	r := newRig(t)
	stopApart(r, "side.b")
	r.wantText(r.refusal(sidePassedOn), "stage front", "left to handle", "stop the publishers")
	r.start(twoInputs).drain()
	r.send("side.b", `{"value":1}`)
	w := r.start(sidePassedOn)
	w.quiesce() // a drain alone stores a record that waits for its time
	w.drain()
	r.wantSums("b", 1, 1)
	if far := r.totals("far.b"); len(far) != 1 {
		t.Errorf("the stage that took the input over gave %v", far)
	}
}

func TestAStageKeepsItsOtherInputsWhenItPassesOneOn(t *testing.T) {
	r := newRig(t)
	stopApart(r, "in.a")
	r.start(sidePassedOn)
	r.wantSums("a", 1, 3)
}

func TestANewStageStartsWhereItsInputWasLeft(t *testing.T) {
	r := newRig(t)
	stopApart(r, "in.a")
	r.start(edited(twoInputs, "  sums: {}", "  sums: {}\n  fresh: {subject: \"fresh.{key}\"}") +
		"  third: {use: tally, stage: new, subscribes: [in], publishes: [fresh], max_keys: 1024}\n").drain()
	if fresh := r.totals("fresh.a"); len(fresh) != 1 {
		t.Errorf("the new stage gave %v, want one result", fresh)
	}
}

func TestFramesMustBeReadBeforeTheirFormChanges(t *testing.T) {
	r := newRig(t)
	front := r.start(twoInputs, worker.Options{Stages: []string{"front"}})
	r.add("a", 1)
	r.wantSums("a", 1, 1)
	front.drain()
	keeping := edited(twoInputs, `"far.{key}"`, `"far.{key}", keep: [id]`)
	refused := r.refusal(keeping)
	r.wantText(refused, "stage back", "left to handle")
	w := r.start(keeping, accepting(refused))
	r.add("b", 1)
	w.drain()
	if far := r.stored("far.*"); len(far) != 1 || far[0].Subject != "far.b" {
		t.Errorf("got %d results, want only that of the later input", len(far))
	}
}

func TestAnInputForARetiredPartitionCountsAsLag(t *testing.T) {
	r := newRig(t)
	routed := func(partitions string) string {
		return edited(tallyPipeline("", "stages: {main: {partitions: "+partitions+"}}"), "in.{key}", "in.{partition}.{key}")
	}
	r.start(routed("2")).drain()
	_, err := must(admin.Open(t.Context(), r.connect(), "test")).Rewrite(t.Context(), planOf(routed("1")), admin.Edit{})
	r.check(err)
	r.send("in.1.a", `{"value":1}`)
	if all := must(r.attach().Partitions(t.Context())); len(all) != 1 || all[0].Lag != 1 {
		t.Errorf("got %+v, want one partition with a lag of 1", all)
	}
}

func TestInputsThatNoStageWouldReadAreNotPassedOver(t *testing.T) {
	r := newRig(t)
	r.start(tallyPipeline("", "")).drain()
	r.add("a", 1)
	renamed := edited(tallyPipeline("", ""), "in.{key}", "in.{key}.v2")
	r.wantText(r.refusal(renamed), "no stage reads in.* any more", "stop the publishers")
	r.start(tallyPipeline("", "")).drain()
	r.start(renamed)
	r.send("in.a.v2", `{"value":1}`)
	r.wantSums("a", 1, 2)
}

func TestKeysDoNotMoveWhileASenderRuns(t *testing.T) {
	r := newRig(t)
	r.start(twoStages).drain()
	store := r.attach()
	back := planOf(edited(twoStages, "partitions: 3", "partitions: 2")).Stage("back")
	startSender := func(_ *plan.Stage, old []*snapshot.Snapshot) ([]*snapshot.Snapshot, error) {
		r.start(twoStages, worker.Options{Stages: []string{"front"}})
		return old[:2], nil
	}
	r.wantText(store.Rewrite(t.Context(), []*plan.Stage{back}, startSender), "a worker has started meanwhile")
	r.wantText(store.Rewrite(t.Context(), []*plan.Stage{back}, startSender), "stage front, partition 0 is running")
	if c := r.commit("back"); c.Partitions != 3 {
		t.Errorf("the stage is stored with %d partitions", c.Partitions)
	}
}
