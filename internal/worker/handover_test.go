package worker_test

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/ringkernel"
)

//go:embed handover_kernel_test.go
var tallySource []byte

// slowed holds, by a traffic's number, how long each of its records takes, however quick the machine is.
var (
	slowed   sync.Map
	traffics atomic.Int64
)

func delay(traffic int64) {
	if each, slow := slowed.Load(traffic); slow {
		time.Sleep(each.(time.Duration))
	}
}

func init() {
	source := bytes.ReplaceAll(tallySource, []byte("delay(in.Traffic)"), nil) // which the kernel language does not allow
	if err := errors.Join(
		ringkernel.Register("tally", "tally.go", source, ringkernel.Stateful((*Tally).OnNumbered)),
		ringkernel.Register("twice", "tally.go", source, ringkernel.Stateful((*Twice).OnNumbered)),
		ringkernel.Register("delayed", "tally.go", source, ringkernel.Stateless((*Delayed).OnNumbered)),
		ringkernel.Register("forward", "tally.go", source, ringkernel.Stateless((*Forward).OnNumbered)),
	); err != nil {
		panic(err)
	}
}

func tallies(partitions int) string {
	return fmt.Sprintf(`
name: two
topics:
  values: {subject: "values.{key}"}
  counts: {subject: "counts.{key}"}
stages:
  main: {partitions: %d}
kernels:
  tally: {use: tally, subscribes: [values], publishes: [counts]}
`, partitions)
}

const talliesInTwoStages = `
name: two
topics:
  values: {subject: "values.{key}"}
  middle: {}
  counts: {subject: "counts.{key}"}
stages:
  a: {partitions: 2}
  b: {partitions: 3}
kernels:
  first:  {use: tally, stage: a, subscribes: [values], publishes: [middle]}
  second: {use: tally, stage: b, subscribes: [middle], publishes: [counts]}
`

const slowSecondStage = `
name: two
topics:
  values: {subject: "values.{key}"}
  middle: {}
  counts: {subject: "counts.{key}"}
kernels:
  first:  {use: forward, stage: a, subscribes: [values], publishes: [middle]}
  second: {use: tally, stage: b, subscribes: [middle], publishes: [counts]}
`

// jetStreamServers starts one server, or a cluster, and returns their URLs.
func jetStreamServers(t *testing.T, count int) (urls []string) {
	var routes []*url.URL
	var spares []net.Listener
	for range count {
		spare, err := net.Listen("tcp", freePort)
		must(t, err)
		spares, routes = append(spares, spare), append(routes, &url.URL{Scheme: "nats", Host: spare.Addr().String()})
	}
	var servers []*server.Server
	for i, spare := range spares {
		opts := &server.Options{ServerName: fmt.Sprint("s", i), Host: "127.0.0.1", Port: -1, JetStream: true, StoreDir: t.TempDir(), NoSigs: true}
		if count > 1 {
			opts.Cluster, opts.Routes = server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: spare.Addr().(*net.TCPAddr).Port}, routes
		}
		s, err := server.NewServer(opts)
		must(t, err)
		must(t, spare.Close())
		s.Start()
		t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
		servers = append(servers, s)
	}
	for _, s := range servers {
		eventually.True(t, "JetStream is up", func() bool { return s.ReadyForConnections(time.Second) && (count == 1 || s.JetStreamIsCurrent()) })
		urls = append(urls, s.ClientURL())
	}
	return urls
}

// traffic publishes numbered records, and collects their results.
type traffic struct {
	t        *testing.T
	number   int64
	client   *nats.Conn
	sent     int64
	received atomic.Int64

	mu    sync.Mutex
	byKey map[string][]Numbered
}

const trafficKeys = 16

func newTraffic(t *testing.T, url string) *traffic {
	tr := &traffic{t: t, number: traffics.Add(1), client: connect(t, url), byKey: map[string][]Numbered{}}
	sub, err := tr.client.Subscribe("counts.*", func(m *nats.Msg) {
		var result Numbered
		if err := json.Unmarshal(m.Data, &result); err != nil {
			t.Error(err)
		}
		tr.mu.Lock()
		defer tr.mu.Unlock()
		tr.byKey[m.Subject] = append(tr.byKey[m.Subject], result)
		tr.received.Add(1)
	})
	must(t, err)
	must(t, sub.SetPendingLimits(-1, -1))
	must(t, tr.client.Flush())
	return tr
}

