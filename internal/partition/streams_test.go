package partition

import (
	"context"
	_ "embed"
	"fmt"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/ringkernel"
)

//go:embed pricing_test.go
var pricingSource []byte

func init() {
	must(0, ringkernel.Register("pricing", "pricing.go", pricingSource, ringkernel.Stateful((*Pricing).OnPrice), ringkernel.Stateful((*Pricing).OnItem)))
}

// pricingSetup is a deployment with the bucket prices and the stream ITEMS, which holds stored.*.
type pricingSetup struct {
	*deployment
	js     jetstream.JetStream
	prices jetstream.KeyValue
	items  jetstream.Stream
}

func pricing(items, more string) string {
	return fmt.Sprintf(`
topics:
  prices: {subject: "$KV.prices.{key}", stream: KV_prices}
  items: {%s}
  out: {subject: "out.{key}"}
kernels:
  pricing: {use: pricing, subscribes: {price: prices, item: items}, publishes: [out], max_keys: 4096}
%s`, items, more)
}

const storedItems = `subject: "stored.{key}", stream: ITEMS`

func newPricingSetup(t *testing.T, pipeline string) *pricingSetup {
	s := &pricingSetup{deployment: newDeployment(t, pipeline, &server.Options{JetStream: true, StoreDir: t.TempDir()})}
	s.check(s.seen.Unsubscribe())
	results := must(s.client.SubscribeSync("out.>"))
	s.check(results.SetPendingLimits(-1, -1))
	s.seen = results
	s.check(s.client.Flush())
	nc := must(nats.Connect(s.server.ClientURL()))
	t.Cleanup(nc.Close)
	s.js = must(jetstream.New(nc))
	s.prices = must(s.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "prices", History: 3}))
	s.items = must(s.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ITEMS", Subjects: []string{"stored.*"}}))
	return s
}

// store gives keys k0, k1 and so on, in turn, the values from one number up to another.
func (s *pricingSetup) store(prefix string, keys, from, to int) {
	for value := from; value < to; value++ {
		must(s.js.PublishAsync(fmt.Sprint(prefix, "k", value%keys), fmt.Appendf(nil, `{"value":%d}`, value), jetstream.WithStallWait(eventually.Timeout)))
	}
	<-s.js.PublishAsyncComplete()
}

func (s *pricingSetup) expectBill(key string, want Bill) {
	s.t.Helper()
	if got := decode[Bill](s.harness, s.expect("out."+key)); got != want {
		s.t.Fatalf("got %+v for %s, want %+v", got, key, want)
	}
}

// launch runs a paused partition, without waiting until it is ready.
func (s *pricingSetup) launch() *member {
	launched := s.newMember(s.plan, "main", memberOptions{})
	launched.Pause()
	go func() { _ = launched.Run(s.t.Context()) }()
	s.t.Cleanup(func() { <-launched.life.Done() })
	return launched
}

func TestPartitionsJoinAStreamWithTheirShareOfABucket(t *testing.T) {
	t.Parallel()
	const keys, items = 1000, 2000
	s := newPricingSetup(t, pricing(storedItems, "stages: {main: {partitions: 2}}"))
	s.store("stored.", keys, 0, items)
	s.store("$KV.prices.", keys, 0, 2*keys)
	s.startAll(memberOptions{})
	bills := s.quiesced()
	for _, m := range bills {
		if bill := decode[Bill](s.harness, m); bill.Price != keys+bill.Value%keys {
			t.Fatalf("got %+v on %s", bill, m.Subject)
		}
	}
	if len(bills) != items {
		t.Errorf("got %d bills, want %d", len(bills), items)
	}
	s.finish(stats.Counters{In: keys + items, Out: items})
}

func TestSubscriptionsAndLinksWaitForReferenceData(t *testing.T) {
	t.Parallel()
	const front = "  front: {use: probe, stage: front, subscribes: [in], publishes: [items]}"
	for name, pipeline := range map[string]string{
		"subscription": pricing(keyedIn, ""),
		"link":         strings.Replace(pricing("", front), "topics:", "topics:\n  in: {"+keyedIn+"}", 1) + longMaxWait,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newPricingSetup(t, pipeline)
			s.store("$KV.prices.", 2000, 0, 2000)
			loading := s.launch()
			eventually.True(s.t, "the bucket is being read", func() bool {
				return must(s.js.Stream(t.Context(), "KV_prices")).CachedInfo().State.Consumers > 0
			})
			arrived := func() bool { return loading.Observe().Queued > 0 }
			if name == "link" {
				front := s.start("front", memberOptions{})
				arrived = func() bool { return front.source.Stats().Frames > 0 && front.bus.Flush(t.Context()) == nil }
			}
			s.send("in.k1999", `{"value":7}`)
			eventually.True(t, "the item waits", arrived)
			s.check(loading.bus.Flush(t.Context()))
			if lifecycle.Reached(loading.Ready()) {
				t.Error("ready before the reference data was in")
			}
			loading.Resume()
			s.expectBill("k1999", Bill{Value: 7, Price: 1999})
			<-loading.Ready()
		})
	}
}

