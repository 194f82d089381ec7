package durable_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/transport/durable"
	"github.com/ringbus/ringbus/internal/worker"
)

// wantChain checks that the state behind each result is the one behind the result before, whoever made it.
func (r *rig) wantChain(key string) {
	r.t.Helper()
	var before Total
	for i, total := range r.totals("out." + key) {
		if total.Chain != before.Chain*31+total.Stamp+uint64(total.Now) || total.Stamp <= before.Stamp {
			r.t.Fatalf("result %d of %s is %+v, which does not follow from %+v", i, key, total, before)
		}
		before = total
	}
}

func TestStateAndInputsOutlastACleanStop(t *testing.T) {
	slow(t)
	r := newRig(t)
	first := r.start(tallyPipeline("", ""))
	r.add("a", 3)
	first.drain()
	if c := r.commit("main"); !c.Clean() || !c.Stopped {
		t.Errorf("the last commit is %+v", c)
	}
	r.add("a", 2)
	second := r.start(tallyPipeline("", ""), worker.Options{Backend: worker.Native})
	second.drain()
	r.wantSums("a", 1, 5)
	r.wantChain("a")
	if a, b := first.Counts(), second.Counts(); a != (worker.Counts{In: 3, Out: 3}) || b != (worker.Counts{In: 2, Out: 2}) {
		t.Errorf("the workers counted %+v and %+v", a, b)
	}
	if objects := must(must(r.js.ObjectStore(t.Context(), "RING_test")).List(t.Context())); len(objects) != 1 {
		t.Errorf("%d snapshots are kept", len(objects))
	}
}

// One message has more results and dead letters than a batch holds, and the crash comes as a commit goes unanswered.
func TestACrashInsideOneMessageRepeatsAndLosesNothing(t *testing.T) {
	slow(t)
	for name, pipeline := range map[string]string{
		"single":  tallyPipeline("", ""),
		"batched": strings.Replace(tallyPipeline("", ""), `"out.{key}"`, `"out.{key}", batch: 7`, 1),
	} {
		t.Run(name, func(t *testing.T) {
			const pairs = 1200
			r := newRig(t)
			crashed := r.start(pipeline, shortDrain)
			broken := crashed.link.breakAfter(`"steps":`, true)
			r.send("in.a", strings.Repeat(`{"value":1}{"value":-1}`, pairs))
			eventually.True(r.t, "part of the message is committed", func() bool { return broken() && r.commit("main").Position.Steps > 0 })
			crashed.crash()

			successor := r.start(pipeline)
			successor.drain()
			r.wantSums("a", 1, pairs)
			r.wantChain("a")
			r.wantText(successor.log.String(), "recovering from the log")
			dead := 0
			for _, m := range r.stored("ring.test.dead") {
				dead += strings.Count(string(m.Data), "-1")
			}
			if dead != pairs {
				t.Errorf("the dead letters hold %d records, want %d", dead, pairs)
			}
		})
	}
}

func TestACommitWhoseAnswerIsLostIsStoredOnce(t *testing.T) {
	slow(t)
	r := newRig(t)
	w := r.start(tallyPipeline("", ""))
	for round := 1; round <= 2; round++ {
		broken := w.link.breakAfter("Nats-Batch-Commit", false)
		r.add("a", 1)
		eventually.True(r.t, "the link breaks", broken)
		r.add("a", 1)
		r.wantSums("a", 1, 2*round)
	}
	w.drain()
	r.wantSums("a", 1, 4)
}

// No message has an id, so nothing here can rest on the stream's window for duplicates.
func TestAWorkerOutlastsTheServer(t *testing.T) {
	slow(t)
	r := newRig(t)
	w := r.start(tallyPipeline("", ""))
	config := r.stream().CachedInfo().Config
	config.Duplicates = 100 * time.Millisecond
	must(r.js.UpdateStream(t.Context(), config))
	broken := w.link.breakAfter("Nats-Batch-Commit", true)
	r.add("a", 1)
	eventually.True(r.t, "the commit is stored, unanswered", func() bool { return broken() && len(r.totals("out.a")) == 1 })
	r.stopServer()
	r.startServer()
	eventually.True(r.t, "the client is back", func() bool { return r.client.Stats().Reconnects > 0 && r.client.Flush() == nil })
	r.awaitAge("out.a", 2*config.Duplicates)
	w.link.restore()
	r.add("a", 1)
	r.wantSums("a", 1, 2)
	w.drain()
	r.wantSums("a", 1, 2)
}

