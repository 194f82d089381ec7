package worker_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker"
)

const freePort = "127.0.0.1:0"

// $RINGBUS_DUMP_DIR, which the GPU check sets, starts a goroutine before any test.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func means(t *testing.T) *plan.Plan {
	p, err := plan.Parse("means.yaml", []byte(`
name: means
topics:
  values: {subject: "values.{key}"}
  means:  {subject: "means.{key}"}
kernels:
  mean: {use: ewma, subscribes: [values], publishes: [means]}
`), plan.Options{})
	must(t, err)
	return p
}

func TestCancelDrainsAndFreesThePorts(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	w, err := worker.Start(ctx, means(t), worker.Options{Backend: worker.Go, Listen: freePort, HTTP: freePort})
	must(t, err)
	client, err := nats.Connect(w.EmbeddedURL(), nats.NoReconnect())
	must(t, err)
	defer client.Close()
	must(t, client.Publish("values.a", []byte(`[{"value":1},{},{"value":2}]`)))
	must(t, client.Flush())

	cancel()
	must(t, w.Wait(ctx))
	if got, want := w.Counts(), (worker.Counts{In: 3, Out: 2, Dead: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	for _, url := range []string{w.EmbeddedURL(), w.HTTPURL()} {
		_, address, _ := strings.Cut(url, "//")
		listener, err := net.Listen("tcp", address)
		must(t, err)
		must(t, listener.Close())
	}
}

func TestCancelledStartLeavesNothingRunning(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := worker.Start(ctx, means(t), worker.Options{Backend: worker.Go, Listen: freePort, HTTP: freePort})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
}

func TestNotReadyWhileStarting(t *testing.T) {
	// This server accepts the connection and says nothing, which holds the start up.
	silent, err := net.Listen("tcp", freePort)
	must(t, err)
	defer silent.Close()
	spare, err := net.Listen("tcp", freePort)
	must(t, err)
	must(t, spare.Close())
	p, started := means(t), make(chan error)
	go func() {
		_, err := worker.Start(t.Context(), p, worker.Options{Backend: worker.Go, Server: silent.Addr().String(), HTTP: spare.Addr().String()})
		started <- err
	}()
	connection, err := silent.Accept()
	must(t, err)

	for route, want := range map[string]int{"/healthz": 200, "/ready": 503, "/metrics": 200} {
		response, err := http.Get("http://" + spare.Addr().String() + route)
		must(t, err)
		must(t, response.Body.Close())
		if response.StatusCode != want {
			t.Errorf("%s: got %s, want %d", route, response.Status, want)
		}
	}
	must(t, connection.Close())
	if err := <-started; err == nil || !strings.Contains(err.Error(), silent.Addr().String()) {
		t.Errorf("got %v, want an error that names the server", err)
	}
}

// relay passes one connection on to a server. After mute, the server's answers no longer arrive.
func relay(t *testing.T, server *bus.Server) (address string, mute func()) {
	upstream, err := net.Dial("tcp", strings.TrimPrefix(server.URL(), "nats://"))
	must(t, err)
	listener, err := net.Listen("tcp", freePort)
	must(t, err)
	t.Cleanup(func() { listener.Close(); upstream.Close() })
	muted := make(chan struct{})
	go func() {
		defer close(muted)
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer client.Close()
			_, _ = io.Copy(upstream, client) // ends when the worker hangs up
		}()
		_, _ = io.Copy(client, upstream) // ends at the deadline that mute sets
	}()
	return listener.Addr().String(), func() {
		must(t, upstream.SetReadDeadline(time.Now()))
		<-muted
	}
}

func TestDrainIsBounded(t *testing.T) {
	skipIfShort(t)
	server, err := bus.Serve(freePort, nil)
	must(t, err)
	defer server.Close()
	address, mute := relay(t, server)
	w, err := worker.Start(t.Context(), means(t), worker.Options{Backend: worker.Go, Server: address, DrainLimit: 50 * time.Millisecond})
	must(t, err)

	mute()
	if err := w.Close(); err == nil || !strings.Contains(err.Error(), "limit of 50ms") {
		t.Errorf("got %v, want the limit to be named", err)
	}
}
