package ringbus_test

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus"
	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/ringkernel"
)

//go:embed reload_kernel_test.go
var billSource []byte

func init() {
	check(ringkernel.Register("bill", "bill.go", billSource, ringkernel.Stateful((*Bill).OnPurchase)))
}

const billing = `
name: billing
durable: ${DURABLE}
topics:
  purchases: {subject: "buy.{key}"}
  fees:      {subject: "$KV.fees.{key}", stream: KV_fees}
  totals:    {reply: true}
kernels:
  bill: {use: ./bill.go:Bill, subscribes: purchases, publishes: totals, params: {times: 1}, tables: {fees: {topic: fees}}}
`

func TestAReloadKeepsStateAndTheRowsOfLookups(t *testing.T) {
	for _, durable := range []bool{false, true} {
		t.Run(fmt.Sprint("durable ", durable), func(t *testing.T) {
			t.Parallel()
			ctx, dir, url := t.Context(), t.TempDir(), serve(t, &bus.ServerOptions{Data: t.TempDir(), NoSync: true})
			conn := connect(t, url)
			js, err := jetstream.New(conn)
			must(t, err)
			fees, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "fees"})
			must(t, err)
			_, err = fees.PutString(ctx, "deli", `{"cents": 5, "flat": 1}`)
			must(t, err)
			save := func(oldnew ...string) {
				edit := strings.NewReplacer(oldnew...)
				must(t, os.WriteFile(filepath.Join(dir, "p.yaml"), []byte(edit.Replace(billing)), 0o600))
				must(t, os.WriteFile(filepath.Join(dir, "bill.go"), []byte(edit.Replace(string(billSource))), 0o600))
			}
			wantTotal := func(shop string, total int) {
				t.Helper()
				wantAnswer(t, conn, "buy.ann", fmt.Sprintf(`{"shop": %q}`, shop), fmt.Sprintf(`{"total":%d}`, total))
			}
			save()
			loader := ringbus.Loader{Vars: map[string]string{"DURABLE": fmt.Sprint(durable)}}
			p, err := loader.Load(filepath.Join(dir, "p.yaml"))
			must(t, err)
			w, err := p.Start(ctx, ringbus.Options{URL: url, Backend: ringbus.Go})
			must(t, err)
			defer w.Close()
			wantTotal("deli", 5)

			save("times: 1", "times: 10")
			must(t, w.Reload(ctx))
			wantTotal("deli", 55)

			save("times: 1", "times: 100", "params:", "max_keys: 50, params:") // which needs a new executor
			must(t, w.Reload(ctx))
			wantTotal("deli", 555)
			_, err = fees.PutString(ctx, "kiosk", `{"cents": 1}`)
			must(t, err)
			eventually.True(t, "the lookup still follows its bucket", func() bool {
				answer, err := conn.Request("buy.bob", []byte(`{"shop": "kiosk"}`), eventually.Timeout)
				return err == nil && string(answer.Data) == `{"total":100}`
			})

			version := w.Version()
			save("type Fee struct {", "type Fee struct {\n	Flat int64 `json:\"flat\"`")
			if err := w.Reload(ctx); !errors.Is(err, ringbus.ErrRefused) || !strings.Contains(err.Error(), "row type or max_rows of lookup fees") || w.Version() != version {
				t.Fatalf("got %v and version %s, want a refusal and %s", err, w.Version(), version)
			}
			wantTotal("kiosk", 655)

			save()
			next, err := loader.Parse(filepath.Join(dir, "p.yaml"), strings.Replace(billing, "times: 1", "times: 1000", 1))
			must(t, err)
			must(t, w.ReloadTo(ctx, next))
			wantTotal("kiosk", 1655)
			must(t, w.Close())
			if err := w.Reload(ctx); !errors.Is(err, ringbus.ErrStopped) || w.Version() != next.Version() {
				t.Errorf("got %v and version %s after Close", err, w.Version())
			}

			w, err = next.Start(ctx, ringbus.Options{URL: url, Backend: ringbus.Go})
			must(t, err)
			defer w.Close()
			wantTotal("deli", 6655)
		})
	}
}

// Each reload finds records held in both stages, and windows open. Every other one needs new executors.
func TestReloadsLeaveWindowsOfEventTimeAsTheyWouldBe(t *testing.T) {
	const pipeline = `
name: sums
durable: %t
stages: {front: {partitions: 2}, main: {partitions: 2}}
topics:
  in:      {subject: "in.{key}", event_time: {field: at, lateness: 5s, idle: never}}
  seconds: {}
  out:     {subject: "out.{key}"}
kernels:
  short: {use: window, stage: front, tick: 2s, subscribes: in, publishes: seconds, max_keys: %[2]d}
  long:  {use: window, tick: 10s, subscribes: seconds, publishes: out, rename: {value: sum}, max_keys: %[2]d}
  spare: {use: ewma, stage: front, subscribes: in, publishes: {out: []}, params: {alpha: 0.%[3]d}}`
	const seconds = 70
	for _, durable := range []bool{false, true} {
		t.Run(fmt.Sprint("durable ", durable), func(t *testing.T) {
			t.Parallel()
			version := func(n int) *ringbus.Pipeline {
				p, err := ringbus.Parse("p.yaml", fmt.Sprintf(pipeline, durable, 10+n/2, 11+n))
				must(t, err)
				return p
			}
			url := serve(t, &bus.ServerOptions{Data: t.TempDir(), NoSync: true})
			w, err := version(0).Start(t.Context(), ringbus.Options{URL: url, Backend: ringbus.Go})
			must(t, err)
			defer w.Close()
			conn := connect(t, url)
			results, err := conn.SubscribeSync("out.a")
			must(t, err)
			for second := range seconds {
				at := time.Date(2024, time.May, 1, 0, 0, second, 0, time.UTC).Format(time.RFC3339)
				must(t, conn.Publish("in.a", fmt.Appendf(nil, `{"at": %q, "value": %d}`, at, second)))
				if second%7 == 6 {
					must(t, conn.Flush())
					must(t, w.ReloadTo(t.Context(), version(1+second/7)))
				}
			}
			for first := 0; first < seconds-10; first += 10 {
				m, err := results.NextMsg(eventually.Timeout)
				must(t, err)
				if want := fmt.Sprintf(`"count":5,"sum":%d,`, 10*first+45); !strings.Contains(string(m.Data), want) {
					t.Fatalf("got %s, want %s", m.Data, want)
				}
			}
			if counts := w.Counts(); counts.Dead+counts.Dropped > 0 {
				t.Errorf("the counts are %+v", counts)
			}
		})
	}
}