func TestADrainInAnOutageEndsAtItsLimit(t *testing.T) {
	r := newRig(t)
	w := r.start(tallyPipeline("", ""), shortDrain)
	broken := w.link.breakAfter("$O.RING_test.", true)
	r.add("a", 1)
	eventually.True(r.t, "a snapshot is under way", broken)
	w.stop()
	r.wantText(w.wait(), "the drain did not finish")
}

func TestAZombieStoresNothingAndGoesOn(t *testing.T) {
	r := newRig(t)
	zombie := r.start(tallyPipeline("", ""))
	r.add("a", 2)
	zombie.quiesce()
	zombie.link.cut()
	successor := r.start(tallyPipeline("", ""))
	r.add("a", 2)
	successor.quiesce()
	zombie.link.restore()
	r.add("a", 2)
	r.awaitLog(zombie, "lost a partition")
	successor.drain()
	r.add("a", 2)
	r.wantSums("a", 1, 8)
	r.wantChain("a")
}

// The worker still has its lease, so only the guard can stop it.
func TestTheGuardAloneFencesAnOwner(t *testing.T) {
	r := newRig(t)
	w := r.start(tallyPipeline("", ""))
	r.add("a", 1)
	w.quiesce()
	usurper := r.commit("main")
	usurper.Epoch, usurper.Owner = usurper.Epoch+1, "usurper"
	r.send("ring.test.log.commit.main.0", string(must(json.Marshal(usurper))))
	r.add("a", 1)
	r.wantSums("a", 1, 2)
	if c := r.commit("main"); c.Epoch <= usurper.Epoch {
		t.Errorf("epoch %d has committed after epoch %d", c.Epoch, usurper.Epoch)
	}
	r.awaitLog(w, "lost a partition")
}

const twoStages = `
name: test
durable: true
lease: 1s
topics:
  in: {subject: "in.{key}"}
  sums: {}
  out: {subject: "out.{key}", keep: [id]}
kernels:
  first: {use: tally, stage: front, subscribes: [in], publishes: [sums], max_keys: 1024}
  second: {use: tally, stage: back, subscribes: [sums], publishes: [out], max_keys: 1024}
stages: {front: {partitions: 2}, back: {partitions: 3}}
`

func TestStagesAndPartitionsShareOneLog(t *testing.T) {
	const keys, rounds = 6, 4
	r := newRig(t)
	send := func(from, to int) {
		for i := from; i < to; i++ {
			r.send(fmt.Sprint("in.k", i%keys), fmt.Sprintf(`{"value":1,"id":%d}`, i))
		}
	}
	front := r.start(twoStages, worker.Options{Stages: []string{"front"}, DrainLimit: shortDrain.DrainLimit})
	send(0, keys*rounds/2)
	front.quiesce()
	front.crash()
	send(keys*rounds/2, keys*rounds)
	r.start(twoStages).drain()
	for key := range keys {
		results := r.stored(fmt.Sprint("out.k", key))
		for i, m := range results {
			r.wantText(string(m.Data), fmt.Sprintf(`"value":%d,`, (i+1)*(i+2)/2), fmt.Sprintf(`"id":%d`, i*keys+key))
		}
		if r.wantChain(fmt.Sprint("k", key)); len(results) != rounds {
			t.Errorf("key %d has %d results, want %d", key, len(results), rounds)
		}
	}
	r.send("ring.test.log.frame.back.0", "no frame")
	r.start(twoStages).drain()
	r.wantText(r.stored("ring.test.dead")[0].Header.Get("Ring-Error"), "bad_frame")
}

