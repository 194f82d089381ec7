package durable_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/transport/durable"
	"github.com/ringbus/ringbus/internal/worker"
)

func (r *rig) snapshots() jetstream.Stream { return must(r.js.Stream(r.t.Context(), "OBJ_RING_test")) }

func TestEachLossHaltsAStartUntilItIsAccepted(t *testing.T) {
	slow(t)
	for name, c := range map[string]struct {
		damage func(*rig)
		says   string
		next   int // the sum after one more input; 3 were handled, and 2 are unread
	}{
		"purged":  {func(r *rig) { r.check(r.stream().Purge(r.t.Context())) }, "purged or made anew", 4},
		"deleted": {func(r *rig) { r.check(r.js.DeleteStream(r.t.Context(), "RING_test")) }, "was deleted", 4},
		"made anew": {func(r *rig) {
			config := r.stream().CachedInfo().Config
			r.check(r.js.DeleteStream(r.t.Context(), config.Name))
			must(r.js.CreateStream(r.t.Context(), config))
		}, "purged or made anew", 4},
		"commit purged": {func(r *rig) {
			r.check(r.stream().Purge(r.t.Context(), jetstream.WithPurgeSubject("ring.test.log.commit.>")))
		}, "latest commit of stage main, partition 0", 6},
		"unread inputs purged": {func(r *rig) {
			r.check(r.stream().Purge(r.t.Context(), jetstream.WithPurgeSubject("in.a")))
		}, "cannot tell whether it was one of its inputs", 4},
		"snapshot missing":     {func(r *rig) { r.check(r.snapshots().Purge(r.t.Context())) }, "the snapshot is missing", 3},
		"object store deleted": {func(r *rig) { r.check(r.js.DeleteObjectStore(r.t.Context(), "RING_test")) }, "the snapshot is missing", 3},
		"snapshot corrupt": {func(r *rig) {
			must(must(r.js.ObjectStore(r.t.Context(), "RING_test")).PutString(r.t.Context(), r.commit("main").Snapshot.Name, "rot"))
		}, "the snapshot is corrupt", 3},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			w := r.start(tallyPipeline("", ""))
			r.add("a", 3)
			w.drain()
			r.add("a", 2)
			c.damage(r)
			err := r.refusal(tallyPipeline("", ""))
			if r.wantText(err, c.says, "--accept-loss"); !errors.Is(err, durable.ErrLoss) {
				t.Errorf("the refusal is %v", err)
			}

			w = r.start(tallyPipeline("", ""), accepting(err))
			r.add("a", 1)
			w.drain()
			r.awaitLog(w, "accepting")
			if totals := r.totals("out.a"); totals[len(totals)-1].Value != int64(c.next) {
				t.Errorf("the results are %+v, and should end in %d", totals, c.next)
			}
			r.start(tallyPipeline("", "")).drain()
		})
	}
}

func TestInputsThatExpiredUnreadAreNamed(t *testing.T) {
	slow(t)
	r := newRig(t)
	crashed := r.start(tallyPipeline("", ""), shortDrain)
	r.add("a", 1)
	crashed.quiesce()
	crashed.crash()
	r.add("a", 2)
	// A commit can be younger than an input that its partition has yet to read.
	last := must(r.stream().GetLastMsgForSubject(t.Context(), "ring.test.log.commit.main.0"))
	r.send(last.Subject, string(last.Data))
	r.check(r.stream().Purge(t.Context(), jetstream.WithPurgeKeep(2)))
	r.wantText(r.refusal(tallyPipeline("", "")), fmt.Sprintf("to %d of stream RING_test were purged or have expired", last.Sequence+1))
}

