package durable_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/transport/durable"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/internal/worker"
)

// importPipeline returns a pipeline whose input is in the stream IN, given its start and more lines.
func importPipeline(start, more string) string {
	return strings.Replace(tallyPipeline("", more), `"in.{key}"`, `"in.{key}", stream: IN, start: `+start, 1)
}

// withBucketInput adds the bucket base to a pipeline's inputs.
func withBucketInput(pipeline string) string {
	return strings.NewReplacer("topics:", "topics:\n  base: {subject: \"$KV.base.{key}\", stream: KV_base}", "[in]", "[in, base]").Replace(pipeline)
}

func (r *rig) source() jetstream.Stream {
	return must(r.js.CreateStream(r.t.Context(), jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.*", "other"}}))
}

func (r *rig) sendMany(count int, subject func(int) string, payload string) {
	for i := range count {
		must(r.js.PublishAsync(subject(i), []byte(payload), jetstream.WithStallWait(timeout)))
	}
	<-r.js.PublishAsyncComplete()
}

func (r *rig) position(topic string) stream.Position {
	var b struct{ Position stream.Position }
	if m, err := r.stream().GetLastMsgForSubject(r.t.Context(), "ring.test.log.import."+topic); err == nil {
		r.check(json.Unmarshal(m.Data, &b))
	}
	return b.Position
}

func (r *rig) count(filter string) (count uint64) {
	for _, n := range must(r.stream().Info(r.t.Context(), jetstream.WithSubjectFilter(filter))).State.Subjects {
		count += n
	}
	return count
}

// haltOf returns why a worker ends, whether or not it gets as far as being ready.
func (r *rig) haltOf(pipeline string) error {
	w, err := r.try(pipeline, worker.Options{})
	if err != nil {
		return err
	}
	return w.halt()
}

func TestAStreamIsReadOnceFromItsStart(t *testing.T) {
	for start, history := range map[string]int{"all": 3, "new": 0, "last_per_subject": 1} {
		t.Run(start, func(t *testing.T) {
			r := newRig(t)
			source, pipeline := r.source(), importPipeline(start, "stages: {main: {partitions: 2}}")
			r.add("a", 3)
			first := r.start(pipeline)
			r.add("a", 2)
			first.quiesce()
			if got := len(r.stored("out.a")); got != history+2 {
				t.Errorf("%d results after quiescing, want %d", got, history+2)
			}
			first.drain()
			r.add("a", 2)
			second := r.start(pipeline)
			second.quiesce()
			second.drain()
			r.wantSums("a", 1, history+4)
			if left := must(source.Info(t.Context())).State.Consumers; left > 0 {
				t.Errorf("%d consumers are left", left)
			}
		})
	}
}

func TestCopiesWhoseAnswerIsLostAreStoredOnce(t *testing.T) {
	slow(t)
	for _, crash := range []bool{false, true} {
		t.Run(fmt.Sprint("crash ", crash), func(t *testing.T) {
			const count = 1100
			r := newRig(t)
			r.source()
			w := r.start(importPipeline("all", ""), shortDrain)
			r.add("a", 1)
			w.quiesce()
			broken := w.link.breakAfter(`"position":`, crash)
			r.sendMany(count-1, func(int) string { return "in.a" }, `{"value":1}`)
			if eventually.True(r.t, "a batch goes unanswered", broken); crash {
				w.crash()
				r.start(importPipeline("all", ""))
			}
			eventually.True(r.t, "all is copied", func() bool { return r.position("in").Seq == count })
			r.wantSums("a", 1, count)
		})
	}
}

func TestWorkersThatLoadABucketAtOnceCopyEachKeyOnce(t *testing.T) {
	slow(t)
	const keys = 2500
	r := newRig(t)
	must(r.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "base"}))
	r.sendMany(keys, func(i int) string { return fmt.Sprint("$KV.base.k", i) }, `{"value":1}`)
	p := planOf(withBucketInput(tallyPipeline("", "")))
	var workers sync.WaitGroup
	for range 3 {
		workers.Go(func() {
			store, err := durable.Open(t.Context(), durable.Options{Bus: r.connect(), Plan: p})
			if err != nil {
				t.Error(err)
				return
			}
			store.Close()
			if got := r.count("ring.test.log.input.base.>"); got != keys {
				t.Errorf("a store opened with %d copies, want %d", got, keys)
			}
		})
	}
	workers.Wait()
}