func TestIdleTicksGoThroughTheLogAndComeOnce(t *testing.T) {
	slow(t)
	const pipeline = `
name: test
durable: true
lease: 1s
topics: {in: {subject: "in.{key}"}, out: {subject: "out.{key}"}}
kernels: {window: {use: window, subscribes: [in], publishes: [out], tick: 50ms, max_keys: 1024}}
`
	r := newRig(t)
	counted := func() (count int) {
		for _, m := range r.stored("out.a") {
			var window struct{ Count int }
			r.check(json.Unmarshal(m.Data, &window))
			count += window.Count
		}
		return count
	}
	crashed := r.start(pipeline, shortDrain)
	r.add("a", 3)
	eventually.True(r.t, "an idle tick closes the window", func() bool { return counted() == 3 })
	r.add("a", 2)
	crashed.crash()
	successor := r.start(pipeline)
	r.add("a", 1)
	eventually.True(r.t, "every input is in a window", func() bool { return counted() >= 6 })
	if successor.drain(); counted() != 6 || len(r.stored("ring.test.log.tick.main.0")) == 0 {
		t.Errorf("the windows hold %d inputs", counted())
	}
}

func TestABacklogInAnEarlierStageKeepsItsPeriods(t *testing.T) {
	slow(t)
	const pipeline = `
name: test
durable: true
lease: 1s
topics: {in: {subject: "in.{key}"}, sums: {}, out: {subject: "out.{key}"}}
kernels:
  mean: {use: ewma, stage: front, subscribes: [in], publishes: [sums], max_keys: 1024}
  window: {use: window, stage: back, subscribes: [sums], publishes: [out], tick: 50ms, max_keys: 1024}
`
	r := newRig(t)
	front := r.start(pipeline, worker.Options{Stages: []string{"front"}})
	r.start(pipeline, worker.Options{Stages: []string{"back"}})
	r.add("a", 1)
	eventually.True(r.t, "the first window is closed", func() bool { return len(r.stored("out.a")) == 1 })
	front.drain()
	for value := 2; value <= 4; value++ {
		r.send("in.a", fmt.Sprintf(`{"value":%d}`, value))
		r.awaitAge("in.a", 110*time.Millisecond) // more than two periods
	}
	r.start(pipeline, worker.Options{Stages: []string{"front"}})
	eventually.True(r.t, "the last input is in a window", func() bool {
		windows := r.stored("out.a")
		return strings.Contains(string(windows[len(windows)-1].Data), `"max":4`)
	})
	if windows := r.stored("out.a"); len(windows) != 4 {
		t.Errorf("4 inputs of different periods made %d windows", len(windows))
	}
}

func TestNoInputIsStoredForAPartitionThatNobodyRuns(t *testing.T) {
	routed := func(partitions int) string {
		return strings.Replace(tallyPipeline("", fmt.Sprintf("stages: {main: {partitions: %d}}", partitions)), "in.{key}", "in.{partition}.{key}", 1)
	}
	r := newRig(t)
	r.start(routed(3)).drain()
	if _, err := r.js.Publish(t.Context(), "in.3.a", nil, jetstream.WithRetryAttempts(0)); err == nil {
		t.Error("the stream took an input for a fourth partition")
	}
	fewer := planOf(routed(2)).Stages[0]
	r.check(r.attach().Rewrite(t.Context(), []*plan.Stage{fewer}, func(_ *plan.Stage, old []*snapshot.Snapshot) ([]*snapshot.Snapshot, error) {
		return old[:2], nil
	}))
	const keys = 6
	for key := range keys { // the server's mapping is still that for three
		r.send(fmt.Sprint("in.2.k", key), `{"value":1}`)
	}
	r.start(routed(2)).drain()
	dead := r.stored("ring.test.dead")
	if out := len(r.stored("out.*")); out+len(dead) != keys || len(dead) == 0 {
		t.Fatalf("%d inputs gave %d results and %d dead letters", keys, out, len(dead))
	}
	r.wantText(dead[0].Header.Get("Ring-Error"), "wrong_partition")

	more := planOf(routed(4)).Stages[0]
	r.check(r.attach().Rewrite(t.Context(), []*plan.Stage{more}, func(_ *plan.Stage, old []*snapshot.Snapshot) ([]*snapshot.Snapshot, error) {
		return append(old, old...), nil
	}))
	r.send("in.3.a", `{"value":1}`) // the mapping may change before a worker starts
}

func TestAnOldPlanSendsNothingToAStageWithAnotherCount(t *testing.T) {
	r := newRig(t)
	r.start(twoStages).drain()
	old := planOf(twoStages)
	standby := must(durable.Open(t.Context(), durable.Options{Bus: r.connect(), Plan: old, Current: func() bool { return true }}))
	defer standby.Close()
	fewer := *old.Stage("back")
	fewer.Partitions--
	r.check(r.attach().Rewrite(t.Context(), []*plan.Stage{&fewer}, func(_ *plan.Stage, old []*snapshot.Snapshot) ([]*snapshot.Snapshot, error) { return old[1:], nil }))
	_, err := standby.Claim(t.Context(), durable.Claim{Stage: old.Stage("front"), CheckLease: func(context.Context) error { return nil }})
	r.wantText(err, "stage back is now stored for another version")
}

