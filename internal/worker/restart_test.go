package worker_test

import (
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/control"
)

func parse(t *testing.T, pipeline string) *plan.Plan {
	t.Helper()
	p, err := plan.Parse("pipeline.yaml", []byte(pipeline), plan.Options{})
	must(t, err)
	return p
}

// runUntilCrash starts a worker. After crash, nothing more of it reaches the server, as after a kill.
func runUntilCrash(t *testing.T, url, pipeline string, opts worker.Options) (_ *worker.Worker, crash func()) {
	t.Helper()
	opts.Backend, opts.Conn = worker.Go, connect(t, url)
	w, err := worker.Start(t.Context(), parse(t, pipeline), opts)
	must(t, err)
	return w, func() {
		opts.Conn.Close()
		_ = w.Close() // it reports the closed connection
	}
}

func TestACleanStopKeepsStateAndACrashGoesBackToIt(t *testing.T) {
	t.Parallel()
	const pipeline = oneStage + "lease: 1s"
	o := newOperator(t, true)
	first := o.worker(pipeline, worker.Options{})
	o.send(8)
	o.wantMean(8)
	must(t, first.Close())

	_, crash := runUntilCrash(t, o.url, pipeline, worker.Options{})
	o.send(4)
	o.wantMean(6)
	crash()

	log := &logtest.Buffer{}
	o.worker(pipeline, worker.Options{Log: log.Logger()})
	o.send(0)
	o.wantMean(4)
	log.Await(t, `later changes of state are lost" stage=main partition=0 saved=`)
	log.Await(t, " age=")
}

func TestAStopSavesStateAfterTheServerHasLostItsData(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	port := server.RANDOM_PORT
	serve := func() *server.Server {
		s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: port, JetStream: true, StoreDir: t.TempDir(), NoSigs: true})
		must(t, err)
		s.Start()
		t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
		port = s.Addr().(*net.TCPAddr).Port
		return s
	}
	first := serve()
	o := operatorAt(t, first.ClientURL())
	w := o.worker(oneStage, worker.Options{})
	o.send(8)
	o.wantMean(8)
	first.Shutdown()
	first.WaitForShutdown()
	second := serve()
	eventually.True(t, "the worker is back", func() bool { return second.GlobalAccount().SubscriptionInterest("values.k") })
	must(t, w.Close())

	o = operatorAt(t, second.ClientURL())
	o.worker(oneStage, worker.Options{})
	o.send(0)
	o.wantMean(4)
}

func TestAStopSavesStateAfterItsBucketsWereDeleted(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	o := newOperator(t, true)
	w := o.worker(oneStage, worker.Options{})
	o.send(8)
	o.wantMean(8)
	js, err := jetstream.New(o.client)
	must(t, err)
	must(t, js.DeleteObjectStore(t.Context(), "RING_two"))
	must(t, js.DeleteKeyValue(t.Context(), "RING_two_leases"))
	must(t, w.Close())
	o.worker(oneStage, worker.Options{})
	o.send(0)
	o.wantMean(4)
}

func TestOrdersToDrainAndToStopKeepState(t *testing.T) {
	t.Parallel()
	o := newOperator(t, true)
	o.worker(oneStage, worker.Options{})
	members := o.members(1)
	o.send(16)
	o.wantMean(16)
	wantSame(t, "drain", o.command(members, control.Drain, control.Request{}), "main/0 stopped")
	wantSame(t, "launch", o.command(members, control.Launch, control.Request{}), "main/0 running")
	o.send(0)
	o.wantMean(8)
	o.command(members, control.Pause, control.Request{})
	o.send(100)
	wantSame(t, "stop", o.command(members, control.Stop, control.Request{}), "main/0 stopped less 1")
	o.command(members, control.Launch, control.Request{})
	o.send(0)
	o.wantMean(4)
}

func TestWithoutJetStreamAWorkerSaysWhatItCannotKeep(t *testing.T) {
	t.Parallel()
	o, log := newOperator(t, false), &logtest.Buffer{}
	w := o.worker(oneStage, worker.Options{Log: log.Logger()})
	log.Await(t, `a stop will lose the kernels' state" cause="the server has no JetStream"`)
	must(t, w.Close())
	log.Await(t, "this stop loses the kernels' state")
}

func TestAnOpenWindowIsPublishedOnce(t *testing.T) {
	t.Parallel()
	const pipeline = `
name: two
lease: 1s
topics:
  values: {subject: "values.{key}"}
  means:  {subject: "means.{key}"}
kernels:
  minutes: {use: window, subscribes: [values], publishes: [means], tick: 1m}
`
	var now atomic.Int64
	now.Store(int64(time.Hour))
	o, opts := newOperator(t, true), worker.Options{Now: now.Load}
	nextMinute := func(w *worker.Worker) {
		must(t, w.Quiesce(t.Context()))
		now.Add(int64(time.Minute))
		must(t, w.Quiesce(t.Context()))
	}
	first := o.worker(pipeline, opts)
	o.send(2)
	must(t, first.Close())

	second, crash := runUntilCrash(t, o.url, pipeline, opts)
	o.send(4)
	nextMinute(second)
	o.wantMean(3)
	crash()

	third := o.worker(pipeline, opts) // its state has the first window open, with only the 2 in it
	o.send(10)
	nextMinute(third)
	o.wantMean(10)
}

