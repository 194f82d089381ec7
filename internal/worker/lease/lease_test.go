package lease_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker/lease"
)

const (
	freePort = "127.0.0.1:0"
	bucket   = "RING_p_leases"

	// No timer fires within a test under this lease, so what happens is down to a wake-up or a reconnect.
	long  = time.Hour
	short = 500 * time.Millisecond
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t *testing.T, address, data string) *bus.Server {
	t.Helper()
	s, err := bus.Serve(strings.TrimPrefix(address, "nats://"), &bus.ServerOptions{Data: cmp.Or(data, t.TempDir())})
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

type worker struct {
	*lease.Manager
	t    *testing.T
	conn *bus.Conn
}

// optionsFor returns the options of a worker for a stage of four partitions.
func optionsFor(t *testing.T, url string, duration time.Duration, maxOwned int, window string, busOpts ...bus.Options) lease.Options {
	t.Helper()
	conn, err := bus.Connect(url, append(busOpts, bus.Options{})[0])
	must(t, err)
	t.Cleanup(conn.Close)
	return lease.Options{
		Bus: conn, Pipeline: "p", Duration: duration, Stages: []lease.Capacity{{Stage: "main", Partitions: 4, MaxOwned: maxOwned}},
		Version: func() plan.Version { return plan.Version{"window": window} },
	}
}

func launch(t *testing.T, opts lease.Options) worker {
	t.Helper()
	manager, err := lease.Start(t.Context(), opts)
	must(t, err)
	t.Cleanup(manager.Close)
	return worker{manager, t, opts.Bus}
}

func join(t *testing.T, url string, duration time.Duration, maxOwned int) worker {
	t.Helper()
	w := launch(t, optionsFor(t, url, duration, maxOwned, "10"))
	must(t, w.outcome())
	return w
}

func (w worker) outcome() error {
	select {
	case <-w.Assigned():
		return nil
	case err := <-w.Failed():
		return err
	case <-time.After(eventually.Timeout):
		return errors.New("neither assigned nor failed")
	}
}

func (w worker) indexes() (held []int) {
	for _, l := range w.Held() {
		held = append(held, l.Index)
	}
	return held
}

func (w worker) await(indexes ...int) []*lease.Lease {
	w.t.Helper()
	eventually.True(w.t, fmt.Sprint("a worker holds ", indexes), func() bool { return slices.Equal(w.indexes(), indexes) })
	return w.Held()
}

// die leaves the worker's leases in the table.
func (w worker) die() {
	w.conn.Close()
	w.Close()
}

func (w worker) stream() *jetstream.StreamInfo {
	js, err := w.conn.JetStream()
	must(w.t, err)
	stream, err := js.Stream(w.t.Context(), "KV_"+bucket)
	must(w.t, err)
	return stream.CachedInfo()
}

func TestHandover(t *testing.T) {
	t.Parallel()
	url := serve(t, freePort, "").URL()
	first, second, standby := join(t, url, long, 3), join(t, url, long, 1), join(t, url, long, 4)
	before := first.await(0, 1, 2)
	second.await(3)
	standby.await()

	first.Leave()
	before[1].Release()
	if l := standby.await(1)[0]; l.Incarnation <= before[1].Incarnation || l.Previous != first.Worker() {
		t.Errorf("after %+v came %+v", before[1], l)
	}
	must(t, before[0].AwaitValid(t.Context()))
	first.Close()
	standby.await(0, 1, 2)
}

func TestReissuedLeasesStayWithTheirOwner(t *testing.T) {
	t.Parallel()
	url := serve(t, freePort, "").URL()
	plain, err := bus.Serve(freePort, nil)
	must(t, err)
	t.Cleanup(plain.Close)
	owner, standby, alone := join(t, url, long, 4), join(t, url, long, 4), join(t, plain.URL(), long, 4)
	for _, w := range []worker{owner, alone} {
		before := w.await(0, 1, 2, 3)
		must(t, w.Reissue(t.Context(), "main"))
		after := w.Held()
		if len(after) != len(before) {
			t.Fatalf("the owner is left with %v", w.indexes())
		}
		for i, l := range after {
			if l.Incarnation <= before[i].Incarnation || before[i].Context().Err() == nil {
				t.Errorf("after %+v came %+v", before[i], l)
			}
		}
	}
	workers, ownerOf := standby.Members()
	if got := ownerOf(lease.Partition{Stage: "main", Index: 3}); got != owner.Worker() || len(workers) != 2 {
		t.Errorf("the standby knows of %s, and that %q owns a partition", workers, got)
	}
}

func TestACutOffOwnerIsHeldAndThenLoses(t *testing.T) {
	t.Parallel()
	url := serve(t, freePort, "").URL()
	var dialer switchedDialer
	owner := launch(t, optionsFor(t, url, short, 4, "10", bus.Options{NATS: []nats.Option{nats.SetCustomDialer(&dialer)}}))
	before := owner.await(0, 1, 2, 3)

	dialer.cut(true)
	standby := join(t, url, short, 1)
	standby.await(0)
	brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if err := before[0].AwaitValid(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the old owner got %v, and should have been held", err)
	}

	standby.Close() // the partition is free again, but its state has moved on
	dialer.cut(false)
	if err := before[0].AwaitValid(t.Context()); !errors.Is(err, lease.ErrLost) {
		t.Errorf("got %v, want the loss", err)
	}
	must(t, before[1].AwaitValid(t.Context()))
	if after := owner.await(0, 1, 2, 3); after[0] == before[0] || after[1] != before[1] {
		t.Errorf("only the first lease should be new: %+v, %+v", after[0], after[1])
	}
}

// switchedDialer is a network that a test can cut.
type switchedDialer struct {
	mu   sync.Mutex
	down bool
	conn net.Conn
}

func (d *switchedDialer) Dial(network, address string) (conn net.Conn, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.down {
		return nil, net.ErrClosed
	}
	d.conn, err = net.Dial(network, address)
	return d.conn, err
}

func (d *switchedDialer) cut(down bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.down = down; down {
		_ = d.conn.Close() // an error means that it is closed already
	}
}

func TestLeasesOutlastTheirServer(t *testing.T) {
	t.Parallel()
	for name, data := range map[string]string{"with its data": t.TempDir(), "without": ""} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, freePort, data)
			url := s.URL()
			owner, standby := join(t, url, long, 4), join(t, url, long, 4)
			before := owner.await(0, 1, 2, 3)
			s.Close()
			eventually.True(t, "both notice", func() bool { return !owner.conn.Connected() && !standby.conn.Connected() })
			serve(t, url, data)
			eventually.True(t, "both are back", func() bool { return owner.conn.Connected() && standby.conn.Connected() })

			owner.Leave()
			before[3].Release()
			standby.await(3) // so both have renewed
			if after := owner.Held(); !slices.Equal(after, before[:3]) {
				t.Errorf("the owner has %v, want the leases that it had", after)
			}
		})
	}
}

