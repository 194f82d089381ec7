package worker_test

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/control"
)

// BenchmarkTap floods two kernels through NATS, while a client taps the private topic between them.
func BenchmarkTap(b *testing.B) {
	for _, backend := range conformance.Names() {
		for _, mode := range []string{"off", "another key", "all"} {
			b.Run(backend+"/"+mode, func(b *testing.B) { floodTapped(b, backend, mode) })
		}
	}
}

func floodTapped(b *testing.B, backend, mode string) {
	const pipeline = `
name: tapped
topics: {values: {subject: "values.{key}"}, inside: {}, means: {subject: "means.{key}", batch: 1000}}
kernels:
  copy: {use: ewma, subscribes: [values], publishes: [inside]}
  mean: {use: ewma, subscribes: [inside], publishes: [means]}`
	const messages, records = 32, 1000
	batch := []byte(strings.Repeat(`{"value":21.5}`+"\n", records))
	w := run(b, pipeline, worker.Options{Listen: freePort, Backend: worker.Backend(backend)})
	client := connect(b, w.EmbeddedURL())
	means := subscribe(b, client, "means.*")
	var key *[]byte
	if mode == "another key" {
		key = new([]byte("other"))
	}
	stop := func() int { return 0 }
	if mode != "off" {
		stop = followTap(b, w.EmbeddedURL(), key)
	}
	for b.Loop() {
		for range messages {
			must(b, client.Publish("values.k", batch))
		}
		for results := 0; results < messages*records; {
			m, err := means.NextMsg(timeout)
			must(b, err)
			results += bytes.Count(m.Data, []byte(`{"value":21.5,"mean":21.5}`))
		}
	}
	if seen := stop(); mode == "all" && seen != b.N*messages*records || mode != "all" && seen != 0 {
		b.Errorf("the tap showed or dropped %d records", seen)
	}
	b.ReportMetric(float64(b.N*messages*records)/b.Elapsed().Seconds(), "records/s")
}

// followTap returns once the tap is ready. stop returns how many records it has shown or dropped.
func followTap(b *testing.B, url string, key *[]byte) (stop func() int) {
	conn, err := bus.Connect(url, bus.Options{})
	must(b, err)
	b.Cleanup(conn.Close)
	lines, ready := make(chan []byte, 1), make(chan struct{})
	client := control.TapClient{Conn: conn, Pipeline: "tapped", Topic: "inside", Key: key, Lines: lines, Ready: func() { close(ready) }, Warn: func(string) {}}
	ctx, cancel := context.WithCancel(b.Context())
	var shown int
	var dropped uint64
	var running sync.WaitGroup
	running.Go(func() {
		defer cancel()
		dropped, err = client.Run(ctx)
		close(lines)
	})
	running.Go(func() {
		for batch := range lines {
			shown += bytes.Count(batch, []byte{'\n'})
		}
	})
	select {
	case <-ready:
	case <-ctx.Done():
	}
	return func() int {
		cancel()
		running.Wait()
		must(b, err)
		return shown + int(dropped)
	}
}