func TestADeleteIsTheZeroRecordWithItsMark(t *testing.T) {
	t.Parallel()
	s := newPricingSetup(t, pricing(keyedIn, ""))
	s.startAll(memberOptions{})
	for _, remove := range []func(context.Context, string, ...jetstream.KVDeleteOpt) error{s.prices.Delete, s.prices.Purge} {
		s.store("$KV.prices.", 1, 5, 6)
		s.quiesced()
		s.send("in.k0", `{"value":1}`)
		s.expectBill("k0", Bill{Value: 1, Price: 5})
		s.check(remove(t.Context(), "k0"))
		s.quiesced()
		s.send("in.k0", `{"value":2}`)
		s.expectBill("k0", Bill{Value: 2, Gone: true})
	}
	s.finish(stats.Counters{In: 8, Out: 4})
}

func TestAStreamWaitsForASlowSinkAndADrainReadsItToItsEnd(t *testing.T) {
	t.Parallel()
	const items = 3000
	s := newPricingSetup(t, pricing(storedItems+", start: new", ""))
	s.store("stored.", 1, -5, 0)
	m := s.start("main", memberOptions{limits: limits{queuedMessages: 1, queuedBytes: 1, flightBytes: 1000}})
	resume := m.stalling.stall()
	s.store("stored.", 1, 0, items)
	eventually.True(s.t, "the sink is stuck", m.stalling.stalled.Load)
	resume()
	for value := range int64(items) {
		s.expectBill("k0", Bill{Value: value})
	}
	m.Pause()
	s.store("stored.", 1, items, items+2)
	s.drain(m)
	s.expectBill("k0", Bill{Value: items})
	s.expectBill("k0", Bill{Value: items + 1})
	s.finish(stats.Counters{In: items + 2, Out: items + 2})
	if left := must(s.items.Info(t.Context())).State.Consumers; left > 0 {
		t.Errorf("%d consumers are left", left)
	}
}

func TestKernelsThatStartEmptyGetTheReferenceDataAgain(t *testing.T) {
	t.Parallel()
	s := newPricingSetup(t, pricing(storedItems, ""))
	s.store("$KV.prices.", 100, 0, 100)
	s.store("stored.", 100, 99, 100)
	m := s.start("main", memberOptions{Options: Options{Restart: func(context.Context) (*executor.Instance, error) {
		return startKernels(t, s.plan.Stages[0], nil), nil
	}}})
	s.expectBill("k99", Bill{Value: 99, Price: 99})
	s.quiesced()
	m.Pause()
	s.store("stored.", 100, 199, 200)
	must(m.Replace(t.Context(), false))
	m.Resume()
	s.expectBill("k99", Bill{Value: 199, Price: 99})
	s.finish(stats.Counters{In: 202, Out: 2})
}

func TestAStreamThatFailsEndsTheRun(t *testing.T) {
	t.Parallel()
	for _, running := range []bool{false, true} {
		t.Run(fmt.Sprint("running ", running), func(t *testing.T) {
			t.Parallel()
			s := newPricingSetup(t, pricing(storedItems, ""))
			var stage *member
			if running {
				stage = s.start("main", memberOptions{})
			}
			s.check(s.js.DeleteStream(t.Context(), "ITEMS"))
			if !running {
				stage = s.launch()
			}
			wantText(t, fmt.Sprint(stage.life.Wait()), "topic items: the stream ITEMS does not exist")
		})
	}
}

func TestAPayloadAboveTheLimitIsOneDeadLetter(t *testing.T) {
	t.Parallel()
	for _, in := range []string{keyedIn, `subject: "in.*", key: to`} {
		f := newDeployment(t, `
topics: {in: {`+in+`}, out: {`+keyedOut+`}}
kernels: {probe: {use: probe, subscribes: [in], publishes: [out], max_input_bytes: 20}}
stages: {main: {partitions: 3}}`, nil)
		f.startAll(memberOptions{})
		f.send("in.a", `{"value":1,"to":"a"}`)
		f.expectEcho("out.a", 1)
		const large = `[{"value":1,"to":"a"},{"value":1,"to":"b"},{"value":1,"to":"c"}]`
		f.send("in.a", large)
		wantText(t, f.expectDead("too_large", "in.a", large), "64 bytes", "max_input_bytes of 20")
		f.finish(stats.Counters{In: 2, Out: 1, Dead: 1})
	}
}

func TestADeleteCannotNameAKeyInItsPayload(t *testing.T) {
	t.Parallel()
	r := start(t, setup{pipeline: `
name: test
topics: {in: {subject: "in.*", key: to}}
kernels: {pricing: {use: pricing, subscribes: {price: in, item: []}, publishes: {bills: []}}}`})
	r.check(r.client.PublishMsg(&nats.Msg{Subject: "in.a", Header: nats.Header{"KV-Operation": {"DEL"}}}))
	wantText(t, r.expectDead("bad_key", "in.a", ""), "a delete has no payload")
	r.finish(stats.Counters{In: 1, Dead: 1})
}