// awaitRoutes returns once the client's server and the others know each other's subscriptions, which a route passes on in order with messages.
func (tr *traffic) awaitRoutes(urls []string) {
	for _, url := range urls {
		other, inbox := connect(tr.t, url), nats.NewInbox()
		sub, err := tr.client.SubscribeSync(inbox)
		must(tr.t, err)
		eventually.True(tr.t, "a message comes from "+url, func() bool {
			must(tr.t, other.Publish(inbox, nil))
			_, err := sub.NextMsg(10 * time.Millisecond)
			return err == nil
		})
		other.Close()
	}
}

// send gives every other key 72 bytes.
func (tr *traffic) send(records int) {
	for range records {
		key := tr.sent % trafficKeys
		m := &nats.Msg{Subject: fmt.Sprintf("values.%0*d", key%2*72, key), Data: fmt.Appendf(nil, `{"id":%d,"traffic":%d}`, tr.sent, tr.number)}
		if tr.sent%1000 == 999 { // a backlog must keep its headers
			m = packed(tr.t, m.Subject, "gzip", string(m.Data))
		}
		if err := tr.client.PublishMsg(m); err != nil {
			tr.t.Error(err)
		}
		tr.sent++
	}
	if err := tr.client.Flush(); err != nil {
		tr.t.Error(err)
	}
}

// slow makes each record take a millisecond, until restore is called.
func (tr *traffic) slow() (restore func()) { return tr.slowTo(time.Millisecond) }

func (tr *traffic) slowTo(each time.Duration) (restore func()) {
	slowed.Store(tr.number, each)
	return func() { slowed.Delete(tr.number) }
}

// keepSending publishes up to 10,000 records a second, whether or not results come, until stop is called.
func (tr *traffic) keepSending() (stop func()) {
	var stopping atomic.Bool
	var sender sync.WaitGroup
	sender.Go(func() {
		for pace := time.Tick(time.Millisecond); !stopping.Load(); <-pace {
			tr.send(10)
		}
	})
	stop = func() { stopping.Store(true); sender.Wait() }
	tr.t.Cleanup(stop)
	return stop
}

// verifyInOrder is verify for traffic of which none was published during a hand-over, so that order must hold throughout.
func (tr *traffic) verifyInOrder() {
	tr.t.Helper()
	if reversals := tr.verify(); reversals > 0 {
		tr.t.Errorf("a key's order was reversed %d times", reversals)
	}
}

// verify requires one result for each record, and counts that rise by one. It returns the most
// times that a key's records went back in the order of their publication.
func (tr *traffic) verify() (reversals int) {
	tr.t.Helper()
	eventually.True(tr.t, fmt.Sprint("each of ", tr.sent, " records has a result"), func() bool { return tr.received.Load() >= tr.sent })
	tr.mu.Lock()
	defer tr.mu.Unlock()
	seen := map[int64]bool{}
	for subject, results := range tr.byKey {
		byCount := map[int64]int64{} // on a cluster, the results of two workers may pass each other
		for _, r := range results {
			if _, repeated := byCount[r.Count]; repeated || seen[r.ID] || r.Count > int64(len(results)) {
				tr.t.Fatalf("%s: the result %+v repeats a record or a count, or skips one", subject, r)
			}
			seen[r.ID], byCount[r.Count] = true, r.ID
		}
		back := 0
		for count := int64(2); count <= int64(len(results)); count++ {
			if byCount[count] < byCount[count-1] {
				back++
			}
		}
		reversals = max(reversals, back)
	}
	return reversals
}

func TestRollingRestartsLoseNoInputAndNoState(t *testing.T) {
	t.Parallel()
	const restarts = 20
	for name, c := range map[string]struct {
		pipeline         string
		servers, workers int
		maxPartitions    int
	}{
		"one partition":                 {tallies(1), 1, 1, 0},
		"several partitions":            {tallies(4), 1, 1, 0},
		"two stages on several workers": {talliesInTwoStages, 1, 3, 1},
		"a cluster":                     {tallies(4), 3, 2, 2},
	} {
		t.Run(name, func(t *testing.T) {
			if name != "one partition" {
				skipIfShort(t)
			}
			t.Parallel()
			urls, started := jetStreamServers(t, c.servers), 0
			next := func() *worker.Worker {
				started++
				return run(t, c.pipeline, worker.Options{Server: urls[started%len(urls)], MaxPartitions: c.maxPartitions})
			}
			var workers []*worker.Worker
			for range c.workers {
				workers = append(workers, next())
			}
			tr := newTraffic(t, urls[0])
			tr.awaitRoutes(urls)
			stop := tr.keepSending()
			for range restarts {
				workers = append(workers, next())
				before := tr.received.Load()
				eventually.True(t, "results come", func() bool { return tr.received.Load() > before+100 })
				must(t, workers[0].Close())
				if counts := workers[0].Counts(); counts.Dead+counts.Dropped > 0 {
					t.Errorf("a worker ended with %+v", counts)
				}
				workers = workers[1:]
			}
			stop()
			if reversals := tr.verify(); reversals > restarts && c.servers == 1 {
				t.Errorf("a key's order was reversed %d times in %d hand-overs", reversals, restarts)
			}
		})
	}
}

