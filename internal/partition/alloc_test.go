package partition

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/transport"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// repeating is a source that gives the same messages for each signal.
type repeating struct {
	transport.Source
	messages []*nats.Msg
	taken    int
	again    chan struct{}
}

func (r *repeating) Next(d *transport.Delivery, _ *transport.Demand) bool {
	if r.taken == len(r.messages) {
		return false
	}
	d.Kind, d.Msg = transport.KindMessage, r.messages[r.taken]
	r.taken++
	return true
}

func (r *repeating) Await(ctx context.Context, _ *transport.Demand, _ <-chan struct{}) {
	select {
	case <-r.again:
		r.taken = 0
	case <-ctx.Done():
	}
}

// watchedSink is a sink that shows each message to a function.
type watchedSink struct {
	transport.Sink
	see func(*nats.Msg)
}

func (s watchedSink) Publish(_ context.Context, m *nats.Msg) error { s.see(m); return nil }
func (s watchedSink) Reply(_ context.Context, m *nats.Msg) error   { s.see(m); return nil }

func ignore(*nats.Msg) {}

// direct returns a function that takes messages of one record each from payload to payload, with no NATS between.
func direct(t testing.TB, pipeline string, messages []*nats.Msg, see func(*nats.Msg)) (pass func(), _ *member) {
	from := &repeating{messages: messages, taken: len(messages), again: make(chan struct{})}
	m := newHarness(t, &server.Options{}).newMember(parse(pipeline), "main", memberOptions{
		Options: Options{parallelism: inflight.Parallelism{LeastBytes: 1}},
		prepare: func(m *member) { from.Source, m.source, m.sink = m.source, from, watchedSink{m.stalling.Sink, see} },
	})
	run(t, m.Runner)
	var want uint64
	return func() {
		from.again <- struct{}{}
		for want += uint64(len(messages)); m.stats.Out.Load() < want && m.stats.Dead.Load() == 0; {
			runtime.Gosched()
		}
	}, m
}

func TestNoAllocationForARecord(t *testing.T) {
	skipIfShort(t)
	const count, warmUps, runs = 200, 100, 100
	var messages []*nats.Msg
	for i := range count {
		key := fmt.Sprintf("%060d", i%50)
		messages = append(messages, &nats.Msg{
			Subject: "in." + key, Reply: "answer", Header: nats.Header{"Ring-Hlc": {"0000000000000001"}, "Traceparent": {parent}},
			Data: fmt.Appendf(nil, `[{"id":%q,"value":%d,"at":0}]`, key, i),
		})
	}
	for name, pipeline := range map[string]string{
		"plain":       probing(keyedIn, keyedOut),
		"payload key": probing(`subject: "in.*", key: id`, keyedOut),
		"keep":        probing(keyedIn, keyedOut+", keep: [id]"),
		"batch":       probing(keyedIn, keyedOut+", batch: 3"),
		"reply":       probing(keyedIn, "reply: true"),
		"event time":  probing(`subject: "in.*", key: id, event_time: {field: at, lateness: 0s}, time_format: {unit: s}`, keyedOut+", keep: [id]"),
		"msgpack":     probing(keyedIn, keyedOut+", codec: msgpack"),
	} {
		t.Run(name, func(t *testing.T) {
			pass, m := direct(t, pipeline, messages, ignore)
			for range warmUps { // each entry of the origin table is used once
				pass()
			}
			if allocations := testing.AllocsPerRun(runs, pass); allocations != 0 {
				t.Errorf("%d records took %v allocations", count, allocations)
			}
			if got, want := m.stats.Out.Load(), uint64((warmUps+1+runs)*count); got != want {
				t.Errorf("%d records came out, want %d", got, want)
			}
		})
	}
}

// A stage boundary allocates for each frame, in NATS, and for nothing else.
func TestNoAllocationForARecordOnALink(t *testing.T) {
	const count = 5000
	f := newDeployment(t, chain(keyedOut+", keep: [id], batch: 1000", longMaxWait), nil)
	f.startAll(memberOptions{})
	payload := strings.Repeat(`{"id":"a","value":1}`, count)
	pass := func() {
		f.sendTraced(payload, "")
		f.quiesced()
	}
	for range 4 { // each entry of the origin table is used once
		pass()
	}
	if allocations := testing.AllocsPerRun(3, pass); allocations > count/2 {
		t.Errorf("%d records took %v allocations, with the server's and the client's", count, allocations)
	}
	f.finish(stats.Counters{In: 8 * count, Sent: 8 * count, Received: 8 * count, Out: 8 * count})
}

// BenchmarkPayloadToPayload times all of a partition but NATS: decode, a go kernel, encode and stamp. Run it with -cpu 1.
func BenchmarkPayloadToPayload(b *testing.B) {
	messages := make([]*nats.Msg, 1000)
	for i := range messages {
		messages[i] = &nats.Msg{Subject: fmt.Sprint("in.", i), Data: fmt.Appendf(nil, `{"value":%d}`, i)}
	}
	pass, m := direct(b, probing(keyedIn, keyedOut), messages, ignore)
	b.ReportAllocs()
	for b.Loop() {
		pass()
	}
	if got, want := m.stats.Out.Load(), uint64(b.N*len(messages)); got != want {
		b.Fatalf("%d records came out, want %d", got, want)
	}
	b.ReportMetric(float64(m.stats.Out.Load())/b.Elapsed().Seconds(), "records/s")
}