// renewalsToTakeOver counts the writes of a worker that is the only one left, from a revision until it has every partition.
func (w worker) renewalsToTakeOver(from uint64) (renewals uint64) {
	w.await(0, 1, 2, 3)
	w.Close() // one more write
	js, err := w.conn.JetStream()
	must(w.t, err)
	eventually.True(w.t, "JetStream answers", func() bool {
		brief, cancel := context.WithTimeout(w.t.Context(), time.Second)
		defer cancel()
		stream, err := js.Stream(brief, "KV_"+bucket)
		if err == nil {
			renewals = stream.CachedInfo().State.LastSeq - from - 1
		}
		return err == nil
	})
	return renewals
}

func TestAnOutageDoesNotRestartTheWaitForADeadOwner(t *testing.T) {
	if testing.Short() {
		t.Skip("waits out a lease of five seconds")
	}
	t.Parallel()
	const duration = 5 * time.Second
	url := serve(t, freePort, "").URL()
	var dialer switchedDialer
	owner := join(t, url, duration, 4)
	standby := launch(t, optionsFor(t, url, duration, 4, "10", bus.Options{NATS: []nats.Option{nats.SetCustomDialer(&dialer)}}))
	must(t, standby.outcome())
	observer := worker{t: t, conn: optionsFor(t, url, duration, 0, "").Bus}
	owner.die()
	last := observer.stream().State.LastSeq
	eventually.True(t, "the standby has seen the last renewal", func() bool { return observer.stream().State.LastSeq > last })

	dialer.cut(true)
	eventually.True(t, "the outage has lasted for a lease", func() bool { return !standby.Confirmed() })
	last = observer.stream().State.LastSeq
	dialer.cut(false)
	if renewals := standby.renewalsToTakeOver(last); renewals < 2 || renewals > 5 { // a whole lease takes six
		t.Errorf("the takeover took %d renewals after the outage, want a short grace", renewals)
	}
}

