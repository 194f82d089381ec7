package bench

import (
	"context"
	_ "embed" // for the kernel's source
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/ringkernel"
)

const (
	shopKernel       = "shop-ewma"
	shopBytes        = 8 + 32 // a key and its row
	updatesPerSecond = 1000
)

//go:embed lookup_kernel.go
var shopSource []byte

func registerShopKernel() error {
	return ringkernel.Register(shopKernel, "lookup_kernel.go", shopSource, ringkernel.Stateful((*ShopEWMA).OnShopReading))
}

func lookupRows(size float64) group {
	all := shops{rows: max(int(1e6*size), 1000)}
	many := rounded(float64(all.rows))
	g := group{name: "lookups", rows: []row{
		rates("lookup", fmt.Sprintf("batch with one Get in %s rows, under 1,000 updates a second ÷ without", many),
			all.updatedTrial(), throughputTrial(all.load(false), ewmaPipeline{readings: batches}.spec()), everywhere(target{AtLeast: 0.7, Aim: 0.9})),
	}}
	core, durable := all.loadingTrial(false), all.loadingTrial(true)
	earlier, inProportion := func(s sample) float64 { return s.earlierSeconds }, everywhere(target{AtMost: 12, Aim: 10})
	g.rows = append(g.rows,
		row{name: "lookup-load", measure: fmt.Sprintf("From a start to results, with %s rows to load ÷ a tenth of them", many), unit: "s",
			ours: operand{core, seconds}, baseline: operand{core, earlier}, targets: inProportion},
		row{name: "lookup-load-durable", measure: "The same in a durable pipeline", unit: "s",
			ours: operand{durable, seconds}, baseline: operand{durable, earlier}, targets: inProportion},
		row{name: "lookup-memory", measure: "The memory that the other nine tenths add ÷ their keys and rows", unit: "MiB",
			ours:     operand{core, func(s sample) float64 { return s.mebibytes - s.earlierMebibytes }},
			baseline: operand{core, func(sample) float64 { return float64((all.rows-all.rows/10)*shopBytes) / (1 << 20) }}, targets: onCPUs(target{AtMost: 2})},
	)
	return g
}

// shops is a bucket of rows, and batches whose records name all of them in a scattered order.
type shops struct{ rows int }

func offsetOf(shop int) float64 { return float64(1 + shop%4093) }

func (s shops) at(payload, record int) int { return (payload*batches.records + record) * 7919 % s.rows }

func (s shops) load(offsets bool) func() load {
	return func() load {
		payloads := make([][]byte, s.rows/batches.records)
		for p := range payloads {
			for i := range batches.records {
				payloads[p] = fmt.Appendf(payloads[p], `,{"time":"2030-01-01T00:00:00Z","shop":"s%07d","value":%.3f}`, s.at(p, i), readingAt(p, i))
			}
			payloads[p] = append(payloads[p], ']')
			payloads[p][0] = '['
		}
		averages := make([]average, batches.keys)
		return batches.load(payloads, func(key int, payload []byte, sent int) error {
			return eachMean(payload, func(got valueAndMean) error {
				a := &averages[key]
				message, record := a.count/batches.records*batches.keys+key, a.count%batches.records
				if message >= sent {
					return errNotSent
				}
				want := readingAt(message%len(payloads), record)
				if offsets {
					want += offsetOf(s.at(message%len(payloads), record))
				}
				return a.check(got, want)
			})
		})
	}
}

func (s shops) spec(durable bool) processSpec {
	spec := ewmaPipeline{readings: batches, durable: durable}.spec()
	spec.Pipeline = strings.NewReplacer(
		"topics:\n", "topics:\n  shops: {subject: \"$KV.shops.{key}\", stream: KV_shops}\n",
		"use: ewma", fmt.Sprintf("use: %s, tables: {shops: {topic: shops, max_rows: %d}}", shopKernel, s.rows),
	).Replace(spec.Pipeline)
	return spec
}

func putShop(js jetstream.JetStream, shop, version int) error {
	_, err := js.PublishAsync(fmt.Sprintf("$KV.shops.s%07d", shop), fmt.Appendf(nil, `{"offset":%v,"limit":2500,"opened":20300101,"version":%d}`, offsetOf(shop), version))
	return err
}

