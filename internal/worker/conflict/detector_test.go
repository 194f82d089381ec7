package conflict_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker/conflict"
	"github.com/ringbus/ringbus/internal/worker/lease"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t *testing.T, opts *server.Options) string {
	opts.Host, opts.Port, opts.NoSigs, opts.NoLog, opts.StoreDir = "127.0.0.1", server.RANDOM_PORT, true, true, t.TempDir()
	s, err := server.NewServer(opts)
	must(t, err)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	eventually.True(t, "the server listens", func() bool { return s.Addr() != nil })
	return s.ClientURL()
}

// optionsFor returns those of a worker of a core pipeline with one stage.
func optionsFor(t *testing.T, url string) conflict.Options {
	conn, err := bus.Connect(url, bus.Options{})
	must(t, err)
	t.Cleanup(conn.Close)
	leases, err := lease.Start(t.Context(), lease.Options{
		Bus: conn, Pipeline: "p", Duration: time.Minute, Version: func() plan.Version { return plan.Version{"v": "1"} },
		Stages: []lease.Capacity{{Stage: "main", Partitions: 1, MaxOwned: 1}},
	})
	must(t, err)
	t.Cleanup(leases.Close)
	return conflict.Options{
		Bus: conn, Leases: leases, Pipeline: "p", Stages: []string{"main"}, Lease: time.Minute, Log: slog.New(slog.DiscardHandler),
		Streams: []conflict.Stream{conflict.Log("p"), conflict.Snapshots("p")},
	}
}

func TestAStartWaitsForARivalThatIsDraining(t *testing.T) {
	t.Parallel()
	url := serve(t, &server.Options{})
	old, next, draining := optionsFor(t, url), optionsFor(t, url), make(chan struct{})
	close(draining)
	old.Draining = draining
	stopOld, err := conflict.Watch(t.Context(), old)
	must(t, err)
	heard := make(chan *nats.Msg, 1024)
	_, err = old.Bus.Subscribe(t.Context(), "ring.*.lease", heard)
	must(t, err)

	started := make(chan error, 1)
	go func() {
		stop, err := conflict.Watch(t.Context(), next)
		if err == nil {
			err = stop()
		}
		started <- err
	}()
	for questions := 0; questions < 2; {
		select {
		case m := <-heard:
			questions += strings.Count(string(m.Data), `"question":true`)
		case err := <-started:
			t.Fatalf("the start ended with %v while the other worker was there", err)
		}
	}
	must(t, stopOld())
	must(t, <-started)
}

func TestAMissingPermissionLeavesOnlyItsCheckOut(t *testing.T) {
	t.Parallel()
	const wake, inbox = "ring.p.lease", "_INBOX.>"
	for name, c := range map[string]struct {
		subscribe, publish []string
		jetStream, refused bool
	}{
		"none":            {},
		"only subscribe":  {subscribe: []string{wake, inbox}},
		"only publish":    {publish: []string{wake}},
		"no inbox":        {subscribe: []string{wake}, publish: []string{wake}, refused: true},
		"those of leases": {subscribe: []string{wake, inbox}, publish: []string{wake, "$JS.API.INFO", "$JS.API.*.*.KV_RING_p_leases", "$JS.API.DIRECT.>", "$KV.>"}, jetStream: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := serve(t, &server.Options{JetStream: c.jetStream, NoAuthUser: "u", Users: []*server.User{{Username: "u", Permissions: &server.Permissions{
				Subscribe: &server.SubjectPermission{Allow: append(c.subscribe, "values.*")},
				Publish:   &server.SubjectPermission{Allow: append(c.publish, "means.*")},
			}}}})
			for _, refused := range []bool{false, c.refused} {
				opts := optionsFor(t, url)
				stop, err := conflict.Watch(t.Context(), opts)
				if (err != nil) != refused {
					t.Fatalf("got %v, want a refusal: %t", err, refused)
				}
				if err == nil {
					t.Cleanup(func() { must(t, stop()) })
				}
				must(t, opts.Bus.Health())
			}
		})
	}
}
