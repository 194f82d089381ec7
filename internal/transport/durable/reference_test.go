package durable_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/worker"
)

// bucketPipeline sums each key's values in the bucket base and its inputs. Its other kernel does not read the bucket.
const bucketPipeline = `
name: test
durable: true
lease: 1s
topics:
  base: {subject: "$KV.base.{key}", stream: KV_base}
  in: {subject: "in.{key}"}
  out: {subject: "out.{key}"}
kernels:
  old: {use: tally, subscribes: [base, in], publishes: [out], max_keys: 8}
  other: {use: tally, subscribes: [in], publishes: [out], max_keys: 8}
`

const addedKernel = "  added: {use: tally, subscribes: [base, in], publishes: [out], max_keys: 8}\n"

// withOwnTopic is the way out that a refusal names.
func withOwnTopic(pipeline, kernel string) string {
	return edited(pipeline, "topics:", "topics:\n  own: {subject: \"$KV.base.{key}\", stream: KV_base}", kernel+": {use: tally, subscribes: [base", kernel+": {use: tally, subscribes: [own")
}

// loadBucket runs a pipeline once, on a bucket in which the key a has the value 100.
func (r *rig) loadBucket(pipeline string) {
	must(must(r.js.CreateKeyValue(r.t.Context(), jetstream.KeyValueConfig{Bucket: "base"})).PutString(r.t.Context(), "a", `{"value":100}`))
	r.wantState(pipeline, "old=101 other=1")
}

// wantState runs a pipeline, adds 1 to the key a, and checks each kernel's sum.
func (r *rig) wantState(pipeline, want string, opts ...worker.Options) {
	r.t.Helper()
	w := r.start(pipeline, opts...)
	if strings.Contains(pipeline, "durable: true") {
		r.add("a", 1)
	} else {
		r.check(r.client.Publish("in.a", []byte(`{"value":1}`)))
		r.check(r.client.Flush())
	}
	w.quiesce()
	w.drain()
	lines, _ := r.export()
	var sums []string
	for line := range strings.Lines(lines) {
		var key struct {
			Kernel string
			State  struct{ Value int }
		}
		r.check(json.Unmarshal([]byte(line), &key))
		sums = append(sums, fmt.Sprint(key.Kernel, "=", key.State.Value))
	}
	if slices.Sort(sums); strings.Join(sums, " ") != want {
		r.t.Fatalf("the sums are %v, want %s", sums, want)
	}
}

func TestAKernelThatLacksReferenceDataIsRefusedUntilItHasItsOwnTopic(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kernel string
		edit   []string
		want   string
	}{
		"new":              {"added", []string{"kernels:\n", "kernels:\n" + addedKernel}, "added=101 old=102 other=2"},
		"newly subscribed": {"other", []string{"[in]", "[base, in]"}, "old=102 other=102"},
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, bucketPipeline, func(r *rig, pipeline string) {
				r.loadBucket(pipeline)
				pipeline = edited(pipeline, c.edit...)
				r.wantText(r.refusal(pipeline), "topic base", "kernel "+c.kernel+".", "a second topic")
				r.wantState(withOwnTopic(pipeline, c.kernel), c.want)
			})
		})
	}
}

func TestMissingReferenceDataIsAcceptedOnce(t *testing.T) {
	inBothModes(t, bucketPipeline, func(r *rig, pipeline string) {
		r.loadBucket(pipeline)
		pipeline += addedKernel
		opts := accepting(r.refusal(pipeline))
		r.wantState(pipeline, "added=1 old=102 other=2", opts)
		r.wantState(pipeline, "added=2 old=103 other=3")
		r.wantText(r.refusal(edited(pipeline, "[in]", "[base, in]"), opts), "kernel other.")
	})
}

func TestChangesThatNeedNoReferenceDataLoadNone(t *testing.T) {
	inBothModes(t, bucketPipeline, func(r *rig, pipeline string) {
		r.loadBucket(pipeline)
		pipeline += edited(addedKernel, "base, ", "")
		r.wantState(pipeline, "added=1 old=102 other=2")
		r.wantState(edited(pipeline, "  base:", "  #", "base, ", ""), "added=2 old=103 other=3")
		r.wantState(pipeline, "added=3 old=104 other=4") // a rollback

		lines, _ := r.export()
		pipeline = edited(pipeline, "old: {", "renamed: {stage: moved, ")
		r.check(rewrite(r.t.Context(), r.connect(), pipeline, edited(lines, `"old"`, `"renamed"`), "old"))
		r.wantState(pipeline, "added=4 other=5 renamed=105")
	})
}

func TestADroppedKernelGetsItsReferenceDataAgain(t *testing.T) {
	inBothModes(t, bucketPipeline, func(r *rig, pipeline string) {
		r.loadBucket(pipeline)
		r.check(rewrite(r.t.Context(), r.connect(), pipeline, "", "old"))
		if strings.Contains(pipeline, "durable: true") { // a core stage loads it again, since no other kernel reads it
			r.wantText(r.refusal(pipeline), "kernel old.")
			pipeline = edited(withOwnTopic(pipeline, "old"), "  base:", "  #")
		}
		r.wantState(pipeline, "old=101 other=2")
	})
}

func TestANewStageAndAChangeOfModeRepeatNoReferenceData(t *testing.T) {
	r := newRig(t)
	core := func(pipeline string) string { return edited(pipeline, "durable: true", "") }
	r.loadBucket(core(bucketPipeline))
	pipeline := bucketPipeline + edited(addedKernel, "max_keys", "stage: second, max_keys")
	r.wantText(r.refusal(pipeline), "run this version without durable")
	r.wantState(core(pipeline), "added=101 old=102 other=2")
	r.wantState(pipeline, "added=102 old=103 other=3")
	r.wantText(r.refusal(pipeline+edited(addedKernel, "added: {", "third: {stage: third, ")), "kernel third.")
	r.wantText(r.refusal(core(edited(pipeline, "[in]", "[base, in]"))), "kernel other.")
	r.wantState(core(pipeline), "added=103 old=104 other=4")
}

func TestInputsThatWaitInTheLogAreNotHandledBeforeReferenceData(t *testing.T) {
	r := newRig(t)
	r.loadBucket(bucketPipeline)
	r.add("a", 1)
	pipeline := withOwnTopic(bucketPipeline+addedKernel, "added")
	r.wantText(r.refusal(pipeline), "kernel added would handle the inputs that wait", "stop the publishers")
	r.wantState(bucketPipeline, "old=103 other=3")
	r.wantState(pipeline, "added=101 old=104 other=4")
}

func TestACommitOfAnEarlierReleaseIsJudgedByItsSnapshot(t *testing.T) {
	r := newRig(t)
	r.loadBucket(bucketPipeline)
	earlier := r.commit("main")
	earlier.Readers = nil
	r.send("ring.test.log.commit.main.0", string(must(json.Marshal(earlier))))
	r.wantText(r.refusal(bucketPipeline+addedKernel), "kernel added.")
	r.wantState(bucketPipeline, "old=102 other=2")
	r.wantText(r.refusal(edited(bucketPipeline, "[in]", "[base, in]")), "kernel other.")
}