func TestALossHaltsARunningWorker(t *testing.T) {
	slow(t)
	for name, damage := range map[string]func(*rig){
		"purged":  func(r *rig) { r.check(r.stream().Purge(r.t.Context())) },
		"deleted": func(r *rig) { r.check(r.js.DeleteStream(r.t.Context(), "RING_test")) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			w := r.start(tallyPipeline("", ""))
			r.add("a", 1)
			w.quiesce()
			damage(r)
			if err := w.halt(); !errors.Is(err, durable.ErrLoss) {
				t.Errorf("the worker ended with %v", err)
			}
		})
	}
}

func TestAStopMakesUpForASnapshotThatWasRemoved(t *testing.T) {
	r := newRig(t)
	w := r.start(tallyPipeline("", ""))
	r.add("a", 1)
	eventually.True(r.t, "there is a snapshot", func() bool { return r.commit("main").Snapshot != nil })
	r.check(r.snapshots().Purge(t.Context()))
	w.drain()
	r.add("a", 1)
	r.start(tallyPipeline("", "")).drain()
	r.wantSums("a", 1, 2)
}

func TestTrimmingKeepsWhatAnAbsentPartitionNeeds(t *testing.T) {
	slow(t)
	pipeline := twoStages + "storage: {max_age: 1s}"
	r := newRig(t)
	front := r.start(pipeline, worker.Options{Stages: []string{"front"}})
	r.add("a", 3)
	front.quiesce()
	eventually.True(r.t, "the inputs are past their age", func() bool {
		info := r.stream().CachedInfo()
		return info.TimeStamp.Sub(info.State.FirstTime).Seconds() > 2
	})
	results := must(r.client.SubscribeSync("out.a"))
	r.check(r.client.Flush())
	back := r.start(pipeline, worker.Options{Stages: []string{"back"}})
	for _, sum := range []int{1, 3, 6} {
		r.wantText(string(must(results.NextMsg(timeout)).Data), fmt.Sprintf(`"value":%d,`, sum))
	}
	eventually.True(r.t, "an idle pipeline has trimmed its results", func() bool { return len(r.stored("out.a"))+len(r.stored("in.a")) == 0 })
	front.drain()
	back.drain()

	r.start(pipeline)
	r.add("a", 1)
	r.wantText(string(must(results.NextMsg(timeout)).Data), `"value":10,`)
}

// fill sends padded inputs until the stream takes no more, and returns how many it took.
func (r *rig) fill(payload string) (taken int) {
	for ; ; taken++ {
		if _, err := r.js.Publish(r.t.Context(), "in.a", []byte(payload), jetstream.WithRetryAttempts(0)); err != nil {
			return taken
		}
	}
}

func TestAFullStreamStillTakesTheResultsOfItsInputs(t *testing.T) {
	slow(t)
	pipeline := tallyPipeline("", "storage: {max_bytes: 1MiB}")
	r := newRig(t)
	r.start(pipeline).drain()
	taken := r.fill(`{"value":1}`+strings.Repeat(" ", 20_000)) + r.fill(`{"value":1}`)
	w := r.start(pipeline)
	r.wantSums("a", 1, taken)
	r.awaitLog(w, "the stream is full", "raise storage.max_bytes")
	if r.fill(`{"value":1}`) != 0 {
		t.Error("inputs got the room that is kept for results")
	}
	w.drain()

	w = r.start(tallyPipeline("", "storage: {max_bytes: 1MiB, max_age: 1s}"))
	results := must(r.client.SubscribeSync("out.a"))
	r.awaitLog(w, "takes inputs again")
	r.add("a", 1)
	r.wantText(string(must(results.NextMsg(timeout)).Data), fmt.Sprintf(`"value":%d,`, taken+1))
}

func TestAStreamTooSmallForItsResultsHaltsAndLosesNothing(t *testing.T) {
	slow(t)
	const records = 15_000
	batched := func(maxBytes string) string {
		return strings.Replace(tallyPipeline("", "storage: {max_bytes: "+maxBytes+"}"), `"out.{key}"`, `"out.{key}", batch: 500`, 1)
	}
	r := newRig(t)
	w := r.start(batched("1MiB"))
	for range 2 {
		r.send("in.a", strings.Repeat(`{"value":1}`, records))
	}
	if err := w.halt(); !errors.Is(err, durable.ErrFull) {
		t.Fatalf("the worker ended with %v", err)
	}
	r.start(batched("100MiB")).drain()
	r.wantSums("a", 1, 2*records)
}