func TestReferenceDataIsInTheLogBeforeAnyOtherInput(t *testing.T) {
	slow(t)
	for name, pipeline := range map[string]string{"captured": tallyPipeline("", ""), "imported": importPipeline("all", "")} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			bucket := must(r.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "base", History: 2}))
			r.sendMany(500, func(i int) string { return fmt.Sprint("$KV.base.k", i) }, `{"value":1}`)
			must(bucket.PutString(t.Context(), "a", `{"value":7}`))
			must(bucket.PutString(t.Context(), "a", `{"value":100}`))
			if name == "imported" {
				r.source()
			}
			var w *testWorker
			started := make(chan error, 1)
			go func() {
				var err error
				w, err = r.try(withBucketInput(pipeline), worker.Options{})
				started <- err
			}()
			eventually.True(r.t, "a stream takes the input, or the start has ended", func() bool {
				last := len(started) > 0
				_, err := r.client.Request("in.a", []byte(`{"value":1}`), timeout)
				return err == nil || last
			})
			r.check(<-started)
			w.quiesce()
			r.wantSums("a", 100, 101)

			r.check(bucket.Purge(t.Context(), "a")) // its Nats-Rollup must not reach the log
			w.quiesce()
			totals, dead, copies := r.totals("out.a"), r.stored("ring.test.dead"), r.stored("ring.test.log.input.base.$KV.base.a")
			if len(totals) != 2 || len(dead) > 0 || len(copies) != 2 {
				t.Errorf("after a delete, got %+v, %d dead letters and %d copies in the log", totals, len(dead), len(copies))
			}
		})
	}
}

func TestAMessageTooLargeToCopyIsOneDeadLetter(t *testing.T) {
	const most = 4096
	r := newRig(t, func(o *server.Options) { o.MaxPayload = most })
	r.source()
	w := r.start(importPipeline("all", ""))
	for range 2 { // the log would refuse a copy of this header
		must(r.js.PublishMsg(t.Context(), &nats.Msg{Subject: "in.a", Data: []byte(`{"value":1}`), Header: nats.Header{"Nats-Expected-Stream": {"IN"}}}))
	}
	r.send("in.a", fmt.Sprintf("%-*s", most, `{"value":1}`))
	r.add("a", 1)
	w.quiesce()
	r.wantSums("a", 1, 3)
	dead := r.stored("ring.test.dead")
	if len(dead) != 1 {
		t.Fatalf("got %d dead letters", len(dead))
	}
	r.wantText(dead[0].Header, "too_large: its copy", "Ring-Subject:[in.a]")
}

func TestWhatAUsersStreamLostHaltsUntilItIsAccepted(t *testing.T) {
	slow(t)
	for says, lose := range map[string]func(*rig, jetstream.Stream){
		"messages 3 to 4 of the stream IN": func(r *rig, s jetstream.Stream) { r.check(s.Purge(r.t.Context())) },
		"deleted and created again": func(r *rig, _ jetstream.Stream) {
			r.check(r.js.DeleteStream(r.t.Context(), "IN"))
			r.source()
		},
	} {
		t.Run(says, func(t *testing.T) {
			r := newRig(t)
			source, pipeline := r.source(), importPipeline("all", "")
			first := r.start(pipeline)
			r.add("a", 2)
			first.quiesce()
			first.drain()
			r.add("a", 2)
			lose(r, source)
			r.add("a", 1)
			err := r.haltOf(pipeline)
			if r.wantText(err, says, "--accept-loss"); !errors.Is(err, durable.ErrLoss) {
				t.Errorf("%v is no ErrLoss", err)
			}
			lenient := r.start(pipeline, accepting(err))
			lenient.quiesce()
			lenient.drain()
			r.wantText(lenient.log.String(), "accepting a loss")
			r.add("a", 1)
			r.start(pipeline).quiesce()
			r.wantSums("a", 1, 4)
		})
	}
}

