package streamreader

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig has the stream S, which holds s.>.
type rig struct {
	t       testing.TB
	options server.Options
	server  *server.Server
	conn    *bus.Conn
	js      jetstream.JetStream
	stream  jetstream.Stream
}

func newRig(t testing.TB, options *server.Options) *rig {
	r := &rig{t: t, options: *options.Clone()}
	r.options.Host, r.options.Port, r.options.NoSigs = "127.0.0.1", server.RANDOM_PORT, true
	r.options.JetStream, r.options.StoreDir = true, t.TempDir()
	r.start()
	r.connect(r.server.ClientURL(), bus.Options{JetStreamDomain: options.JetStreamDomain})
	r.create()
	return r
}

func (r *rig) connect(urls string, opts bus.Options) {
	opts.NATS = append(opts.NATS, nats.ReconnectWait(20*time.Millisecond))
	r.conn = must(bus.Connect(urls, opts))
	r.t.Cleanup(r.conn.Close)
	r.js = must(r.conn.JetStream())
}

func (r *rig) start() {
	r.server = must(server.NewServer(r.options.Clone()))
	r.server.Start()
	r.t.Cleanup(r.server.Shutdown)
	r.options.Port = r.server.Addr().(*net.TCPAddr).Port
}

func (r *rig) create() {
	r.stream = must(r.js.CreateStream(r.t.Context(), jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}}))
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// store publishes to s.0, s.1 and so on, in turn.
func (r *rig) store(count, subjects, size int) {
	for i, payload := 0, make([]byte, size); i < count; i++ {
		if subject := "s." + strconv.Itoa(i%subjects); i%1000 == 999 || i == count-1 {
			must(r.js.Publish(r.t.Context(), subject, payload))
		} else {
			r.check(r.js.Conn().Publish(subject, payload))
		}
	}
}

func (r *rig) follow(opts Options) *Reader {
	opts.Stream = "S"
	reader := must(Follow(r.t.Context(), r.conn, opts))
	r.t.Cleanup(reader.Close)
	return reader
}

// expect reads exactly the sequences from first to last, in steps.
func (r *rig) expect(reader *Reader, first, last, step uint64) {
	r.t.Helper()
	limit := time.NewTimer(eventually.Timeout)
	defer limit.Stop()
	for want := first; want <= last; {
		select {
		case <-reader.Ready():
		case <-limit.C:
			r.t.Fatalf("sequence %d did not come: %v", want, reader.Err())
		}
		for _, m := range reader.Take() {
			if m.Seq != want || want > last {
				r.t.Fatalf("got sequence %d, want %d, and none beyond %d", m.Seq, want, last)
			}
			want += step
		}
	}
}

func (r *rig) expectEnd(reader *Reader, want error) {
	r.t.Helper()
	eventually.True(r.t, "the reader ends", func() bool { return reader.Err() != nil })
	if err, more := reader.Err(), reader.Take(); !errors.Is(err, want) || len(more) > 0 {
		r.t.Fatalf("got %v after %d more messages, want %v after none", err, len(more), want)
	}
}

func TestAMessageComesAsItWasStored(t *testing.T) {
	t.Parallel()
	r := newRig(t, &server.Options{JetStreamDomain: "hub"})
	r.store(2, 1, 0)
	reader := r.follow(Options{From: 3, Filters: []string{"s.0", "s.a.*"}})
	r.store(2, 2, 0)
	r.expect(reader, 3, 3, 1)
	// A stored header must not be taken for the server's word.
	must(r.js.PublishMsg(t.Context(), &nats.Msg{Subject: "s.a.b", Header: nats.Header{"Status": {"409"}}, Data: []byte("x")}))
	var got []Message
	eventually.True(r.t, "it comes", func() bool { got = reader.Take(); return len(got) > 0 })
	m, stored := got[0], must(r.stream.GetMsg(t.Context(), 5))
	if m.Seq != 5 || !m.At.Equal(stored.Time) || m.Pending != 0 || m.Msg.Subject != "s.a.b" || m.Msg.Reply != "" ||
		m.Msg.Header.Get("Status") != "409" || string(m.Msg.Data) != "x" {
		t.Errorf("got %+v with %+v, want %+v", m, m.Msg, stored)
	}
	reader.Close()
	if left := must(r.stream.Info(t.Context())).State.Consumers; left != 0 {
		t.Errorf("%d consumers are left", left)
	}
}

