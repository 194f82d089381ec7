package partition

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/transport"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringkernel"
)

const deadSubject = "ring.test.dead"

//go:embed probe_test.go
var probeSource []byte

//go:embed kernels_test.go
var kernelsSource []byte

func TestMain(m *testing.M) {
	if err := errors.Join(
		ringkernel.Register("probe", "probe.go", probeSource, ringkernel.Stateful((*Probe).OnOrder)),
		ringkernel.Register("countdown", "kernels.go", kernelsSource, ringkernel.Stateless((*Countdown).OnNumber)),
		ringkernel.Register("join", "kernels.go", kernelsSource, ringkernel.Stateful((*Join).OnCause), ringkernel.Stateful((*Join).OnEffect)),
	); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// probing returns a pipeline around Probe, given the settings of its two topics.
// All such pipelines have the same C++, which is therefore compiled once.
func probing(in, out string) string {
	return fmt.Sprintf(`
name: test
topics:
  in: {%s}
  out: {%s}
kernels:
  probe: {use: probe, subscribes: [in], publishes: [out], max_keys: 1024}
`, in, out)
}

const (
	keyedIn  = `subject: "in.{key}"`
	keyedOut = `subject: "out.{key}"`
)

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
}

func onEachBackend(t *testing.T, test func(*testing.T, executor.Backend)) {
	t.Run("go", func(t *testing.T) { test(t, goexec.Backend{}) })
	t.Run("native", func(t *testing.T) {
		skipIfShort(t)
		if _, err := native.FindCompiler(); err != nil {
			t.Skip(err)
		}
		test(t, native.Backend{})
	})
}

// limits narrows the bounds of a partition and of its transport. A zero field keeps the default.
type limits struct{ queuedMessages, queuedBytes, flightBytes, windowBytes int }

// setup says how a harness differs from the usual one.
type setup struct {
	pipeline string           // the default is probing(keyedIn, keyedOut)
	backend  executor.Backend // the default is go
	server   server.Options
	physical func() int64
	limits   limits
}

// harness is a stage on a server of its own, and a client that sees all that the stage publishes.
type harness struct {
	*member
	t       testing.TB
	options server.Options
	server  *server.Server
	client  *nats.Conn
	seen    *nats.Subscription
	abort   context.CancelFunc
}

// stallingSink is a sink that can be made to stall.
type stallingSink struct {
	transport.Sink
	shut    atomic.Pointer[chan struct{}]
	stalled atomic.Bool // a message has come up against it
}

