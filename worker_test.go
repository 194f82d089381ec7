package ringbus_test

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus"
	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shops(t *testing.T) *ringbus.Pipeline {
	t.Helper()
	p, err := ringbus.Load("testdata/shops.yaml")
	must(t, err)
	return p
}

func connect(t *testing.T, url string, opts ...nats.Option) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect(url, append(opts, nats.NoReconnect())...)
	must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func serve(t *testing.T, opts *bus.ServerOptions) (url string) {
	t.Helper()
	server, err := bus.Serve("127.0.0.1:0", opts)
	must(t, err)
	t.Cleanup(server.Close)
	return server.URL()
}

func wantAnswer(t *testing.T, conn *nats.Conn, subject, request, want string) {
	t.Helper()
	answer, err := conn.Request(subject, []byte(request), time.Minute)
	must(t, err)
	if !strings.Contains(string(answer.Data), want) {
		t.Errorf("got %s, want %s", answer.Data, want)
	}
}

func TestTheCallersConnectionGetsEveryResultAndStaysOpen(t *testing.T) {
	t.Parallel()
	conn := connect(t, serve(t, nil))
	totals, err := conn.SubscribeSync("totals.*")
	must(t, err)
	starting, started := context.WithCancel(t.Context())
	worker, err := shops(t).Start(starting, ringbus.Options{Conn: conn, Backend: ringbus.Go})
	must(t, err)
	started() // must not stop the worker

	const sales = 500
	for i, finish := range []func() error{func() error { return worker.Flush(t.Context()) }, worker.Close} {
		for range sales {
			must(t, conn.Publish("sales.york", []byte(`{"cents": 1}`)))
		}
		must(t, conn.Flush())
		must(t, finish())
		must(t, conn.Flush())
		if got, _, _ := totals.Pending(); got != (i+1)*sales {
			t.Errorf("%d totals have come, want %d", got, (i+1)*sales)
		}
	}
	<-worker.Done()
	must(t, worker.Close())
	if got := worker.Counts(); got.In != 2*sales || got.Out != 2*sales || got.Dead+got.Dropped != 0 {
		t.Errorf("the counts are %+v", got)
	}
	if got := conn.NumSubscriptions(); got != 1 || worker.URL() != "" {
		t.Errorf("the connection is left with %d subscriptions, and the embedded server is %q", got, worker.URL())
	}
	if err := worker.Flush(t.Context()); !errors.Is(err, ringbus.ErrStopped) {
		t.Errorf("Flush after Close gives %v", err)
	}
}

func TestRunEndsWithItsContextOrItsConnection(t *testing.T) {
	t.Parallel()
	for _, clean := range []bool{true, false} {
		url := serve(t, &bus.ServerOptions{Token: "secret"})
		client, own := connect(t, url, nats.Token("secret")), connect(t, url, nats.Token("secret"))
		ctx, end := context.WithCancel(t.Context())
		defer end()
		opts := ringbus.Options{URL: url, NATS: []nats.Option{nats.Token("secret")}, Backend: ringbus.Go}
		if !clean {
			opts, end = ringbus.Options{Conn: own, Backend: ringbus.Go}, own.Close
		}
		pipeline, outcome := shops(t), make(chan error, 1)
		go func() { outcome <- pipeline.Run(ctx, opts) }()
		eventually.True(t, "the pipeline answers", func() bool {
			_, err := client.Request("sales.hull", []byte(`{"cents": 0}`), time.Minute)
			if len(outcome) > 0 {
				t.Fatal(<-outcome)
			}
			return err == nil
		})
		wantAnswer(t, client, "sales.hull", `{"cents": 3}`, `{"cents":3}`)
		end()
		if err := <-outcome; (err == nil) != clean {
			t.Errorf("Run gives %v, where a clean stop is %v", err, clean)
		}
	}
}

func TestAFileSystemHoldsTablesAndVarsBeatTheEnvironment(t *testing.T) {
	t.Setenv("PREFIX", "wrong")
	t.Setenv("TABLE", "../data/points.csv")
	loader := ringbus.Loader{Vars: map[string]string{"PREFIX": "find"}, FS: fstest.MapFS{
		"data/points.csv": {Data: []byte("1,0\r\n0,1\r\n")},
		"app/search.yaml": {Data: []byte(`
name: search
topics: {queries: {subject: "${PREFIX}.{key}"}, hits: {reply: true}}
kernels:
  search: {use: nearest, subscribes: [queries], publishes: [hits], tables: {vectors: "${TABLE}"}}`)},
	}}
	pipeline, err := loader.Load("app/search.yaml")
	must(t, err)
	worker, err := pipeline.Start(t.Context(), ringbus.Options{Backend: ringbus.Go})
	must(t, err)
	defer worker.Close()
	wantAnswer(t, connect(t, worker.URL()), "find.a", `{"vector": [0, 2]}`, `"index":1`)

	if _, err := loader.Load("testdata/shops.yaml"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a file that is only on the disk gives %v", err)
	}
}