func TestAPausedReaderHoldsLittleAndMissesNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for the server to delete an idle consumer")
	}
	t.Parallel()
	for name, c := range map[string]struct{ count, size, most int }{
		"many":  {3*pullMessages + 5, 0, 2 * pullMessages},
		"large": {30, 500_000, 2 * pullBytes / 500_000},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, &server.Options{})
			r.store(c.count, 1, c.size)
			reader := r.follow(Options{})
			eventually.True(r.t, "the server gives up the idle consumer", func() bool { return must(r.stream.Info(t.Context())).State.Consumers == 0 })
			taken := len(reader.Take())
			if taken == 0 || taken > c.most {
				t.Fatalf("%d messages waited, want 1 to %d", taken, c.most)
			}
			r.expect(reader, uint64(taken+1), uint64(c.count), 1)
		})
	}
}

func TestTheServersLimitsAreKept(t *testing.T) {
	t.Parallel()
	r := newRig(t, &server.Options{MaxPayload: 2 * pullBytes, JetStreamLimits: server.JSLimitOpts{MaxRequestBatch: 7}})
	r.store(20, 1, 0)
	r.store(1, 1, pullBytes+1)
	r.expect(r.follow(Options{}), 1, 21, 1)
}

// slowLink dials connections that read about 600 kB a second.
type slowLink struct{ net.Conn }

func (slowLink) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return slowLink{conn}, err
}

func (l slowLink) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	time.Sleep(time.Duration(n) * time.Second / 600_000)
	return n, err
}

// Each new consumer reads the message before the slow one again. With 32 readers on the connection a large message is pulled alone.
func TestLargeMessagesComeOverASlowLink(t *testing.T) {
	if testing.Short() {
		t.Skip("reads megabytes at 600 kB a second")
	}
	t.Parallel()
	r := newRig(t, &server.Options{})
	r.store(1, 1, 10)
	r.store(2, 1, 1_000_000)
	var readers []*Reader
	for _, perConn := range []int{1, 32} {
		r.connect(r.server.ClientURL(), bus.Options{NATS: []nats.Option{nats.SetCustomDialer(slowLink{})}})
		readers = append(readers, r.follow(Options{ReadersPerConn: perConn}))
	}
	for _, reader := range readers {
		r.expect(reader, 1, 3, 1)
	}
}

func TestTheLatestOfEachSubjectComesThoughOnePullCannotHoldThem(t *testing.T) {
	t.Parallel()
	r := newRig(t, &server.Options{})
	r.store(100, 100, 0)
	r.store(100, 100, 3*pullBytes/100)
	reader := r.follow(Options{Filters: []string{"s.*"}, LatestUntil: 200})
	r.expect(reader, 101, 200, 1)
	r.store(100, 1, 0)
	r.expect(reader, 201, 300, 1)
}

func TestReadingOutlastsTheConsumerAndTheServer(t *testing.T) {
	t.Parallel()
	r := newRig(t, &server.Options{})
	reader := r.follow(Options{Filters: []string{"s.1"}})
	for round, fault := range []func(){
		func() { // on a busy machine the reader may be between two consumers
			eventually.True(r.t, "its consumer is deleted", func() bool {
				return r.stream.DeleteConsumer(t.Context(), <-r.stream.ConsumerNames(t.Context()).Name()) == nil
			})
		},
		func() { r.check(r.js.Conn().ForceReconnect()) },
		func() { r.server.Shutdown(); r.start() },
	} {
		r.store(1000, 2, 10)
		fault()
		eventually.True(r.t, "the connection is back", func() bool { return r.conn.Flush(t.Context()) == nil })
		r.store(1000, 2, 10)
		r.expect(reader, uint64(2000*round+2), uint64(2000*round+2000), 2)
	}
}