// write has put store some rows in the bucket, and returns once the server has them.
func (shops) write(ctx context.Context, bed *testbed, put func(jetstream.JetStream) error) error {
	nc, err := nats.Connect(bed.server.ready.URL)
	if err != nil {
		return err
	}
	defer nc.Close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	js, err := jetstream.New(nc, jetstream.WithPublishAsyncMaxPending(2*shopsInFlight),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { fail(err) }))
	if err == nil {
		_, err = js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "shops"})
	}
	if err == nil {
		err = put(js)
	}
	return errors.Join(err, awaitPuts(ctx, js))
}

const shopsInFlight = 8192

func awaitPuts(ctx context.Context, js jetstream.JetStream) error {
	select {
	case <-js.PublishAsyncComplete():
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// fill stores the rows from one number up to another.
func (s shops) fill(ctx context.Context, bed *testbed, from, to int) error {
	return s.write(ctx, bed, func(js jetstream.JetStream) (err error) {
		for shop := from; shop < to && err == nil; shop++ {
			if err = putShop(js, shop, 0); err == nil && shop%shopsInFlight == 0 {
				err = awaitPuts(ctx, js)
			}
		}
		return err
	})
}

// update stores rows again, at a steady rate, until stop ends. It returns how many.
func (s shops) update(ctx, stop context.Context, bed *testbed) (count int, _ error) {
	err := s.write(ctx, bed, func(js jetstream.JetStream) error {
		for began := time.Now(); jsapi.Sleep(stop, time.Second/updatesPerSecond) == nil; {
			for ; float64(count) < time.Since(began).Seconds()*updatesPerSecond; count++ {
				if err := putShop(js, count*104729%s.rows, count+1); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return count, err
}

// updatedTrial measures the rate while rows are updated.
func (s shops) updatedTrial() *trial {
	prepare := func(ctx context.Context, bed *testbed) error { return s.fill(ctx, bed, 0, s.rows) }
	return &trial{name: "lookup", newLoad: s.load(true), spec: s.spec(false), prepare: prepare, run: func(ctx context.Context, t *turn) (measured sample) {
		updating, stop := context.WithCancel(ctx)
		updates := make(chan int)
		go func() {
			count, err := s.update(ctx, updating, t.testbed)
			t.failIf(err)
			updates <- count
		}()
		t.feed(ctx, int(float64(t.keys*t.records)*min(t.opts.Size, 1)))
		t.flood(ctx, t.scaled(turnLength/5))
		measured.rate = t.rateOver(ctx, t.scaled(turnLength))
		stop()
		want := s.rows + <-updates + t.sent*t.records
		counts, err := t.worker().stop(ctx)
		if t.failIf(err); counts.In != uint64(want) || counts.Dead+counts.Dropped > 0 {
			t.failIf(fmt.Errorf("the worker's totals are %+v, want %d rows, updates and records in", counts, want))
		}
		t.failIf(t.verifyAll(ctx, t.resultsOf(t.sent)))
		return measured
	}}
}

// loadingTrial starts a new pipeline on a tenth of the rows, and then another on them all. It times each
// from its start to its first results, and then asks it for every row.
func (s shops) loadingTrial(durable bool) *trial {
	return &trial{name: "lookup-load", newLoad: s.load(true), spec: s.spec(durable), startsWorker: true, run: func(ctx context.Context, t *turn) (measured sample) {
		filled := 0
		for _, part := range []shops{{rows: s.rows / 10}, s} {
			t.failIf(s.fill(ctx, t.testbed, filled, part.rows))
			t.load, t.sent, filled = part.load(true)(), 0, part.rows
			t.disconnect()
			t.failIf(t.connect(ctx, t.server.ready.URL))
			began := time.Now()
			if t.startWorker(ctx); ctx.Err() != nil {
				break
			}
			t.feed(ctx, 1)
			measured.earlierSeconds, measured.seconds = measured.seconds, time.Since(began).Seconds()
			t.feed(ctx, s.rows)
			measured.earlierMebibytes, measured.mebibytes = measured.mebibytes, t.worker().usage().mebibytes
			t.stopAndVerify(ctx)
			t.failIf(t.deleteStreams(ctx, "KV_shops"))
		}
		return measured
	}}
}