func (g *stallingSink) Publish(ctx context.Context, m *nats.Msg) error {
	if shut := g.shut.Load(); shut != nil {
		g.stalled.Store(true)
		select {
		case <-*shut:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return g.Sink.Publish(ctx, m)
}

func (g *stallingSink) stall() (resume func()) {
	shut := make(chan struct{})
	g.shut.Store(&shut)
	return func() { close(shut) }
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (r *harness) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func parse(pipeline string) *plan.Plan {
	return must(plan.Parse("test.yaml", []byte(cmp.Or(pipeline, probing(keyedIn, keyedOut))), plan.Options{}))
}

func startKernels(t testing.TB, s *plan.Stage, backend executor.Backend) *executor.Instance {
	graph := *s.Graph
	if backend == nil {
		backend = goexec.Backend{}
	}
	graph.Code = must(cppgen.Graph(&graph))
	partition := must(backend.Start(t.Context(), &graph))
	t.Cleanup(func() { _ = partition.Close() })
	return partition
}

// newHarness returns a harness with a server and a client, but no partition.
func newHarness(t testing.TB, options *server.Options) *harness {
	r := &harness{t: t, options: *options.Clone()}
	r.options.Host, r.options.Port, r.options.NoSigs = "127.0.0.1", server.RANDOM_PORT, true
	r.startServer()
	return r
}

// assemble returns a harness whose partition is not yet running.
func assemble(t testing.TB, s setup) *harness {
	t.Helper()
	r := newHarness(t, &s.server)
	r.member = r.newMember(parse(s.pipeline), "main", memberOptions{backend: s.backend, Now: s.physical, limits: s.limits})
	return r
}

func start(t testing.TB, s setup) *harness {
	t.Helper()
	r := assemble(t, s)
	r.abort = run(t, r.Runner)
	return r
}

func run(t testing.TB, s *Runner) (abort context.CancelFunc) {
	t.Helper()
	ctx, abort := context.WithCancel(t.Context())
	go func() { _ = s.Run(ctx) }()
	t.Cleanup(func() { <-s.life.Done() })
	select {
	case <-s.Ready():
	case <-s.life.Done():
		t.Fatal(s.life.Wait())
	}
	return abort
}

// startServer starts the server, on the port that it had before, and connects a new client.
func (r *harness) startServer() {
	r.server = must(server.NewServer(r.options.Clone()))
	r.server.Start()
	r.t.Cleanup(r.server.Shutdown)
	r.options.Port = r.server.Addr().(*net.TCPAddr).Port
	r.client = must(nats.Connect(r.server.ClientURL(), nats.NoEcho(), nats.NoReconnect(), nats.SyncQueueLen(1<<19)))
	r.t.Cleanup(r.client.Close)
	r.seen = must(r.client.SubscribeSync(">"))
	r.check(r.seen.SetPendingLimits(-1, -1))
	r.check(r.client.Flush())
}

func (r *harness) send(subject, payload string) {
	r.t.Helper()
	r.check(r.client.Publish(subject, []byte(payload)))
}

func (r *harness) sendValues(count int) {
	r.t.Helper()
	for i := range count {
		r.send("in.a", fmt.Sprintf(`{"value":%d}`, i))
	}
	r.check(r.client.Flush())
}

func onALink(m *nats.Msg) bool { return strings.HasPrefix(m.Subject, "ring.test.link.") }

// next returns the next message that is meant for users.
func (r *harness) next() *nats.Msg {
	r.t.Helper()
	for deadline := time.Now().Add(eventually.Timeout); ; {
		m, err := r.seen.NextMsg(time.Until(deadline))
		if err != nil {
			r.t.Fatalf("waiting for a message: %v", err)
		}
		if !onALink(m) {
			return m
		}
	}
}

// expect returns the next message, which must have this subject.
func (r *harness) expect(subject string) *nats.Msg {
	r.t.Helper()
	m := r.next()
	if m.Subject != subject {
		r.t.Fatalf("got %s %v %s, want a message on %s", m.Subject, m.Header, m.Data, subject)
	}
	return m
}

func decode[T any](r *harness, m *nats.Msg) (value T) {
	r.t.Helper()
	r.check(json.Unmarshal(m.Data, &value))
	return value
}

func (r *harness) expectEcho(subject string, value int) Echo {
	r.t.Helper()
	echo := decode[Echo](r, r.expect(subject))
	if echo.Value != int64(value) {
		r.t.Fatalf("got %+v on %s, want the value %d", echo, subject, value)
	}
	return echo
}

func (r *harness) expectDead(code, subject, record string) (reason string) {
	r.t.Helper()
	m := r.expect(deadSubject)
	reason = m.Header.Get("Ring-Error")
	if !strings.HasPrefix(reason, code+": ") || m.Header.Get("Ring-Subject") != subject || string(m.Data) != record {
		r.t.Fatalf("got the dead letter %v %s, want %s for %s on %s", m.Header, m.Data, code, record, subject)
	}
	return reason
}

// drained drains the stage, and returns the messages that were not yet read.
func (r *harness) drained() []*nats.Msg {
	r.t.Helper()
	r.check(r.client.Flush())
	ctx, cancel := context.WithTimeout(r.t.Context(), eventually.Timeout)
	defer cancel()
	r.check(r.Drain(ctx))
	return r.unread()
}

// unread returns the messages for users that the server has had, and the test has not read.
func (r *harness) unread() (rest []*nats.Msg) {
	r.t.Helper()
	r.check(r.client.Flush())
	for count, _, _ := r.seen.Pending(); count > 0; count-- {
		if m := must(r.seen.NextMsg(eventually.Timeout)); !onALink(m) {
			rest = append(rest, m)
		}
	}
	return rest
}

// finish checks that nothing more is published, and the final counts.
func (r *harness) finish(want stats.Counters) {
	r.t.Helper()
	for _, m := range r.drained() {
		r.t.Fatalf("got %s %v %s, want nothing more", m.Subject, m.Header, m.Data)
	}
	r.wantCounters(want)
}

func (r *harness) wantCounters(want stats.Counters) {
	r.t.Helper()
	if got := r.Counters(); got != want {
		r.t.Errorf("counted %+v, want %+v", got, want)
	}
}

func wantText(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("got %q, want %q in it", got, part)
		}
	}
}
