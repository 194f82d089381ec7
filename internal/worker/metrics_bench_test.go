package worker_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/worker"
)

const batchedMeans = `
name: means
topics:
  values: {subject: "values.{key}"}
  means:  {subject: "means.{key}", batch: 100}
kernels:
  mean: {use: ewma, subscribes: [values], publishes: [means], params: {alpha: 0.5}}
`

// flooder keeps a window of batches in flight through NATS, and checks every result.
type flooder struct {
	b       *testing.B
	client  *nats.Conn
	results *nats.Subscription
}

// rate returns the records a second over half a second.
func (f flooder) rate() float64 {
	const records, window, result = 100, 200, `{"value":2,"mean":2}`
	batch := []byte("[" + string(bytes.Repeat([]byte(`{"value":2},`), records-1)) + `{"value":2}]`)
	began, sent, received := time.Now(), 0, 0
	for {
		for sent-received <= (window-1)*records && time.Since(began) < time.Second/2 {
			must(f.b, f.client.Publish(fmt.Sprint("values.", sent/records%64), batch))
			sent += records
		}
		if received == sent {
			return float64(sent) / time.Since(began).Seconds()
		}
		m, err := f.results.NextMsg(timeout)
		must(f.b, err)
		right := bytes.Count(m.Data, []byte(result))
		if received += right; len(m.Data) != right*(len(result)+1)+1 {
			f.b.Fatalf("a result is wrong in %s", m.Data)
		}
	}
}

// BenchmarkMetrics floods a light kernel, whose rate shows any cost soonest, with and without ten scrapes a second.
// Each iteration is four half-seconds, in an order that cancels a drift of the machine.
func BenchmarkMetrics(b *testing.B) {
	const scrapeEvery = 100 * time.Millisecond
	n := run(b, batchedMeans, worker.Options{Listen: freePort, HTTP: freePort})
	f := flooder{b: b, client: connect(b, n.EmbeddedURL())}
	f.results = subscribe(b, f.client, "means.*")
	scraped := func() float64 {
		ctx, stop := context.WithCancel(b.Context())
		var scraper sync.WaitGroup
		defer scraper.Wait()
		defer stop()
		scraper.Go(func() {
			for tick := time.Tick(scrapeEvery); ctx.Err() == nil; <-tick {
				if metrics, err := fetch(n.HTTPURL() + "/metrics"); err != nil || !bytes.Contains(metrics, []byte("ringbus_latency_seconds_count")) {
					b.Errorf("a scrape gave %v: %s", err, metrics)
				}
			}
		})
		return f.rate()
	}
	f.rate()
	var rates, ratios []float64
	for b.Loop() {
		without := f.rate()
		with := scraped() + scraped()
		without += f.rate()
		rates, ratios = append(rates, without/2), append(ratios, with/without)
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(rates), "records/s")
	b.ReportMetric(100*(1-median(ratios)), "%cost")
}