func TestAnotherStreamIsNeverRead(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for each refusal to be confirmed")
	}
	t.Parallel()
	restore := func(r *rig, backup string, more int) {
		r.server.Shutdown()
		r.check(os.RemoveAll(r.options.StoreDir))
		r.check(os.CopyFS(r.options.StoreDir, os.DirFS(backup)))
		aside := &rig{t: r.t, options: *r.options.Clone()} // where the reader cannot see it yet
		aside.options.Port = server.RANDOM_PORT
		aside.start()
		aside.connect(aside.server.ClientURL(), bus.Options{})
		aside.store(more, 1, 0)
		aside.server.Shutdown()
		r.start()
	}
	for name, c := range map[string]struct {
		fault func(r *rig, backup string)
		want  error
	}{
		"deleted":   {func(r *rig, _ string) { r.check(r.js.DeleteStream(r.t.Context(), "S")) }, ErrGone},
		"recreated": {func(r *rig, _ string) { r.check(r.js.DeleteStream(r.t.Context(), "S")); r.create(); r.store(9, 1, 0) }, ErrRecreated},
		"restored":  {func(r *rig, backup string) { restore(r, backup, 0) }, ErrRewound},
		"regrown":   {func(r *rig, backup string) { restore(r, backup, 9) }, ErrRewound},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, backup := newRig(t, &server.Options{}), filepath.Join(t.TempDir(), "backup")
			r.check(os.CopyFS(backup, os.DirFS(r.options.StoreDir)))
			r.store(5, 1, 0)
			reader := r.follow(Options{})
			r.expect(reader, 1, 5, 1)
			c.fault(r, backup)
			r.expectEnd(reader, c.want)
		})
	}
}

func TestARefusedPermissionIsNamed(t *testing.T) {
	t.Parallel()
	for _, denied := range []string{"STREAM.INFO.S", "CONSUMER.CREATE.S.>", "CONSUMER.MSG.NEXT.S.*"} {
		r := newRig(t, &server.Options{NoAuthUser: "u", Users: []*server.User{{
			Username: "u", Permissions: &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"$JS.API." + denied}}},
		}}})
		reader, err := Follow(t.Context(), r.conn, Options{Stream: "S"})
		if err == nil {
			r.expectEnd(reader, nats.ErrPermissionViolation)
			reader.Close()
		} else if !errors.Is(err, nats.ErrPermissionViolation) {
			t.Errorf("without %s, got %v", denied, err)
		}
	}
}

func TestEitherFormOfReplyIsRead(t *testing.T) {
	for _, reply := range []string{"$JS.ACK.S.c.1.20.3.400.5", "$JS.ACK._.hash.S.c.1.20.3.400.5", "$JS.ACK.hub.hash.S.c.1.20.3.400.5.more"} {
		m, delivery, ok := parseReply(reply)
		if got := fmt.Sprint(m.Seq, delivery, m.At.UnixNano(), m.Pending, ok); got != "20 3 400 5 true" {
			t.Errorf("%s gave %s", reply, got)
		}
	}
	if _, _, ok := parseReply("_INBOX.x"); ok {
		t.Error("took an inbox for a delivery")
	}
}

// A consumer on a replica that is cut off from its leader sends heartbeats, and nothing else.
func TestAConsumerThatStaysBehindItsStreamIsReplaced(t *testing.T) {
	c := &consumer{fetcher: &fetcher{reader: &Reader{}}, idleTicks: compareEvery}
	for i, step := range []struct {
		scanned, end uint64
		stuck        bool
	}{{5, 5, false}, {5, 5, false}, {5, 9, false}, {7, 20, false}, {7, 20, true}} {
		c.scanned = step.scanned
		if err := c.checkProgress(&jetstream.StreamInfo{State: jetstream.StreamState{LastSeq: step.end}}); (err != nil) != step.stuck {
			t.Errorf("step %d gave %v", i, err)
		}
	}
}

func BenchmarkBacklog(b *testing.B) {
	const count = 200_000
	r := newRig(b, &server.Options{})
	r.store(count, 100, 64)
	b.ReportAllocs() // the server's too
	for b.Loop() {
		reader := r.follow(Options{})
		r.expect(reader, 1, count, 1)
		reader.Close()
	}
	b.ReportMetric(float64(b.N*count)/b.Elapsed().Seconds(), "msgs/s")
}

func BenchmarkLoneMessage(b *testing.B) {
	r := newRig(b, &server.Options{})
	reader := r.follow(Options{})
	for seq := uint64(1); b.Loop(); seq++ {
		r.check(r.js.Conn().Publish("s.0", nil))
		r.expect(reader, seq, seq, 1)
	}
}