// Every partition pulls each large input, and looks the last one up when it stops.
// The stall makes those requests time out while the server still owes their replies.
func TestManyPartitionsDoNotOverfillTheirConnection(t *testing.T) {
	slow(t)
	for name, request := range map[string]string{"pulls": `"batch":1,"max_bytes":0,`, "lookups": `"last_by_subj":"in.`} {
		t.Run(name, func(t *testing.T) {
			pipeline := strings.Replace(tallyPipeline("", "stages: {main: {partitions: 16}}"), "lease: 1s", "lease: 30s", 1)
			r := newRig(t, func(o *server.Options) { o.MaxPayload, o.MaxPending = 2<<20, 28<<20 })
			w := r.start(pipeline, worker.Options{DrainLimit: timeout})
			duringStall := w.link.stallAfter(request, 5, 3*time.Second) // by the fifth, the other partitions wait to send theirs
			for range 2 {
				r.send("in.a", `{"value":1}`+strings.Repeat(" ", 1900<<10))
			}
			r.wantSums("a", 1, 2)
			if w.drain(); r.server.NumSlowConsumers() > 0 {
				t.Error("the server dropped the worker as a slow consumer")
			}
			if sent := duringStall(); sent < 1 || sent > 4 {
				t.Errorf("the worker sent %d such requests while it read nothing; want 1 to 4", sent)
			}
		})
	}
}

func TestAMessageThatHangsTheExecutorIsSkippedOnce(t *testing.T) {
	slow(t)
	r := newRig(t)
	opts := worker.Options{Backend: worker.Native, Watchdog: 500 * time.Millisecond, DrainLimit: shortDrain.DrainLimit}
	w := r.start(tallyPipeline("", ""), opts)
	r.send("in.a", `[{"value":1},{"value":1},{"value":100,"spin":true},{"value":1}]`)
	r.add("a", 1)
	r.wantSums("a", 1, 4)
	r.awaitLog(w, "the kernels hung", "skipping an input")
	if w.quiesce(); w.Counts() != (worker.Counts{In: 5, Out: 4, Dead: 1}) {
		t.Errorf("the replays made the counts %+v", w.Counts())
	}
	w.crash()

	successor := r.start(tallyPipeline("", ""), worker.Options{Backend: worker.Native})
	r.add("a", 1)
	successor.drain()
	r.wantSums("a", 1, 5)
	r.wantChain("a")
	dead := r.stored("ring.test.dead")
	if len(dead) != 1 || strings.Contains(successor.log.String(), "hung") {
		t.Fatalf("there are %d dead letters", len(dead))
	}
	r.wantText(dead[0].Header.Get("Ring-Error")+string(dead[0].Data), "executor_failed", "no handler returned", `{"value":100,"spin":true}`)
}

func TestACapturedRequestIsAcknowledged(t *testing.T) {
	r := newRig(t)
	r.start(tallyPipeline("", ""))
	var ack jetstream.PubAck
	r.check(json.Unmarshal(must(r.client.Request("in.a", []byte(`{"value":1}`), timeout)).Data, &ack))
	if ack.Stream != "RING_test" {
		t.Errorf("the answer is %+v", ack)
	}
}

func TestQuiesceFailsWhenACommitCannotBeConfirmed(t *testing.T) {
	r := newRig(t)
	w := r.start(tallyPipeline("", ""), shortDrain)
	r.add("a", 1)
	r.wantSums("a", 1, 1)
	broken := w.link.breakAfter("out.a", true)
	r.add("a", 1)
	eventually.True(t, "the link breaks with a commit on its way", broken)
	ctx, cancel := context.WithTimeout(t.Context(), eventually.Timeout)
	defer cancel()
	if err := w.Quiesce(ctx); err == nil || ctx.Err() != nil {
		t.Errorf("got %v, with the context's error %v", err, ctx.Err())
	}
	w.stop()
	_ = w.wait() // the drain cannot finish
}
