package durable_test

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
	"github.com/ringbus/ringbus/internal/transport/durable"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/ringkernel"
)

const timeout = eventually.Timeout

//go:embed tally_test.go
var tallySource []byte

func init() {
	must(0, ringkernel.Register("tally", "tally.go", tallySource, ringkernel.Stateful((*Tally).OnAmount)))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// tallyPipeline returns a pipeline around Tally, given more settings of the kernel and more lines.
func tallyPipeline(kernel, more string) string {
	return fmt.Sprintf(`
name: test
durable: true
lease: 1s
topics:
  in: {subject: "in.{key}"}
  out: {subject: "out.{key}"}
kernels:
  tally: {use: tally, subscribes: [in], publishes: [out], max_keys: 1024, %s}
%s`, kernel, more)
}

// rig is a server with JetStream, and a client of it.
type rig struct {
	t       *testing.T
	options *server.Options
	server  *server.Server
	client  *nats.Conn
	js      jetstream.JetStream
}

// slow skips a test under -short. It is for those that wait for leases, timeouts or a compiler, or move much data.
func slow(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
}

func newRig(t *testing.T, change ...func(*server.Options)) *rig {
	t.Parallel()
	r := &rig{t: t, options: &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, JetStream: true, StoreDir: t.TempDir()}}
	for _, change := range change {
		change(r.options)
	}
	r.startServer()
	r.client = must(nats.Connect(r.server.ClientURL(), nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond)))
	t.Cleanup(r.client.Close)
	r.js = must(jetstream.New(r.client, jetstream.WithDefaultTimeout(timeout)))
	t.Cleanup(func() { r.stopServer() })
	return r
}

func (r *rig) startServer() {
	r.server = must(server.NewServer(r.options.Clone()))
	r.server.Start()
	r.options.Port = r.server.Addr().(*net.TCPAddr).Port
}

func (r *rig) stopServer() {
	r.server.Shutdown()
	r.server.WaitForShutdown()
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// awaitAge returns once, by the server's clock, the latest message on a subject is older than d.
func (r *rig) awaitAge(subject string, d time.Duration) {
	r.t.Helper()
	stored := must(r.stream().GetLastMsgForSubject(r.t.Context(), subject)).Time
	eventually.True(r.t, subject+" has aged", func() bool { return r.stream().CachedInfo().TimeStamp.Sub(stored) > d })
}

func (r *rig) wantText(got any, parts ...string) {
	r.t.Helper()
	for _, part := range parts {
		if text := fmt.Sprint(got); !strings.Contains(text, part) {
			r.t.Errorf("%q does not say %q", text, part)
		}
	}
}

// awaitLog waits, since a worker logs a change only after others can see it.
func (r *rig) awaitLog(w *testWorker, parts ...string) {
	r.t.Helper()
	for _, part := range parts {
		eventually.True(r.t, "the worker says: "+part, func() bool { return strings.Contains(w.log.String(), part) })
	}
}

func (r *rig) stream() jetstream.Stream { return must(r.js.Stream(r.t.Context(), "RING_test")) }

func (r *rig) send(subject, payload string) {
	r.t.Helper()
	_, err := r.js.Publish(r.t.Context(), subject, []byte(payload))
	r.check(err)
}

// add sends some ones for a key.
func (r *rig) add(key string, ones int) {
	r.t.Helper()
	for range ones {
		r.send("in."+key, `{"value":1}`)
	}
}

// stored returns what the stream holds on some subjects.
func (r *rig) stored(filter string) (all []*jetstream.RawStreamMsg) {
	for stream, seq := r.stream(), uint64(1); ; {
		m, err := stream.GetMsg(r.t.Context(), seq, jetstream.WithGetMsgSubject(filter))
		if err != nil {
			return all
		}
		all, seq = append(all, m), m.Sequence+1
	}
}

func (r *rig) totals(filter string) (totals []Total) {
	for _, m := range r.stored(filter) {
		var batch []Total
		if !bytes.HasPrefix(m.Data, []byte("[")) {
			m.Data = fmt.Appendf(nil, "[%s]", m.Data)
		}
		r.check(json.Unmarshal(m.Data, &batch))
		totals = append(totals, batch...)
	}
	return totals
}

// wantSums waits until a key's results have counted from one number to another, and fails on any gap or repeat.
func (r *rig) wantSums(key string, from, to int) {
	r.t.Helper()
	var got []Total
	eventually.True(r.t, fmt.Sprintf("%s has reached %d", key, to), func() bool { got = r.totals("out." + key); return len(got) > to-from })
	for i, total := range got {
		if total.Value != int64(from+i) || len(got) != to-from+1 {
			r.t.Fatalf("result %d of %d for %s is %d; want %d to %d", i, len(got), key, total.Value, from, to)
		}
	}
}

func (r *rig) commit(stage string) (c durable.Commit) {
	if m, err := r.stream().GetLastMsgForSubject(r.t.Context(), "ring.test.log.commit."+stage+".0"); err == nil {
		r.check(json.Unmarshal(m.Data, &c))
	}
	return c
}

// testWorker is a worker behind a link that the test can cut.
type testWorker struct {
	*worker.Worker
	r    *rig
	link *link
	log  logtest.Buffer
	stop context.CancelFunc
	wait func() error
}

func (r *rig) try(pipeline string, opts worker.Options) (*testWorker, error) {
	w := &testWorker{r: r, link: &link{}}
	opts.Server, opts.Backend = r.server.ClientURL(), cmp.Or(opts.Backend, worker.Go)
	opts.Bus = bus.Options{NATS: []nats.Option{nats.SetCustomDialer(w.link), nats.ReconnectWait(10 * time.Millisecond)}}
	opts.Log = cmp.Or(opts.Log, slog.New(slog.NewTextHandler(&w.log, nil)))
	starting, cancel := context.WithTimeout(r.t.Context(), timeout)
	defer cancel()
	var err error
	if w.Worker, err = worker.Start(starting, planOf(pipeline), opts); err != nil {
		return nil, err
	}
	running, stop := context.WithCancel(context.Background())
	w.stop, w.wait = stop, sync.OnceValue(func() error { return w.Wait(running) })
	go func() { _ = w.wait() }()
	r.t.Cleanup(func() {
		stop()
		if _ = w.wait(); r.t.Failed() {
			r.t.Log(w.log.String())
		}
	})
	return w, nil
}

// connect returns a connection that closes with the test.
func (r *rig) connect() *bus.Conn {
	conn := must(bus.Connect(r.server.ClientURL(), bus.Options{}))
	r.t.Cleanup(conn.Close)
	return conn
}

func (r *rig) attach() *durable.Admin {
	return must(durable.Attach(r.t.Context(), r.connect(), "test"))
}

func planOf(pipeline string) *plan.Plan {
	return must(plan.Parse("test.yaml", []byte(pipeline), plan.Options{}))
}

func (r *rig) start(pipeline string, opts ...worker.Options) *testWorker {
	r.t.Helper()
	w, err := r.try(pipeline, append(opts, worker.Options{})[0])
	r.check(err)
	return w
}

// refusal returns why a worker does not start.
func (r *rig) refusal(pipeline string, opts ...worker.Options) error {
	r.t.Helper()
	_, err := r.try(pipeline, append(opts, worker.Options{})[0])
	if err == nil {
		r.t.Fatal("the worker started")
	}
	return err
}

func (w *testWorker) drain() {
	w.r.t.Helper()
	w.stop()
	w.r.check(w.wait())
}

func (w *testWorker) quiesce() {
	w.r.t.Helper()
	ctx, cancel := context.WithTimeout(w.r.t.Context(), timeout)
	defer cancel()
	w.r.check(w.Quiesce(ctx))
}

// halt returns the error with which the worker ends by itself.
func (w *testWorker) halt() error {
	defer time.AfterFunc(timeout, w.stop).Stop()
	return w.wait()
}

// shortDrain gives a worker that is to be cut off a short drain.
var shortDrain = worker.Options{DrainLimit: 50 * time.Millisecond}

// crash is a kill, as far as the server can tell.
func (w *testWorker) crash() {
	w.link.cut()
	w.stop()
}

// link dials the server. It can be cut, now or after a chosen write, and stalled.
type link struct {
	mu          sync.Mutex
	conns       []net.Conn
	down        bool
	breaksAfter func(written []byte) (last bool) // the connection breaks after a write for which it is true

	onWrite func(written []byte)
	stall   chan struct{} // no read returns until it is closed; nil before a stall
}

func (l *link) Dial(network, address string) (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down {
		return nil, net.ErrClosed
	}
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err
	}
	l.conns = append(l.conns, conn)
	return &linkConn{Conn: conn, link: l}, nil
}

