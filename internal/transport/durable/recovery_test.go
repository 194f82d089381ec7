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

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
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
	r := newRig(t)
	first := r.start(tallying("", ""))
	r.add("a", 3)
	first.drain()
	if c := r.commit("main"); !c.Clean() || !c.Stopped {
		t.Errorf("the last commit is %+v", c)
	}
	r.add("a", 2)
	second := r.start(tallying("", ""), worker.Options{Backend: worker.Native})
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
	for name, pipeline := range map[string]string{
		"single":  tallying("", ""),
		"batched": strings.Replace(tallying("", ""), `"out.{key}"`, `"out.{key}", batch: 7`, 1),
	} {
		t.Run(name, func(t *testing.T) {
			const pairs = 1200
			r := newRig(t)
			doomed := r.start(pipeline, mortal)
			broken := doomed.link.breakAfter(`"steps":`, true)
			r.send("in.a", strings.Repeat(`{"value":1}{"value":-1}`, pairs))
			r.eventually("part of the message is committed", func() bool { return broken() && r.commit("main").Position.Steps > 0 })
			doomed.crash()

			heir := r.start(pipeline)
			heir.drain()
			r.wantSums("a", 1, pairs)
			r.wantChain("a")
			r.wantText(heir.log.String(), "recovering from the log")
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
	r := newRig(t)
	w := r.start(tallying("", ""))
	for round := 1; round <= 2; round++ {
		broken := w.link.breakAfter("Nats-Batch-Commit", false)
		r.add("a", 1)
		r.eventually("the link breaks", broken)
		r.add("a", 1)
		r.wantSums("a", 1, 2*round)
	}
	w.drain()
	r.wantSums("a", 1, 4)
}

// No message has an id, so nothing here can rest on the stream's window for duplicates.
func TestAWorkerOutlastsTheServer(t *testing.T) {
	r := newRig(t)
	w := r.start(tallying("", ""))
	config := r.stream().CachedInfo().Config
	config.Duplicates = 100 * time.Millisecond
	must(r.js.UpdateStream(t.Context(), config))
	broken := w.link.breakAfter("Nats-Batch-Commit", true)
	r.add("a", 1)
	r.eventually("the commit is stored, unanswered", func() bool { return broken() && len(r.totals("out.a")) == 1 })
	r.stopServer()
	time.Sleep(2 * config.Duplicates)
	r.startServer()
	r.eventually("the client is back", func() bool { return r.client.Stats().Reconnects > 0 && r.client.Flush() == nil })
	w.link.mend()
	r.add("a", 1)
	r.wantSums("a", 1, 2)
	w.drain()
	r.wantSums("a", 1, 2)
}

func TestADrainInAnOutageEndsAtItsLimit(t *testing.T) {
	r := newRig(t)
	w := r.start(tallying("", ""), mortal)
	broken := w.link.breakAfter("$O.RING_test.", true)
	r.add("a", 1)
	r.eventually("a snapshot is under way", broken)
	w.stop()
	r.wantText(w.wait(), "the drain did not finish")
}

func TestAZombieStoresNothingAndGoesOn(t *testing.T) {
	r := newRig(t)
	zombie := r.start(tallying("", ""))
	r.add("a", 2)
	zombie.settle()
	zombie.link.cut()
	heir := r.start(tallying("", ""))
	r.add("a", 2)
	heir.settle()
	zombie.link.mend()
	r.add("a", 2)
	r.eventually("the zombie knows", func() bool { return strings.Contains(zombie.log.String(), "lost a partition") })
	heir.drain()
	r.add("a", 2)
	r.wantSums("a", 1, 8)
	r.wantChain("a")
}

// The worker still has its lease, so only the guard can stop it.
func TestTheGuardAloneFencesAnOwner(t *testing.T) {
	r := newRig(t)
	w := r.start(tallying("", ""))
	r.add("a", 1)
	w.settle()
	usurper := r.commit("main")
	usurper.Epoch, usurper.Owner = usurper.Epoch+1, "usurper"
	r.send("ring.test.log.commit.main.0", string(must(json.Marshal(usurper))))
	r.add("a", 1)
	r.wantSums("a", 1, 2)
	if c := r.commit("main"); c.Epoch <= usurper.Epoch {
		t.Errorf("epoch %d has committed after epoch %d", c.Epoch, usurper.Epoch)
	}
	r.wantText(w.log.String(), "lost a partition")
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
	front := r.start(twoStages, worker.Options{Stages: []string{"front"}, DrainLimit: mortal.DrainLimit})
	send(0, keys*rounds/2)
	front.settle()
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
	doomed := r.start(pipeline, mortal)
	r.add("a", 3)
	r.eventually("an idle tick closes the window", func() bool { return counted() == 3 })
	r.add("a", 2)
	doomed.crash()
	heir := r.start(pipeline)
	r.add("a", 1)
	r.eventually("every input is in a window", func() bool { return counted() >= 6 })
	if heir.drain(); counted() != 6 || len(r.stored("ring.test.log.tick.main.0")) == 0 {
		t.Errorf("the windows hold %d inputs", counted())
	}
}

func TestABacklogInAnEarlierStageKeepsItsPeriods(t *testing.T) {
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
	r.eventually("the first window is closed", func() bool { return len(r.stored("out.a")) == 1 })
	front.drain()
	for value := 2; value <= 4; value++ {
		r.send("in.a", fmt.Sprintf(`{"value":%d}`, value))
		time.Sleep(110 * time.Millisecond)
	}
	r.start(pipeline, worker.Options{Stages: []string{"front"}})
	r.eventually("the last input is in a window", func() bool {
		windows := r.stored("out.a")
		return strings.Contains(string(windows[len(windows)-1].Data), `"max":4`)
	})
	if windows := r.stored("out.a"); len(windows) != 4 {
		t.Errorf("4 inputs of different periods made %d windows", len(windows))
	}
}

func TestNoInputIsStoredForAPartitionThatNobodyRuns(t *testing.T) {
	routed := func(partitions int) string {
		return strings.Replace(tallying("", fmt.Sprintf("stages: {main: {partitions: %d}}", partitions)), "in.{key}", "in.{partition}.{key}", 1)
	}
	r := newRig(t)
	r.start(routed(3)).drain()
	if _, err := r.js.Publish(t.Context(), "in.3.a", nil, jetstream.WithRetryAttempts(0)); err == nil {
		t.Error("the stream took an input for a fourth partition")
	}
	conn := must(bus.Connect(r.server.ClientURL(), bus.Options{}))
	defer conn.Close()
	fewer := must(plan.Parse("test.yaml", []byte(routed(2)), plan.Options{})).Stages[0]
	r.check(must(durable.Attach(t.Context(), conn, "test")).Rewrite(t.Context(), fewer, func(old []*snapshot.Snapshot) ([]*snapshot.Snapshot, error) {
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

	more := must(plan.Parse("test.yaml", []byte(routed(4)), plan.Options{})).Stages[0]
	r.check(must(durable.Attach(t.Context(), conn, "test")).Rewrite(t.Context(), more, func(old []*snapshot.Snapshot) ([]*snapshot.Snapshot, error) {
		return append(old, old...), nil
	}))
	r.send("in.3.a", `{"value":1}`) // the mapping may change before a worker starts
}

func TestAnOldPlanSendsNothingToAStageWithAnotherCount(t *testing.T) {
	r := newRig(t)
	r.start(twoStages).drain()
	conn := must(bus.Connect(r.server.ClientURL(), bus.Options{}))
	defer conn.Close()
	old := must(plan.Parse("test.yaml", []byte(twoStages), plan.Options{}))
	standby := must(durable.Open(t.Context(), durable.Options{Bus: conn, Plan: old, Current: func() bool { return true }}))
	defer standby.Close()
	fewer := *old.Stage("back")
	fewer.Partitions--
	r.check(must(durable.Attach(t.Context(), conn, "test")).Rewrite(t.Context(), &fewer, func(old []*snapshot.Snapshot) ([]*snapshot.Snapshot, error) { return old[1:], nil }))
	_, err := standby.Claim(t.Context(), durable.Claim{Stage: old.Stage("front"), Hold: func(context.Context) error { return nil }})
	r.wantText(err, "stage back is now stored for another version")
}

// Every partition pulls each large input, and looks the last one up when it stops.
// The stall makes those requests time out while the server still owes their replies.
func TestManyPartitionsDoNotOverfillTheirConnection(t *testing.T) {
	for name, request := range map[string]string{"pulls": `"batch":1,"max_bytes":0,`, "lookups": `"last_by_subj":"in.`} {
		t.Run(name, func(t *testing.T) {
			pipeline := strings.Replace(tallying("", "stages: {main: {partitions: 16}}"), "lease: 1s", "lease: 30s", 1)
			r := newRig(t, func(o *server.Options) { o.MaxPayload, o.MaxPending = 2<<20, 28<<20 })
			w := r.start(pipeline, worker.Options{DrainLimit: patience})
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
	r := newRig(t)
	opts := worker.Options{Backend: worker.Native, Watchdog: 500 * time.Millisecond, DrainLimit: mortal.DrainLimit}
	w := r.start(tallying("", ""), opts)
	r.send("in.a", `[{"value":1},{"value":1},{"value":100,"spin":true},{"value":1}]`)
	r.add("a", 1)
	r.wantSums("a", 1, 4)
	r.wantText(w.log.String(), "the kernels hung", "skipping an input")
	if w.settle(); w.Counts() != (worker.Counts{In: 5, Out: 4, Dead: 1}) {
		t.Errorf("the replays made the counts %+v", w.Counts())
	}
	w.crash()

	heir := r.start(tallying("", ""), worker.Options{Backend: worker.Native})
	r.add("a", 1)
	heir.drain()
	r.wantSums("a", 1, 5)
	r.wantChain("a")
	dead := r.stored("ring.test.dead")
	if len(dead) != 1 || strings.Contains(heir.log.String(), "hung") {
		t.Fatalf("there are %d dead letters", len(dead))
	}
	r.wantText(dead[0].Header.Get("Ring-Error")+string(dead[0].Data), "executor_failed", "no handler returned", `{"value":100,"spin":true}`)
}

func TestACapturedRequestIsAcknowledged(t *testing.T) {
	r := newRig(t)
	r.start(tallying("", ""))
	var ack jetstream.PubAck
	r.check(json.Unmarshal(must(r.client.Request("in.a", []byte(`{"value":1}`), patience)).Data, &ack))
	if ack.Stream != "RING_test" {
		t.Errorf("the answer is %+v", ack)
	}
}
