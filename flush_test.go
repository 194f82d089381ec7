package ringbus_test

import (
	"fmt"
	"testing"

	"github.com/ringbus/ringbus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// The window makes the second stage sort by time, so it holds each record until the other partitions' watermarks have passed it.
const sortingPipeline = `
name: p
durable: %v
topics:
  readings: {subject: "readings.{key}"}
  means:    {}
  again:    {}
  results:  {subject: "results.{key}"}
  windows:  {subject: "windows.{key}"}
kernels:
  first:  {use: ewma, stage: first, subscribes: readings, publishes: means, params: {alpha: 0.5}}
  second: {use: ewma, stage: second, subscribes: means, publishes: again, params: {alpha: 0.5}}
  window: {use: window, stage: second, subscribes: means, publishes: windows, tick: 8760h}
  third:  {use: ewma, stage: third, subscribes: again, publishes: results, params: {alpha: 0.5}}
stages:
  first: {partitions: 2}`

func TestFlushWaitsForRecordsThatAreHeldForTheClock(t *testing.T) {
	for _, durable := range []bool{false, true} {
		t.Run(fmt.Sprint("durable ", durable), func(t *testing.T) {
			t.Parallel()
			p, err := ringbus.Parse("p.yaml", fmt.Sprintf(sortingPipeline, durable))
			must(t, err)
			w, err := p.Start(t.Context(), ringbus.Options{Data: t.TempDir()})
			must(t, err)
			defer w.Close()
			conn := connect(t, w.URL())
			for sent := uint64(1); sent <= 100; sent++ {
				if durable {
					_, err = conn.Request("readings.a", []byte("1"), eventually.Timeout)
				} else {
					err = conn.Publish("readings.a", []byte("1"))
				}
				must(t, err)
				must(t, conn.Flush())
				must(t, w.Flush(t.Context()))
				if out := w.Counts().Out; out != sent {
					t.Fatalf("%d of %d results are published", out, sent)
				}
			}
		})
	}
}
