package partition

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// fleet is a rig whose partitions the test starts and stops, each with a connection of its own.
type fleet struct {
	*rig
	plan    *plan.Plan
	members []*member
	log     lockedBuffer
}

type member struct {
	*Runner
	gate *gate
}

// placement says how a member differs from the usual one.
type placement struct {
	Options
	url     string
	backend executor.Backend
	prepare func(*member) // before it runs
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func newFleet(t testing.TB, pipeline string, options *server.Options) *fleet {
	t.Helper()
	f := &fleet{rig: &rig{t: t, options: *cmp.Or(options, &server.Options{}).Clone()}}
	f.load(pipeline)
	f.options.Host, f.options.Port, f.options.NoSigs = "127.0.0.1", server.RANDOM_PORT, true
	f.startServer()
	return f
}

func (f *fleet) load(pipeline string) {
	f.t.Helper()
	var err error
	f.plan, err = plan.Parse("test.yaml", []byte("name: test\n"+pipeline), plan.Options{})
	f.check(err)
}

func (f *fleet) start(stage string, at placement) *member {
	f.t.Helper()
	conn := must(bus.Connect(cmp.Or(at.url, f.server.ClientURL()), bus.Options{NATS: []nats.Option{nats.ReconnectWait(10 * time.Millisecond)}}))
	f.t.Cleanup(conn.Close)
	at.Plan, at.Stage, at.Bus, at.Log = f.plan, f.plan.Stage(stage), conn, slog.New(slog.NewTextHandler(&f.log, nil))
	at.Executor = startKernels(f.t, at.Stage, at.backend)
	m := &member{Runner: New(at.Options), gate: &gate{sink: conn}}
	m.egress.sender.sink = m.gate
	if at.prepare != nil {
		at.prepare(m)
	}
	run(f.t, m.Runner)
	f.members = append(f.members, m)
	return m
}

func (f *fleet) startAll(opts Options) {
	f.t.Helper()
	for _, s := range f.plan.Stages {
		for opts.Index = range s.Partitions {
			f.start(s.Name, placement{Options: opts})
		}
	}
}

// settled returns all that users get of what was sent so far, and have not read.
func (f *fleet) settled() []*nats.Msg {
	f.t.Helper()
	f.check(f.client.Flush())
	var stages []*Runner
	for _, m := range f.members {
		stages = append(stages, m.Runner)
	}
	ctx, cancel := context.WithTimeout(f.t.Context(), patience)
	defer cancel()
	f.check(Quiesce(ctx, stages...))
	return f.unread()
}

func (f *fleet) drain(m *member) {
	f.t.Helper()
	f.check(f.client.Flush())
	ctx, cancel := context.WithTimeout(f.t.Context(), patience)
	defer cancel()
	f.check(m.Drain(ctx))
}

func (f *fleet) totals() (sum Counters) {
	for _, m := range f.members {
		c := m.Counters()
		sum = Counters{sum.In + c.In, sum.Out + c.Out, sum.Dead + c.Dead, sum.Dropped + c.Dropped, sum.Received + c.Received, sum.Sent + c.Sent}
	}
	return sum
}

// finish checks that nothing more is published, and the counts of all members together.
func (f *fleet) finish(want Counters) {
	f.t.Helper()
	for _, m := range f.settled() {
		f.t.Fatalf("got %s %v %s, want nothing more", m.Subject, m.Header, m.Data)
	}
	if got := f.totals(); got != want {
		f.t.Errorf("counted %+v, want %+v", got, want)
	}
}

// events returns the count for a stage's first partition.
func (m *member) events(kind causal.Kind, stage string) uint64 {
	return m.ChannelEvents()[ChannelEvent{kind, causal.Address{Stage: stage}}]
}

// chain returns a pipeline of two probes, in stages a and b, given the settings of its output and more keys.
func chain(out, more string) string {
	return `
topics:
  in: {` + keyedIn + `}
  mid: {}
  out: {` + out + `}
kernels:
  first: {use: probe, stage: a, subscribes: [in], publishes: [mid], max_keys: 1024}
  second: {use: probe, stage: b, subscribes: [mid], publishes: [out], max_keys: 1024}
` + more
}

// patient keeps a test on an overloaded machine from taking anyone for silent.
const patient = "\nmax_wait: 20s\n"