func TestAStreamIsReadOnFromWhereTheStateWasSaved(t *testing.T) {
	t.Parallel()
	for name, history := range map[string]int{"at its end": 100, "behind a long backlog": 40_000} {
		t.Run(name, func(t *testing.T) {
			if history > 100 {
				skipIfShort(t)
			}
			t.Parallel()
			opts := worker.Options{Server: jetStreamServers(t, 1)[0], DrainLimit: 16 * time.Second}
			tr := newTraffic(t, opts.Server)
			js, err := jetstream.New(tr.client)
			must(t, err)
			_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "VALUES", Subjects: []string{"values.*"}, Storage: jetstream.MemoryStorage})
			must(t, err)
			pipeline := strings.Replace(tallies(2), `"values.{key}"`, `"values.{key}", stream: VALUES`, 1)
			restore := tr.slow()
			tr.send(history)
			first := run(t, pipeline, opts)
			eventually.True(t, "results come", func() bool { return tr.received.Load() > 0 })
			must(t, first.Close())
			restore()
			tr.send(100)
			second := run(t, pipeline, opts)
			eventually.True(t, "the last record is handled", func() bool { return tr.received.Load() >= tr.sent })
			must(t, second.Close())
			if reversals, in := tr.verify(), first.Counts().In+second.Counts().In; reversals > 0 || in != uint64(tr.sent) {
				t.Errorf("%d records were handled with %d reversals of order, want %d with none", in, reversals, tr.sent)
			}
		})
	}
}

func TestABacklogThatOutlastsADrainIsSavedWithTheState(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, pipeline := range map[string]string{"of messages": tallies(1), "between stages": slowSecondStage} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			log := &logtest.Buffer{}
			opts := worker.Options{Server: jetStreamServers(t, 1)[0], DrainLimit: 16 * time.Second, Log: log.Logger()}
			first, tr := run(t, pipeline, opts), newTraffic(t, opts.Server)
			restore := tr.slow()
			tr.send(20_000)
			must(t, first.Close())
			restore()
			log.Await(t, "saved the input that the drain had no time for")

			for _, changed := range []string{pipeline + "durable: true", strings.NewReplacer("values.{key}", "values.hall.{key}", "middle", "m").Replace(pipeline)} {
				_, err := worker.Start(t.Context(), parse(t, changed), worker.Options{Backend: worker.Go, Server: opts.Server})
				if err == nil || !strings.Contains(err.Error(), "was stopped with input that it had not handled") {
					t.Fatalf("a version that cannot handle the backlog starts with %v", err)
				}
			}
			second := run(t, pipeline, opts)
			tr.send(trafficKeys)
			must(t, second.Close())
			must(t, run(t, pipeline, opts).Close()) // it has nothing to handle again
			must(t, tr.client.Flush())
			tr.verifyInOrder()
		})
	}
}

func TestACrashAfterAHandOverStillHasTheRecordsBetweenStages(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const pipeline, records = slowSecondStage + "lease: 3s", 20_000
	url := jetStreamServers(t, 1)[0]
	owner := run(t, pipeline, worker.Options{Server: url})
	_, crash := runUntilCrash(t, url, pipeline, worker.Options{})
	tr := newTraffic(t, url)
	restore := tr.slow()
	tr.send(records)
	eventually.True(t, "the first stage has had them all", func() bool { return owner.Counts().In == records })
	must(t, owner.Close())
	crash()
	restore()
	next := run(t, pipeline, worker.Options{Server: url})
	must(t, next.Quiesce(t.Context()))
	if handled := owner.Counts().Out + next.Counts().Out; handled != records {
		t.Errorf("the state reflects %d of %d records", handled, records)
	}
}

func TestNewMeansSinceTheFirstStartEvenAfterACrash(t *testing.T) {
	t.Parallel()
	o := newOperator(t, true)
	js, err := jetstream.New(o.client)
	must(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "VALUES", Subjects: []string{"values.*"}})
	must(t, err)
	store := func(value int) {
		_, err := js.Publish(t.Context(), "values.k", fmt.Appendf(nil, `{"value":%d}`, value))
		must(t, err)
	}
	pipeline := strings.Replace(oneStage, `"values.{key}"`, `"values.{key}", stream: VALUES, start: new`, 1) + "lease: 1s"
	store(100)
	_, crash := runUntilCrash(t, o.url, pipeline, worker.Options{})
	crash()
	store(8)
	o.worker(pipeline, worker.Options{})
	store(4)
	o.wantMean(8)
	o.wantMean(6)
}

func TestReferenceDataCatchesUpBeforeOtherInputs(t *testing.T) {
	t.Parallel()
	o := newOperator(t, true)
	js, err := jetstream.New(o.client)
	must(t, err)
	bucket, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "base"})
	must(t, err)
	put := func(value int) {
		_, err := bucket.Put(t.Context(), "k", fmt.Appendf(nil, `{"value":%d}`, value))
		must(t, err)
	}
	pipeline := strings.NewReplacer("topics:", "topics:\n  base: {subject: \"$KV.base.{key}\", stream: KV_base}", "[values]", "[base, values]").Replace(oneStage)
	put(8)
	must(t, o.worker(pipeline, worker.Options{}).Close())
	o.wantMean(8)
	must(t, o.worker(pipeline, worker.Options{}).Close()) // it has nothing to read
	put(4)
	o.worker(pipeline, worker.Options{})
	o.send(0)
	o.wantMean(6)
	o.wantMean(3)
}