func TestALongBacklogGoesToTheSuccessor(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	url := jetStreamServers(t, 1)[0]
	owner := run(t, tallies(1), worker.Options{Server: url})
	successor := run(t, tallies(1), worker.Options{Server: url})
	tr := newTraffic(t, url)
	restore := tr.slow()
	tr.send(40_000)
	must(t, owner.Close())
	restore()
	tr.send(trafficKeys)
	tr.verifyInOrder()
	must(t, successor.Close())
	if handled, rest := owner.Counts().In, successor.Counts().In; handled >= 40_000 || handled+rest != uint64(tr.sent) {
		t.Errorf("the owner counted %d and its successor %d, want some of the backlog each, and %d in all", handled, rest, tr.sent)
	}
}

// Only the second stage is slow, so the backlog fills the channels' windows at both ends.
func TestABacklogBetweenStagesGoesToTheSuccessor(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	url := jetStreamServers(t, 1)[0]
	owner, successor := run(t, slowSecondStage, worker.Options{Server: url}), run(t, slowSecondStage, worker.Options{Server: url})
	tr := newTraffic(t, url)
	restore := tr.slow()
	tr.send(300_000)
	must(t, owner.Close())
	restore()
	if counts := owner.Counts(); counts.Dead+counts.Dropped > 0 || counts.In == uint64(tr.sent) {
		t.Fatalf("the owner ended with %+v, want no loss, and some input left for its successor", counts)
	}
	tr.verifyInOrder()
	must(t, successor.Close())
}

func TestABacklogGoesToTheSuccessorBeforeItCanCauseFeedback(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const pipeline = `
name: two
lease: 1m
topics:
  values: {subject: "values.{key}"}
  again:  {feedback: true}
  counts: {subject: "counts.{key}"}
kernels:
  first:  {use: twice, subscribes: [values, again], publishes: {back: again, out: counts}}
`
	url := jetStreamServers(t, 1)[0]
	owner := run(t, pipeline, worker.Options{Server: url})
	run(t, pipeline, worker.Options{Server: url})
	tr := newTraffic(t, url)
	restore := tr.slow()
	tr.send(30_000)
	must(t, owner.Close())
	if restore(); owner.Counts().Dead > 0 {
		t.Fatalf("the owner ended with %+v", owner.Counts())
	}
	tr.verify()
}

func TestAHandOverDoesNotDependOnTheOrderOfTheFile(t *testing.T) {
	t.Parallel()
	const values, others = "  values: {subject: \"values.{key}\"}\n", "  others: {subject: \"others.{key}\"}\n"
	const rest = `  counts: {subject: "counts.{key}"}
kernels:
  tally: {use: tally, subscribes: [values], publishes: [counts]}
  other: {use: tally, subscribes: [others], publishes: [counts]}
`
	url := jetStreamServers(t, 1)[0]
	owner := run(t, "name: two\ntopics:\n"+values+others+rest, worker.Options{Server: url})
	run(t, "name: two\ntopics:\n"+others+values+rest, worker.Options{Server: url})
	handOverUnderLoad(t, url, owner)
}

// Joined one at a time, these partitions would take longer than their owner waits.
func TestManyPartitionsGoToADistantSuccessorAtOnce(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	url := jetStreamServers(t, 1)[0]
	owner := run(t, tallies(48), worker.Options{Server: url})
	run(t, tallies(48), afterEachRead(url, func([]byte) { time.Sleep(50 * time.Millisecond) }))
	tr := newTraffic(t, url)
	go func() { _ = owner.Close() }() // asked again below
	for pace := time.Tick(100 * time.Millisecond); !lifecycle.Reached(owner.Done()); <-pace {
		tr.send(1)
	}
	must(t, owner.Close())
	tr.verify()
}

// afterEachRead returns the options of a worker whose connections call wait with what each read gave, before they return it.
func afterEachRead(url string, wait func(read []byte)) worker.Options {
	return worker.Options{Server: url, Bus: bus.Options{NATS: []nats.Option{nats.SetCustomDialer(slowConn{wait: wait})}}}
}

// slowConn is also its own dialer.
type slowConn struct {
	net.Conn
	wait func(read []byte)
}

