package worker_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker"
)

const keys = 50

// halfOfEach starts a worker that has all of stage a and half of stage b, and sends it a record for each key.
func halfOfEach(t *testing.T, settings string, limit time.Duration) *worker.Worker {
	p, err := plan.Parse("two.yaml", []byte(`
name: two
topics:
  values: {subject: "values.{key}"}
  middle: {}
  means:  {subject: "means.{key}"}
stages:
  b: {partitions: 2}
kernels:
  first:  {use: ewma, stage: a, subscribes: [values], publishes: [middle]}
  second: {use: ewma, stage: b, subscribes: [middle], publishes: [means]}
`+settings), plan.Options{})
	must(t, err)
	server, err := bus.Serve(freePort, nil)
	must(t, err)
	t.Cleanup(server.Close)
	w, err := worker.Start(t.Context(), p, worker.Options{Backend: worker.Go, Server: server.URL(), MaxPartitions: 1, DrainLimit: limit})
	must(t, err)
	client, err := nats.Connect(server.URL())
	must(t, err)
	defer client.Close()
	for key := range keys {
		must(t, client.Publish(fmt.Sprint("values.", key), []byte(`{"value":1}`)))
	}
	must(t, client.Flush())
	return w
}

func TestAStopDropsNothingThoughAReceiverHasNoOwner(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	w := halfOfEach(t, "lease: 1s", 0)
	must(t, w.Close())
	if c := w.Counts(); c.Out == 0 || c.Dead == 0 || c.Out+c.Dead != keys || c.Dropped != 0 {
		t.Errorf("got %+v, want a result or a dead letter for each of %d records", c, keys)
	}
}

func TestAStuckStageLeavesTimeForTheNext(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	w := halfOfEach(t, "max_wait: 1m", 8*time.Second) // a waits all that time for b's other half to answer
	if got := fmt.Sprint(w.Close()); !strings.Contains(got, "stage a, partition 0: the drain did not finish: its limit of 6s") || strings.Contains(got, "stage b") {
		t.Errorf("got %q, want only stage a to run out of time", got)
	}
}
