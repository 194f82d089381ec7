package partition

import (
	"cmp"
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/core"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// deployment is a harness whose partitions the test starts and stops, each with a connection of its own.
type deployment struct {
	*harness
	plan    *plan.Plan
	members []*member
	log     logtest.Buffer
}

// member is a partition on the core transport, with a connection of its own.
type member struct {
	*Runner
	bus      *bus.Conn
	stalling *stallingSink
}

// memberOptions says how a member differs from the usual one.
type memberOptions struct {
	Options
	Now        func() int64
	awaitLease func(context.Context) error
	limits     limits
	url        string
	conn       *bus.Conn // to share with another member
	dialer     nats.CustomDialer
	backend    executor.Backend
	prepare    func(*member) // before it runs
}

// newMember returns a partition that is not yet running.
func (r *harness) newMember(p *plan.Plan, stage string, at memberOptions) *member {
	options := []nats.Option{nats.ReconnectWait(10 * time.Millisecond), nats.SetCustomDialer(at.dialer)}
	conn := at.conn
	if conn == nil {
		conn = must(bus.Connect(cmp.Or(at.url, r.server.ClientURL()), bus.Options{NATS: options}))
		r.t.Cleanup(conn.Close)
	}
	at.Plan, at.Stage, at.flightBytes = p, p.Stage(stage), at.limits.flightBytes
	at.Executor = startKernels(r.t, at.Stage, at.backend)
	at.Transport = core.New(core.Options{
		Plan: p, Stage: at.Stage, Index: at.Index, Bus: conn, Log: at.Log, Now: at.Now, AwaitLease: at.awaitLease,
		QueuedMessages: at.limits.queuedMessages, QueuedBytes: at.limits.queuedBytes, WindowBytes: at.limits.windowBytes,
	})
	g := &stallingSink{Sink: at.Transport.Sink}
	at.Transport.Sink = g
	m := &member{Runner: New(at.Options), bus: conn, stalling: g}
	if at.prepare != nil {
		at.prepare(m)
	}
	return m
}

// inbox returns the subject on which other stages reach a member.
func (m *member) inbox() string { return names.Link(m.opts.Plan.Name, m.opts.Stage.Name, m.opts.Index) }

func newDeployment(t testing.TB, pipeline string, options *server.Options) *deployment {
	t.Helper()
	f := &deployment{harness: newHarness(t, cmp.Or(options, &server.Options{}))}
	f.load(pipeline)
	return f
}

func (f *deployment) load(pipeline string) {
	f.t.Helper()
	var err error
	f.plan, err = plan.Parse("test.yaml", []byte("name: test\n"+pipeline), plan.Options{})
	f.check(err)
}

func (f *deployment) start(stage string, at memberOptions) *member {
	f.t.Helper()
	at.Log = slog.New(slog.NewTextHandler(&f.log, nil))
	m := f.newMember(f.plan, stage, at)
	run(f.t, m.Runner)
	f.members = append(f.members, m)
	return m
}

func (f *deployment) startAll(at memberOptions) {
	f.t.Helper()
	for _, s := range f.plan.Stages {
		for at.Index = range s.Partitions {
			f.start(s.Name, at)
		}
	}
}

// quiesced returns all that users get of what was sent so far, and have not read.
func (f *deployment) quiesced() []*nats.Msg {
	f.t.Helper()
	f.check(f.client.Flush())
	var stages []*Runner
	for _, m := range f.members {
		stages = append(stages, m.Runner)
	}
	ctx, cancel := context.WithTimeout(f.t.Context(), eventually.Timeout)
	defer cancel()
	f.check(Quiesce(ctx, stages...))
	return f.unread()
}

func (f *deployment) drain(m *member) {
	f.t.Helper()
	f.check(f.client.Flush())
	ctx, cancel := context.WithTimeout(f.t.Context(), eventually.Timeout)
	defer cancel()
	f.check(m.Drain(ctx))
}

func (f *deployment) totals() (sum stats.Counters) {
	for _, m := range f.members {
		c := m.Counters()
		sum = stats.Counters{
			In: sum.In + c.In, Out: sum.Out + c.Out, Dead: sum.Dead + c.Dead, Dropped: sum.Dropped + c.Dropped, Received: sum.Received + c.Received, Sent: sum.Sent + c.Sent,
		}
	}
	return sum
}

// finish checks that nothing more is published, and the counts of all members together.
func (f *deployment) finish(want stats.Counters) {
	f.t.Helper()
	for _, m := range f.quiesced() {
		f.t.Fatalf("got %s %v %s, want nothing more", m.Subject, m.Header, m.Data)
	}
	if got := f.totals(); got != want {
		f.t.Errorf("counted %+v, want %+v", got, want)
	}
}

// events returns the count for a stage's first partition.
func (m *member) events(kind causal.Kind, stage string) uint64 {
	return m.ChannelEvents()[transport.ChannelEvent{Kind: kind, Peer: causal.Address{Stage: stage}}]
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

// longMaxWait keeps a test on an overloaded machine from taking anyone for silent.
const longMaxWait = "\nmax_wait: 20s\n"
