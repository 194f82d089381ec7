package durable_test

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/worker"
)

func TestTheImportersDeadLettersAreCountedOnceEach(t *testing.T) {
	const most = 4096
	r := newRig(t, func(o *server.Options) { o.MaxPayload = most })
	r.source()
	must(r.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "base"}))
	tooLarge := fmt.Sprintf("%-*s", most, `{"value":1}`)
	r.send("$KV.base.a", tooLarge) // is copied before any partition runs
	pipeline := withBucketInput(importPipeline("all", "stages: {main: {partitions: 2}}"))
	w := r.start(pipeline)
	broken := w.link.breakAfter("too_large", false) // so that the batch is sent again
	r.send("in.a", tooLarge)
	r.add("a", 1)
	r.wantSums("a", 1, 1)
	w.drain()
	if got, want := w.Counts(), (worker.Counts{In: 3, Out: 1, Dead: 2}); got != want || !broken() || len(r.stored("ring.test.dead")) != 2 {
		t.Errorf("the counts are %+v, want %+v, with %d dead letters stored", got, want, len(r.stored("ring.test.dead")))
	}
	w = r.start(pipeline)
	if w.drain(); w.Counts().Dead != 0 {
		t.Errorf("after a restart the counts are %+v", w.Counts())
	}
}
