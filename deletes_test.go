package ringbus_test

import (
	_ "embed"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus"
	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/ringkernel"
)

//go:embed deletes_kernel_test.go
var watchSource []byte

func init() {
	check(ringkernel.Register("watch", "watch.go", watchSource, ringkernel.Stateless((*Watch).OnChange)))
}

// Of the three inputs, prices feeds a port of each kind, and the others only ports that take no deletes.
// A delete has no key for by_value.
const deletesPipeline = `
name: p
durable: %v
topics:
  prices:   {subject: "$KV.prices.{key}", stream: KV_prices}
  only:     {subject: "$KV.prices.{key}", stream: KV_prices}
  by_value: {subject: "$KV.prices.*", stream: KV_prices, key: sku}
  means:    {subject: "means.{key}"}
  changes:  {subject: "changes.{key}"}
  alone:    {subject: "alone.{key}"}
  by_sku:   {subject: "by_sku.{key}"}
kernels:
  smooth: {use: ewma, subscribes: prices, publishes: means, params: {alpha: 0.5}}
  watch:  {use: watch, subscribes: prices, publishes: changes}
  alone:  {use: ewma, subscribes: only, publishes: alone, params: {alpha: 0.5}}
  by_sku: {use: ewma, subscribes: by_value, publishes: by_sku, params: {alpha: 0.5}}
stages:
  main: {partitions: 2}`

func TestADeleteGoesOnlyToPortsThatDeclareIt(t *testing.T) {
	for _, durable := range []bool{false, true} {
		t.Run(fmt.Sprint("durable ", durable), func(t *testing.T) {
			t.Parallel()
			ctx, url := t.Context(), serve(t, &bus.ServerOptions{Data: t.TempDir()})
			conn := connect(t, url)
			js, err := jetstream.New(conn)
			must(t, err)
			prices, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "prices", LimitMarkerTTL: time.Minute})
			must(t, err)
			long := strings.Repeat("k", 255)
			must(t, prices.Delete(ctx, "before"))

			results := map[string]*nats.Subscription{}
			for _, subject := range []string{"means.a", "alone.a", "by_sku.a", "changes.a", "changes.before", "changes." + long} {
				results[subject], err = conn.SubscribeSync(subject)
				must(t, err)
			}
			must(t, conn.Flush())
			expect := func(want string, subjects ...string) {
				t.Helper()
				for _, subject := range subjects {
					m, err := results[subject].NextMsg(eventually.Timeout)
					must(t, err)
					if strings.TrimSpace(string(m.Data)) != want {
						t.Fatalf("%s has %s, want %s", subject, m.Data, want)
					}
				}
			}
			put := func(value int, mean float64) {
				t.Helper()
				_, err := prices.Create(ctx, "a", fmt.Appendf(nil, `{"sku":"a","value":%d}`, value))
				must(t, err)
				expect(fmt.Sprintf(`{"value":%d,"gone":false}`, value), "changes.a")
				expect(fmt.Sprintf(`{"value":%d,"mean":%v}`, value, mean), "means.a", "alone.a", "by_sku.a")
			}
			const gone = `{"value":0,"gone":true}`

			p, err := ringbus.Parse("p.yaml", fmt.Sprintf(deletesPipeline, durable))
			must(t, err)
			w, err := p.Start(ctx, ringbus.Options{URL: url})
			must(t, err)
			defer w.Close()
			expect(gone, "changes.before")

			put(10, 10)
			must(t, prices.Delete(ctx, "a"))
			expect(gone, "changes.a")
			put(20, 15)
			must(t, prices.Purge(ctx, "a"))
			expect(gone, "changes.a")
			put(25, 20)
			// This is the marker of an expiry. A real one could remove the value before a slow worker has read it.
			_, err = js.PublishMsg(ctx, &nats.Msg{Subject: "$KV.prices.a", Header: nats.Header{jetstream.MarkerReasonHeader: {"MaxAge"}}})
			must(t, err)
			expect(gone, "changes.a")
			put(40, 30)
			must(t, prices.Delete(ctx, long))
			expect(gone, "changes."+long)

			must(t, w.Close())
			if counts := w.Counts(); counts.Dead != 0 || counts.Out != 4*4+5 {
				t.Errorf("the counts are %+v, want 21 results and no dead letter", counts)
			}
		})
	}
}