func (c slowConn) Dial(network, address string) (_ net.Conn, err error) {
	c.Conn, err = net.Dial(network, address)
	return &c, err // nats.go compares connections, and a struct with a function cannot be compared
}

func (c slowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.wait(p[:n])
	return n, err
}

func handOverUnderLoad(t *testing.T, url string, owner *worker.Worker) {
	t.Helper()
	tr := newTraffic(t, url)
	stop := tr.keepSending()
	eventually.True(t, "results come", func() bool { return tr.received.Load() > 0 })
	must(t, owner.Close())
	stop()
	tr.verify()
}

// The successor's plain subscription gets a copy of each request, for which the server lets it answer. The limit is the manual's.
func TestASuccessorMayAnswerTheRequestsOfAHandOverUnderAllowResponses(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	limited := &server.Permissions{
		Publish:  &server.SubjectPermission{Allow: []string{"ring.>", "$JS.>", "$KV.>", "$O.>", "counts.*"}},
		Response: &server.ResponsePermission{MaxMsgs: -1, Expires: time.Hour},
	}
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: -1, JetStream: true, StoreDir: t.TempDir(), NoSigs: true, NoAuthUser: "caller",
		Users: []*server.User{{Username: "caller"}, {Username: "worker", Password: "secret", Permissions: limited}},
	})
	must(t, err)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	eventually.True(t, "the server is up", func() bool { return s.ReadyForConnections(time.Second) })
	pipeline := strings.Replace(tallies(1), `"counts.{key}"`, `"counts.{key}", reply: true`, 1)
	opts := worker.Options{Server: s.ClientURL(), Bus: bus.Options{NATS: []nats.Option{nats.UserInfo("worker", "secret")}}}
	owner, successor := run(t, pipeline, opts), run(t, pipeline, opts)
	caller, sent := connect(t, s.ClientURL()), 0
	answers, err := caller.SubscribeSync("answers.*")
	must(t, err)
	go func() { _ = owner.Close() }() // asked again below
	for pace := time.Tick(time.Millisecond); !lifecycle.Reached(owner.Done()); <-pace {
		must(t, caller.PublishRequest("values.a", fmt.Sprint("answers.", sent), []byte(`{"id":1}`)))
		sent++
	}
	must(t, errors.Join(caller.Flush(), owner.Close(), successor.Close()))
	eventually.True(t, "each request has its answer", func() bool { count, _, _ := answers.Pending(); return count == sent })
}

func TestASuccessorThatIsStoppedHandlesWhatItHasQueued(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	url, log := jetStreamServers(t, 1)[0], &logtest.Buffer{}
	owner := run(t, tallies(1), worker.Options{Server: url, Log: log.Logger()})
	successor := run(t, tallies(1), worker.Options{Server: url})
	tr := newTraffic(t, url)
	restore := tr.slow()
	tr.send(40_000) // more than a drain could handle
	closed := make(chan error)
	go func() { closed <- owner.Close() }()
	log.Await(t, "handing the partition over")
	tr.send(100)
	go func() { closed <- successor.Close() }()
	must(t, <-closed)
	restore()
	must(t, <-closed)
	tr.verify()
}

func TestAStandbyThatHasGoneIsPassedOver(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	url := jetStreamServers(t, 1)[0]
	owner := run(t, tallies(1)+"lease: 1h", worker.Options{Server: url})
	run(t, tallies(1)+"lease: 1h", worker.Options{Server: url})
	_, crash := runUntilCrash(t, url, tallies(1)+"lease: 1h", worker.Options{}) // the newest, and so the first to be asked
	crash()
	handOverUnderLoad(t, url, owner)
}

func TestAFrozenOwnerTakesNoMessageFromTheNext(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	server, err := bus.Serve(freePort, &bus.ServerOptions{Data: t.TempDir()})
	must(t, err)
	t.Cleanup(server.Close)
	address, freeze := relay(t, server)
	link, err := nats.Connect(address, nats.NoReconnect()) // it stays subscribed, and hears nothing more
	must(t, err)
	frozen, err := worker.Start(t.Context(), parse(t, tallies(1)+"lease: 1s"), worker.Options{Backend: worker.Go, Conn: link})
	must(t, err)
	t.Cleanup(func() { link.Close(); _ = frozen.Close() }) // it reports the closed connection
	next := run(t, tallies(1)+"lease: 1s", worker.Options{Server: server.URL(), HTTP: freePort})
	freeze()
	awaitSample(t, next, `ringbus_partition_owned{partition="0",pipeline="two",stage="main"} 1`)
	eventually.True(t, "the next owner is ready", func() bool { return readiness(next) == "ready" })
	tr := newTraffic(t, server.URL())
	tr.send(100)
	tr.verify()
}
