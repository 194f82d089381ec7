package saved

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/halttest"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

const means = `name: means
stages: {main: {partitions: 2}}
topics:
  values: {subject: "values.{key}", stream: VALUES, start: all}
  means: {subject: "means.{key}"}
kernels:
  mean: {use: ewma, stage: main, max_keys: 8, subscribes: [values], publishes: [means], params: {alpha: 0.5}}
`

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %v, want one with %q", err, part)
		}
	}
}

// rig is a server with the stream VALUES, and a worker's connection to it.
type rig struct {
	t           *testing.T
	opts        *server.Options
	server      *server.Server
	js          jetstream.JetStream // an administrator's
	conn        *bus.Conn
	incarnation uint64
}

// newRig takes the account's JetStream limits and the worker's permissions, as a server's configuration writes them.
func newRig(t *testing.T, limits, permissions string) *rig {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "server.conf")
	must(t, os.WriteFile(file, fmt.Appendf(nil, "jetstream {store_dir: %q}\naccounts {A {jetstream {%s}, users: [{user: admin, password: a}, {user: worker, password: w, permissions {%s}}]}}",
		t.TempDir(), limits, permissions), 0o600))
	opts, err := server.ProcessConfigFile(file)
	must(t, err)
	opts.Host, opts.Port, opts.NoSigs, opts.NoLog, opts.AuthTimeout = "127.0.0.1", server.RANDOM_PORT, true, true, eventually.Timeout.Seconds()
	r := &rig{t: t, opts: opts}
	r.serve()
	opts.Port = r.server.Addr().(*net.TCPAddr).Port
	r.conn = r.connect("worker", "w")
	r.js, err = r.connect("admin", "a").JetStream()
	must(t, err)
	_, err = r.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "VALUES", Subjects: []string{"values.>"}})
	must(t, err)
	return r
}

func (r *rig) serve() {
	s, err := server.NewServer(r.opts.Clone())
	must(r.t, err)
	s.Start()
	r.server = s
	r.t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
}

func (r *rig) connect(user, password string) *bus.Conn {
	conn, err := bus.Connect(r.server.ClientURL(), bus.Options{NATS: []nats.Option{nats.UserInfo(user, password), nats.ReconnectWait(10 * time.Millisecond), nats.Timeout(eventually.Timeout)}})
	must(r.t, err)
	r.t.Cleanup(conn.Close)
	return conn
}

// options returns those of the pipeline means, with some of its text replaced.
func (r *rig) options(oldnew ...string) Options {
	r.t.Helper()
	p, err := plan.Parse("means.yaml", []byte(strings.NewReplacer(oldnew...).Replace(means)), plan.Options{})
	must(r.t, err)
	return Options{Bus: r.conn, Plan: p}
}

func (r *rig) open(oldnew ...string) *Store {
	r.t.Helper()
	s, err := Open(r.t.Context(), r.options(oldnew...))
	must(r.t, err)
	return s
}

// refuse checks that Open refuses a version, and changes nothing. It returns the options that accept what the error names.
func (r *rig) refuse(oldnew []string, parts ...string) Options {
	r.t.Helper()
	opts, before := r.options(oldnew...), r.bucket().CachedInfo().State
	_, err := Open(r.t.Context(), opts)
	wantError(r.t, err, parts...)
	if after := r.bucket().CachedInfo().State; after.LastSeq != before.LastSeq || after.Msgs != before.Msgs {
		r.t.Error("a refusal has changed the object store")
	}
	opts.AcceptLoss = halttest.NamedIn(err.Error())
	return opts
}

func (r *rig) claim(s *Store, index int) *Partition {
	r.t.Helper()
	r.incarnation++
	p, err := s.Claim(r.t.Context(), s.opts.Plan.Stages[0], index, r.incarnation)
	must(r.t, err)
	return p
}

// checkpoint returns one in which the first kernel has some keys, each with a state that is its own.
func checkpoint(st *plan.Stage, keys ...string) snapshot.Checkpoint {
	snap := snapshot.Empty(st.Graph)
	for _, key := range keys {
		binary.LittleEndian.PutUint32(snap.Kernels[0].Add([]byte(key), snapshot.Never).State(), uint32(len(key)))
	}
	c := snapshot.Checkpoint{Now: 7, Clock: 8}
	for _, k := range snap.Kernels {
		c.Kernels = append(c.Kernels, k.State)
	}
	return c
}

// at returns the positions of a partition that has read VALUES up to a sequence.
func (r *rig) at(seq uint64) map[string]stream.Position {
	values, err := r.js.Stream(r.t.Context(), "VALUES")
	must(r.t, err)
	return map[string]stream.Position{"values": {Stream: "VALUES", Created: values.CachedInfo().Created, Seq: seq, At: time.Now()}}
}

// run claims a partition, and saves it with a position and some keys.
func (r *rig) run(s *Store, index int, seq uint64, keys ...string) {
	r.t.Helper()
	p := r.claim(s, index)
	must(r.t, p.Save(r.t.Context(), checkpoint(p.stage, keys...), r.at(seq), nil))
}

// want checks what a partition loads: its keys, and the sequence of each topic.
func (r *rig) want(p *Partition, want string) State {
	r.t.Helper()
	state, err := p.Load(r.t.Context())
	must(r.t, err)
	keys, seqs := []string{}, map[string]uint64{}
	k := &snapshot.Capture(p.stage.Graph, state.Checkpoint).Kernels[0]
	for e := range k.Live(0) {
		if keys = append(keys, string(k.Key(e))); binary.LittleEndian.Uint32(e.State()) != uint32(len(k.Key(e))) {
			r.t.Errorf("key %s has another state", k.Key(e))
		}
	}
	for topic, position := range state.Streams {
		seqs[topic] = position.Seq
	}
	if got := fmt.Sprint(keys, seqs); got != want {
		r.t.Fatalf("loaded %s, want %s", got, want)
	}
	return state
}

func (r *rig) publish(subjects ...string) {
	for _, subject := range subjects {
		_, err := r.js.Publish(r.t.Context(), subject, []byte("1"))
		must(r.t, err)
	}
}

func (r *rig) bucket() jetstream.Stream {
	r.t.Helper()
	s, err := r.js.Stream(r.t.Context(), "OBJ_RING_means")
	must(r.t, err)
	return s
}

func (r *rig) purge(subject string) {
	must(r.t, r.bucket().Purge(r.t.Context(), jetstream.WithPurgeSubject(subject)))
}

func (r *rig) admin() *Admin {
	r.t.Helper()
	a, err := Attach(r.t.Context(), r.conn, "means")
	must(r.t, err)
	return a
}