func TestALostImportCommitHaltsAndRepeatsNothing(t *testing.T) {
	slow(t)
	r := newRig(t)
	r.source()
	pipeline := importPipeline("all", "")
	first := r.start(pipeline)
	r.add("a", 2)
	first.quiesce()
	first.drain()
	r.check(r.stream().Purge(t.Context(), jetstream.WithPurgeSubject("ring.test.log.import.in")))
	halted := r.haltOf(pipeline)
	r.wantText(halted, "how far topic in was read", "--accept-loss")
	w := r.start(pipeline, accepting(halted))
	r.add("a", 1)
	w.quiesce()
	r.wantSums("a", 1, 3)
}

func TestAnIdleImportNeitherHaltsNorHoldsUpTrimming(t *testing.T) {
	slow(t)
	r := newRig(t)
	source, pipeline := r.source(), importPipeline("all", "storage: {max_age: 1s}")
	first := r.start(pipeline)
	r.add("a", 1)
	first.quiesce()
	importCommit := must(r.stream().GetLastMsgForSubject(t.Context(), "ring.test.log.import.in")).Sequence
	eventually.True(r.t, "the log is trimmed past the import commit", func() bool { return r.stream().CachedInfo().State.FirstSeq > importCommit })
	r.send("other", "")
	eventually.True(r.t, "the position passes the other subject", func() bool { return r.position("in").Seq == 2 })
	first.drain()
	r.check(source.Purge(t.Context()))
	r.add("a", 1)
	r.start(pipeline)
	eventually.True(r.t, "the sum goes on", func() bool { totals := r.totals("out.a"); return len(totals) > 0 && totals[len(totals)-1].Value == 2 })
}

func TestABacklogLargerThanTheLogWaitsInItsStream(t *testing.T) {
	slow(t)
	const count = 150
	r := newRig(t)
	r.source()
	r.sendMany(count, func(int) string { return "in.a" }, fmt.Sprintf("%-10000s", `{"value":1}`))
	w := r.start(importPipeline("all", "storage: {max_age: 1s, max_bytes: 1MiB}"))
	eventually.True(r.t, "all is summed", func() bool { return w.Counts().Out >= count })
	w.drain()
	if got := w.Counts(); got != (worker.Counts{In: count, Out: count}) {
		t.Errorf("counted %+v", got)
	}
	r.awaitLog(w, "topic in is not read until the log has been trimmed")
}

func TestALostStreamIsReportedAfterTheLastMessageThatWasCopied(t *testing.T) {
	slow(t)
	r, ctx, p := newRig(t), t.Context(), planOf(importPipeline("all", ""))
	r.source()
	r.add("a", 3)
	conn, in := r.connect(), &p.Stages[0].Inputs[0]
	store := must(durable.Open(ctx, durable.Options{Bus: conn, Plan: p, Current: func() bool { return true }}))
	defer store.Close()
	source := must(stream.Open(ctx, conn, stream.Options{Input: in, Filter: "in.*"}))
	defer source.Close()
	eventually.True(t, "the reader holds every message", func() bool { return source.CaughtUp() != nil })
	r.check(r.js.DeleteStream(ctx, "IN"))
	eventually.True(t, "the reader has failed", func() bool { return source.Err() != nil })

	r.wantText(store.ImportFrom(ctx, in, source), "whatever followed sequence 3 is lost")
	if copied := r.count("ring.test.log.input.>"); copied != 3 {
		t.Errorf("%d messages were copied, want 3", copied)
	}
}
