package worker_test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker"
)

const timeout = time.Minute

// run starts a worker that runs until it is closed, or until the test ends. It must stop cleanly.
func run(t testing.TB, pipeline string, opts worker.Options) *worker.Worker {
	t.Helper()
	p, err := plan.Parse("pipeline.yaml", []byte(pipeline), plan.Options{})
	must(t, err)
	opts.Backend = cmp.Or(opts.Backend, worker.Go)
	w, err := worker.Start(t.Context(), p, opts)
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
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

// skipIfShort leaves out a test that waits for seconds, or starts a compiler or a browser.
func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("slow")
	}
}
