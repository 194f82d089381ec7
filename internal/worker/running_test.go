package worker_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker"
)

const patience = time.Minute

// testWorker is a node that runs until it is told to exit, or until the test ends. Either must be clean.
type testWorker struct {
	*worker.Worker
	exit func()
}

func run(t testing.TB, pipeline string, opts worker.Options) testWorker {
	t.Helper()
	p, err := plan.Parse("pipeline.yaml", []byte(pipeline), plan.Options{})
	must(t, err)
	if opts.Backend == "" {
		opts.Backend = worker.Go
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	n, err := worker.Start(ctx, p, opts)
	if err != nil {
		cancel()
		t.Fatal(err)
	}
	w := testWorker{n, sync.OnceFunc(func() {
		cancel()
		must(t, n.Wait(ctx))
	})}
	t.Cleanup(w.exit)
	return w
}

func connect(t testing.TB, url string) *nats.Conn {
	t.Helper()
	client, err := nats.Connect(url, nats.NoReconnect())
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

func subscribe(t testing.TB, client *nats.Conn, subject string) *nats.Subscription {
	t.Helper()
	sub, err := client.SubscribeSync(subject)
	must(t, err)
	must(t, client.Flush())
	return sub
}

func fetch(url string) ([]byte, error) {
	response, err := http.Get(url)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return body, fmt.Errorf("%s answers %s", url, response.Status)
	}
	return body, err
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s until %s", patience, what)
		}
	}
}