func TestIncarnationsGrowThoughEverythingIsLost(t *testing.T) {
	t.Parallel()
	var latest uint64
	for range 3 {
		w := join(t, serve(t, freePort, "").URL(), long, 4)
		for _, l := range w.await(0, 1, 2, 3) {
			if l.Incarnation <= latest {
				t.Fatalf("incarnation %d follows %d", l.Incarnation, latest)
			}
			latest = l.Incarnation
		}
	}
}

func TestVersionsDoNotMix(t *testing.T) {
	t.Parallel()
	url := serve(t, freePort, "").URL()
	old := join(t, url, long, 1)
	err := launch(t, optionsFor(t, url, long, 4, "20")).outcome()
	if err == nil || !strings.Contains(err.Error(), "window is 20 here, and 10 there") || strings.Contains(err.Error(), "release") || !strings.Contains(err.Error(), old.Worker()) {
		t.Fatalf("got %v, want the difference and the other worker", err)
	}
	old.await(0)

	old.Close()
	killed := launch(t, optionsFor(t, url, short, 4, "20"))
	killed.await(0, 1, 2, 3)
	killed.die()
	join(t, url, short, 4).await(0, 1, 2, 3)
}

func TestNewcomersWaitCalmlyForTheDead(t *testing.T) {
	t.Parallel()
	url := serve(t, freePort, "").URL()
	join(t, url, short, 4).die()
	began := time.Now()
	first, second := launch(t, optionsFor(t, url, short, 2, "10")), launch(t, optionsFor(t, url, short, 2, "10"))
	for _, w := range []worker{first, second} {
		must(t, w.outcome())
		if held := w.indexes(); len(held) != 2 {
			t.Errorf("a worker is content with %v", held)
		}
	}
	if writes, waited := first.stream().State.LastSeq, time.Since(began); writes > 50+uint64(waited/(10*time.Millisecond)) {
		t.Errorf("they wrote the table %d times in %s", writes, waited)
	}
}

func TestWithoutJetStreamAWorkerTakesWhatItIsTold(t *testing.T) {
	t.Parallel()
	s, err := bus.Serve(freePort, nil)
	must(t, err)
	t.Cleanup(s.Close)
	clustered, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true,
		Cluster: server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: server.RANDOM_PORT},
	})
	must(t, err)
	for _, url := range []string{s.URL(), s.URL(), begin(t, clustered).ClientURL()} {
		w := join(t, url, time.Nanosecond, 2)
		must(t, w.await(0, 1)[0].AwaitValid(t.Context()))
		if w.Shared() {
			t.Error("the leases are said to be shared")
		}
	}
}

// run starts a server with JetStream, unless it is a leaf node.
func run(t *testing.T, opts *server.Options) *server.Server {
	opts.Host, opts.Port, opts.NoSigs, opts.NoLog = "127.0.0.1", server.RANDOM_PORT, true, true
	opts.JetStream, opts.StoreDir = opts.LeafNode.Remotes == nil, t.TempDir()
	s, err := server.NewServer(opts)
	must(t, err)
	return begin(t, s)
}

func begin(t *testing.T, s *server.Server) *server.Server {
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	eventually.True(t, "the server listens", func() bool { return s.Addr() != nil })
	return s
}