func TestAnOutputAboveMaxPayloadIsADeadLetter(t *testing.T) {
	const maxPayload = 4096
	r := newRig(t, func(o *server.Options) { o.MaxPayload = maxPayload })
	w := r.start(strings.Replace(tallyPipeline("", ""), `"out.{key}"`, `"out.{key}", keep: [id]`, 1))
	const inputs = 30 // on both sides of what fits with the headers of a batch
	for i := range inputs {
		r.send("in.a", fmt.Sprintf(`{"value":1,"id":%q}`, strings.Repeat("x", maxPayload-20-10*i)))
	}
	w.drain()
	dead := r.stored("ring.test.dead")
	if out := len(r.stored("out.a")); out == 0 || len(dead) == 0 || out+len(dead) != inputs {
		t.Fatalf("there are %d results and %d dead letters", out, len(dead))
	}
	r.wantText(dead[0].Header.Get("Ring-Error"), "too_large", "max_payload")
}

func TestAServerThatCannotHoldTheLogIsNamed(t *testing.T) {
	t.Run("no JetStream", func(t *testing.T) {
		r := newRig(t, func(o *server.Options) { o.JetStream = false })
		r.wantText(r.refusal(tallyPipeline("", "")), "needs JetStream", "-js")
	})
	t.Run("before 2.12", func(t *testing.T) {
		r := newRig(t)
		// The account's report is the one answer that differs on such a server.
		r.check(r.server.GlobalAccount().AddMapping("$JS.API.INFO", "older.info"))
		must(r.client.Subscribe("older.info", func(m *nats.Msg) { _ = m.Respond([]byte(`{"api":{"level":1}}`)) }))
		r.check(r.client.Flush())
		r.wantText(r.refusal(tallyPipeline("", "")), "NATS 2.12.1 or later")
	})
	t.Run("too few servers", func(t *testing.T) {
		r := newRig(t)
		r.wantText(r.refusal(tallyPipeline("", "storage: {replicas: 3}")), "3 replicas", "lower storage.replicas")
	})
	t.Run("subjects taken", func(t *testing.T) {
		r := newRig(t)
		must(r.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "THEIRS", Subjects: []string{"in.>"}}))
		r.wantText(r.refusal(tallyPipeline("", "")), "stream THEIRS already stores subjects of in.*", "stream: THEIRS")
	})
}

func TestAReplayUnderOtherCodeOrBackendMustBeAccepted(t *testing.T) {
	slow(t)
	r := newRig(t)
	crashed := r.start(tallyPipeline("", ""), shortDrain)
	broken := crashed.link.breakAfter("Nats-Batch-Commit", true)
	r.add("a", 1)
	eventually.True(r.t, "a result is stored, and no snapshot", func() bool { return broken() && len(r.totals("out.a")) == 1 })
	crashed.crash()
	tenfold := tallyPipeline("params: {scale: 10}", "")
	refused := r.refusal(tenfold)
	r.wantText(refused, "other code or parameters", "--accept-replay")
	r.wantText(r.refusal(tallyPipeline("", ""), worker.Options{Backend: worker.Native}), "made by the go backend", "--accept-replay")

	w := r.start(tenfold, accepting(refused))
	r.add("a", 1)
	w.drain()
	w = r.start(tallyPipeline("params: {scale: 100}", "")) // after a clean stop there is nothing to replay
	r.add("a", 1)
	w.drain()
	if got := r.totals("out.a"); len(got) != 3 || got[0].Value != 1 || got[1].Value != 20 || got[2].Value != 120 {
		t.Errorf("the results are %+v", got)
	}
}
