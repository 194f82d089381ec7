package partition

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
)

// replay is a source that gives the same messages each time it is rewound.
type replay struct {
	source
	messages []*nats.Msg
	taken    int
}

func (r *replay) next() (delivery, bool) {
	if r.taken == len(r.messages) {
		return delivery{}, false
	}
	r.taken++
	return delivery{msg: r.messages[r.taken-1]}, true
}

// tap is a sink that shows each message to a function.
type tap func(*nats.Msg)

func (see tap) Publish(_ context.Context, m *nats.Msg) error { see(m); return nil }
func (tap) Flush(context.Context) error                      { return nil }
func (tap) MaxPayload() int                                  { return 1 << 20 }

func ignore(*nats.Msg) {}

// direct returns a function that takes messages from payload to payload, on the calling goroutine.
func direct(t testing.TB, pipeline string, messages []*nats.Msg, to tap) (pass func(), _ *counters) {
	p, partition := startPartition(t, setup{pipeline: pipeline})
	opts := Options{Plan: p, Stage: p.Stages[0], Executor: partition}.withDefaults()
	opts.spread.helpers = 0
	from, table, c := &replay{messages: messages}, newOrigins(opts.Stage, partition.Inlet.Window()), &counters{}
	in, out := newIngress(opts, from, nil, table, c), newEgress(opts, to, nil, table, c)
	return func() {
		from.taken = 0
		if err := in.pushWaiting(t.Context()); err != nil {
			t.Fatal(err)
		}
		for in.flush(); out.next != partition.Inlet.Origin(); {
			first, end, err := partition.Outlet.Take()
			if err != nil || out.publish(t.Context(), first, end) != nil {
				t.Fatal("the egress failed")
			}
		}
	}, c
}

func TestNoAllocationForARecord(t *testing.T) {
	const count, warmUps, runs = 200, 100, 100
	var messages []*nats.Msg
	for i := range count {
		key := fmt.Sprintf("%060d", i%50)
		messages = append(messages, &nats.Msg{
			Subject: "in." + key, Reply: "answer", Header: nats.Header{"Ring-Hlc": {"0000000000000001"}, "Traceparent": {key[:59]}},
			Data: fmt.Appendf(nil, `[{"id":%q,"value":%d}]`, key, i),
		})
	}
	for name, pipeline := range map[string]string{
		"plain":       probing(keyedIn, keyedOut),
		"payload key": probing(`subject: "in.*", key: id`, keyedOut),
		"keep":        probing(keyedIn, keyedOut+", keep: [id]"),
		"batch":       probing(keyedIn, keyedOut+", batch: 3"),
		"reply":       probing(keyedIn, "reply: true"),
		"msgpack":     probing(keyedIn, keyedOut+", codec: msgpack"),
	} {
		t.Run(name, func(t *testing.T) {
			pass, c := direct(t, pipeline, messages, ignore)
			for range warmUps { // each entry of the origin table is used once
				pass()
			}
			if allocations := testing.AllocsPerRun(runs, pass); allocations != 0 {
				t.Errorf("%d records took %v allocations", count, allocations)
			}
			if got, want := c.out.Load(), uint64((warmUps+1+runs)*count); got != want {
				t.Errorf("%d records came out, want %d", got, want)
			}
		})
	}
}

// A stage boundary allocates for each frame, in NATS, and for nothing else.
func TestNoAllocationForARecordOnALink(t *testing.T) {
	const count = 5000
	f := newFleet(t, chain(keyedOut+", keep: [id], batch: 1000", patient), nil)
	f.startAll(Options{})
	payload := strings.Repeat(`{"id":"a","value":1}`, count)
	pass := func() {
		f.sendTraced(payload, "")
		f.settled()
	}
	for range 4 { // each entry of the origin table is used once
		pass()
	}
	if allocations := testing.AllocsPerRun(3, pass); allocations > count/2 {
		t.Errorf("%d records took %v allocations, with the server's and the client's", count, allocations)
	}
	f.finish(Counters{In: 8 * count, Sent: 8 * count, Received: 8 * count, Out: 8 * count})
}

// BenchmarkPayloadToPayload times all of a stage but NATS, on one core: decode, a go kernel, encode and stamp.
func BenchmarkPayloadToPayload(b *testing.B) {
	messages := make([]*nats.Msg, 1000)
	for i := range messages {
		messages[i] = &nats.Msg{Subject: fmt.Sprint("in.", i), Data: fmt.Appendf(nil, `{"value":%d}`, i)}
	}
	pass, c := direct(b, probing(keyedIn, keyedOut), messages, ignore)
	b.ReportAllocs()
	for b.Loop() {
		pass()
	}
	if got, want := c.out.Load(), uint64(b.N*len(messages)); got != want {
		b.Fatalf("%d records came out, want %d", got, want)
	}
	b.ReportMetric(float64(c.out.Load())/b.Elapsed().Seconds(), "records/s")
}
