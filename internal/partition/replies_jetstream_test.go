package partition

import (
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func TestPutsInABucketAreNeverAnswered(t *testing.T) {
	t.Parallel()
	for name, shops := range map[string]string{
		"as a stream":        `subject: "$KV.shops.{key}", stream: KV_shops`,
		"as a subscription":  `subject: "$KV.shops.{key}"`,
		"through a wildcard": `subject: "*.shops.{key}"`,
	} {
		t.Run(name, func(t *testing.T) {
			f := newDeployment(t, `
topics: {in: {`+keyedIn+`}, shops: {`+shops+`}, out: {reply: true}}
kernels: {probe: {use: probe, subscribes: [in, shops], publishes: [out], max_keys: 1024}}`, &server.Options{JetStream: true, StoreDir: t.TempDir()})
			bucket := must(must(jetstream.New(f.client)).CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "shops", History: jetstream.KeyValueMaxHistory}))
			f.startAll(memberOptions{})
			const puts = 50
			for i := range puts {
				must(bucket.PutString(t.Context(), "a", `{"value":`+strconv.Itoa(i)+`}`))
			}
			for _, m := range f.quiesced() {
				if strings.Contains(string(m.Data), `"count"`) {
					t.Fatalf("got the answer %s on %s", m.Data, m.Subject)
				}
			}
			f.ask(`{"value":2}`)
			if echo := f.expectEcho("answer", 2); echo.Count != puts+1 {
				t.Errorf("the kernel had counted %d records, so it missed the puts", echo.Count)
			}
		})
	}
}

func TestAMessageThatAConsumerPushesIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, strings.TrimPrefix(probing(keyedIn, "reply: true"), "\nname: test"), &server.Options{JetStream: true, StoreDir: t.TempDir()})
	f.startAll(memberOptions{})
	js := must(jetstream.New(f.client))
	orders := must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}}))
	must(f.client.SubscribeSync("in.a")) // a consumer pushes only where a subscription has no wildcard
	must(orders.CreatePushConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "pushed", DeliverSubject: "in.a"}))
	must(js.Publish(t.Context(), "orders", []byte(`{"value":1}`)))
	eventually.True(t, "the message is read", func() bool { return f.totals().In > 0 })
	for _, m := range f.quiesced() {
		if strings.HasPrefix(m.Subject, "$JS.ACK.") {
			t.Fatalf("the worker answered on %s", m.Subject)
		}
	}
}