func TestAnEditedKernelFileDoesNotRunAsTheCompiledOne(t *testing.T) {
	t.Parallel()
	text, err := files.ReadFile("testdata/shops.yaml")
	must(t, err)
	edited := strings.Replace(string(totalSource), "+=", "-=", 1)
	pipeline, err := ringbus.Loader{FS: fstest.MapFS{"example_kernel_test.go": {Data: []byte(edited)}}}.Parse("a/shops.yaml", string(text))
	must(t, err)
	if _, err := pipeline.Start(t.Context(), ringbus.Options{Backend: ringbus.Go}); err == nil || !strings.Contains(err.Error(), "not built into this program") {
		t.Errorf("got %v", err)
	}
}

func TestTheLogHasPayloadsOnlyOnRequest(t *testing.T) {
	t.Parallel()
	for _, show := range []bool{false, true} {
		var log strings.Builder
		conn := connect(t, serve(t, nil))
		worker, err := shops(t).Start(t.Context(), ringbus.Options{Conn: conn, Backend: ringbus.Go, ShowPayloads: show, Log: slog.New(slog.NewTextHandler(&log, nil))})
		must(t, err)
		must(t, conn.Publish("sales.york", []byte(`{"cents": "plugh"}`)))
		must(t, errors.Join(conn.Flush(), worker.Close()))
		if text := log.String(); !strings.Contains(text, "wrong_type") || strings.Contains(text, "plugh") != show {
			t.Errorf("with ShowPayloads %t, the log has:\n%s", show, text)
		}
	}
}

func TestWrongOptionsAreRefused(t *testing.T) {
	t.Parallel()
	url := serve(t, nil)
	for want, opts := range map[string]ringbus.Options{
		`no backend "gpu"`:       {Backend: "gpu"},
		"more than one server":   {Conn: connect(t, url), URL: url},
		"set only one":           {Listen: "127.0.0.1:0", URL: url},
		"no effect without URL":  {NATS: []nats.Option{nats.Token("x")}},
		"one of JetStreamDomain": {JetStreamDomain: "a", JetStreamPrefix: "b"},
		"cannot be negative":     {MaxPartitions: -1},
		"did you mean main?":     {Stages: []string{"mian"}},
	} {
		if err := shops(t).Run(t.Context(), opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// serveDenying starts a server with JetStream, whose one user may not publish to a subject.
func serveDenying(t *testing.T, subject string) (url string) {
	t.Helper()
	ns, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoAuthUser: "ann", JetStream: true, StoreDir: t.TempDir(),
		Users: []*server.User{{Username: "ann", Permissions: &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{subject}}}}},
	})
	must(t, err)
	ns.Start()
	t.Cleanup(func() { ns.Shutdown(); ns.WaitForShutdown() })
	return ns.ClientURL()
}

func TestCloseTellsOfRefusedResults(t *testing.T) {
	t.Parallel()
	const sales = 20
	for _, borrowed := range []bool{false, true} {
		url := serveDenying(t, "totals.>")
		// The owner's slow handler keeps the news of refusals well behind the connection.
		conn := connect(t, url, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) { time.Sleep(2 * time.Millisecond) }))
		opts := ringbus.Options{URL: url, Backend: ringbus.Go}
		if borrowed {
			opts.URL, opts.Conn = "", conn
		}
		worker, err := shops(t).Start(t.Context(), opts)
		must(t, err)
		for range sales {
			must(t, conn.Publish("sales.york", []byte(`{"cents": 1}`)))
		}
		must(t, conn.Flush())
		if refusal, ok := errors.AsType[*bus.RefusedError](worker.Close()); !ok || refusal.Subject != "totals.york" || worker.Counts().Refused != sales {
			t.Errorf("borrowed %v: Close gives %v, and the counts are %+v", borrowed, worker.Close(), worker.Counts())
		}
	}
}

func TestJetStreamIsAskedWhereTheOptionsSay(t *testing.T) {
	t.Parallel()
	url := serveDenying(t, "$JS.hub.>") // the refusal shows what was asked
	for _, opts := range []ringbus.Options{{URL: url, JetStreamDomain: "hub"}, {Conn: connect(t, url), JetStreamPrefix: "$JS.hub.API"}} {
		var log strings.Builder
		opts.Backend, opts.Log = ringbus.Go, slog.New(slog.NewTextHandler(&log, nil))
		worker, err := shops(t).Start(t.Context(), opts)
		must(t, err)
		if must(t, worker.Close()); !strings.Contains(log.String(), "$JS.hub.API.") {
			t.Errorf("the log has %s", &log)
		}
	}
}