func TestALeafNodeLeasesFromItsHub(t *testing.T) {
	t.Parallel()
	opts := &server.Options{JetStreamDomain: "hub", LeafNode: server.LeafNodeOpts{Host: "127.0.0.1", Port: server.RANDOM_PORT}}
	hub := run(t, opts)
	remote := &server.RemoteLeafOpts{URLs: server.RoutesFromStr(fmt.Sprint("nats://127.0.0.1:", opts.LeafNode.Port))}
	leaf := run(t, &server.Options{LeafNode: server.LeafNodeOpts{Remotes: []*server.RemoteLeafOpts{remote}}})
	join(t, hub.ClientURL(), long, 3)
	eventually.True(t, "the leaf knows of the hub's worker", func() bool { return leaf.GlobalAccount().SubscriptionInterest("ring.p.lease") })
	launch(t, optionsFor(t, leaf.ClientURL(), long, 4, "10", bus.Options{JetStreamDomain: "hub"})).await(3)
}

func TestARefusedPermissionIsNamed(t *testing.T) {
	t.Parallel()
	for _, subject := range []string{"$JS.API.INFO", "$KV." + bucket + ".table"} {
		s := run(t, &server.Options{NoAuthUser: "u", Users: []*server.User{{
			Username: "u", Permissions: &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{subject}}},
		}}})
		manager, err := lease.Start(t.Context(), optionsFor(t, s.ClientURL(), short, 4, "10"))
		if err == nil {
			err = worker{Manager: manager}.outcome()
			manager.Close()
		}
		if err == nil || !strings.Contains(err.Error(), subject) {
			t.Errorf("got %v, want it to name %s", err, subject)
		}
	}
}

func TestWorkersThatStartWithTheirClusterShareItsPartitions(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a cluster")
	}
	t.Parallel()
	spare, err := net.Listen("tcp", freePort)
	must(t, err)
	must(t, spare.Close())
	port, routes := spare.Addr().(*net.TCPAddr).Port, server.RoutesFromStr("nats://"+spare.Addr().String())
	var options []lease.Options
	for _, name := range []string{"a", "b", "c"} {
		s := run(t, &server.Options{ServerName: name, Routes: routes, Cluster: server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: port}})
		port = server.RANDOM_PORT
		options = append(options, optionsFor(t, s.ClientURL(), 5*time.Second, 1, "10"), optionsFor(t, s.ClientURL(), 5*time.Second, 1, "10"))
	}
	workers := make([]worker, len(options))
	var starts sync.WaitGroup
	for i, opts := range options {
		starts.Go(func() { workers[i] = launch(t, opts) })
	}
	starts.Wait()
	eventually.True(t, "each partition has one owner", func() bool {
		var held []int
		for _, w := range workers {
			held = append(held, w.indexes()...)
		}
		slices.Sort(held)
		return slices.Equal(held, []int{0, 1, 2, 3})
	})
	eventually.True(t, "the bucket has three replicas", func() bool { return workers[0].stream().Config.Replicas == 3 })
}

func TestAnEarlierReleaseIsNamedAsOne(t *testing.T) {
	t.Parallel()
	opts := optionsFor(t, serve(t, freePort, "").URL(), short, 4, "20")
	js, err := opts.Bus.JetStream()
	must(t, err)
	kv, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: bucket})
	must(t, err)
	beat := 0
	renewAsEarlier := func() {
		beat++
		_, err := kv.Put(t.Context(), "table", fmt.Appendf(nil, `{"version":{"window":"10"},"lease_ns":%d,"workers":{"old":{"beat":%d}}}`, long, beat))
		must(t, err)
	}
	renewAsEarlier()
	w := launch(t, opts)
	eventually.True(t, "the worker gives up", func() bool { renewAsEarlier(); return len(w.Failed()) > 0 })
	if err := <-w.Failed(); !strings.Contains(err.Error(), "earlier release") {
		t.Errorf("got %v", err)
	}
}

func TestABucketThatCanLoseItsTableIsRefused(t *testing.T) {
	t.Parallel()
	for _, config := range []jetstream.KeyValueConfig{{Bucket: bucket, Storage: jetstream.MemoryStorage}, {Bucket: bucket, TTL: time.Minute}} {
		opts := optionsFor(t, serve(t, freePort, "").URL(), long, 4, "10")
		js, err := opts.Bus.JetStream()
		must(t, err)
		_, err = js.CreateKeyValue(t.Context(), config)
		must(t, err)
		if err := launch(t, opts).outcome(); err == nil || !strings.Contains(err.Error(), "nats kv del "+bucket) {
			t.Errorf("got %v for %+v", err, config)
		}
	}
}