func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = true
	for _, conn := range l.conns {
		_ = conn.Close() // it may have been cut before
	}
}

func (l *link) restore() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = false
}

// breakAfter makes the server get a write, and the worker no answer. With forGood, the link then stays down.
func (l *link) breakAfter(text string, forGood bool) (broken func() bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.breaksAfter = func(written []byte) bool {
		if !bytes.Contains(written, []byte(text)) {
			return false
		}
		l.breaksAfter, l.down = nil, forGood
		return true
	}
	return func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.breaksAfter == nil
	}
}

// stallAfter makes the worker read nothing for a time once it has written some text nth times, as on a congested network.
// duringStall returns how often it wrote the text in that time.
func (l *link) stallAfter(text string, nth int, d time.Duration) (duringStall func() int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	total, count, ends := 0, 0, time.Time{}
	l.onWrite = func(written []byte) {
		n := bytes.Count(written, []byte(text))
		if total += n; total >= nth && l.stall == nil {
			stall := make(chan struct{})
			l.stall, ends = stall, time.Now().Add(d)
			time.AfterFunc(d, func() { close(stall) })
		}
		if time.Now().Before(ends) {
			count += n
		}
	}
	return func() int {
		l.mu.Lock()
		defer l.mu.Unlock()
		return count
	}
}

type linkConn struct {
	net.Conn
	link   *link
	broken bool
}

func (c *linkConn) Write(p []byte) (int, error) {
	c.link.mu.Lock()
	if c.link.onWrite != nil {
		c.link.onWrite(p)
	}
	dead := c.broken
	c.broken = dead || c.link.breaksAfter != nil && c.link.breaksAfter(p)
	last := c.broken
	c.link.mu.Unlock()
	if dead {
		return len(p), nil
	}
	if last {
		defer func() { _ = c.Conn.(*net.TCPConn).CloseWrite() }() // the server reads all of p, and then hangs up
	}
	return c.Conn.Write(p)
}

func (c *linkConn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		c.link.mu.Lock()
		broken, stall := c.broken, c.link.stall
		c.link.mu.Unlock()
		if stall != nil {
			<-stall
		}
		if !broken || err != nil {
			return n, err
		}
	}
}
