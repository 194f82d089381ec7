package snapshot

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
)

func serve(t testing.TB, opts *server.Options) *server.Server {
	t.Helper()
	ns, err := server.NewServer(opts.Clone())
	must(t, err)
	ns.Start()
	t.Cleanup(func() { ns.Shutdown(); ns.WaitForShutdown() })
	return ns
}

type rig struct {
	*Store
	opts    *server.Options
	server  *server.Server
	objects jetstream.ObjectStore
}

func newRig(t testing.TB, maxPayload int32) *rig {
	t.Helper()
	r := &rig{opts: &server.Options{Host: "127.0.0.1", Port: -1, NoSigs: true, JetStream: true, JetStreamDomain: "hub", StoreDir: t.TempDir(), MaxPayload: maxPayload}}
	r.server = serve(t, r.opts)
	r.opts.Port = r.server.Addr().(*net.TCPAddr).Port
	conn, err := bus.Connect(r.server.ClientURL(), bus.Options{JetStreamDomain: "hub", NATS: []nats.Option{nats.ReconnectWait(10 * time.Millisecond)}})
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := conn.JetStream()
	must(t, err)
	r.objects, err = js.CreateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: "b"})
	must(t, err)
	r.Store, err = Open(t.Context(), conn, "b", nil)
	must(t, err)
	return r
}

func (r *rig) messages(t *testing.T) uint64 {
	t.Helper()
	info, err := r.stream.Info(t.Context())
	must(t, err)
	return info.State.Msgs
}

// noisy returns a snapshot whose states do not compress.
func noisy(t testing.TB, keys int) *Snapshot {
	s, random := Empty(graphOf(t, "struct{ Mean float64; N int32 }")), rand.New(rand.NewPCG(1, 2))
	for i := range keys {
		state := s.Kernels[0].Add(fmt.Appendf(nil, "sensor-%d", i), Never).State()
		binary.LittleEndian.PutUint64(state, random.Uint64())
		binary.LittleEndian.PutUint32(state[8:], random.Uint32())
	}
	return s
}

func TestASnapshotComesBackAndLeavesNoTrace(t *testing.T) {
	t.Parallel()
	r, ctx, want := newRig(t, 1024), t.Context(), noisy(t, 500)
	ref, err := r.put(ctx, "main.0/ä *", want)
	must(t, err)
	stored := r.messages(t)
	if again, err := r.put(ctx, ref.Name, want); err != nil || again != ref || r.messages(t) != stored {
		t.Errorf("a repeated Put gives %v, %v", again, err)
	}
	if _, err := r.put(ctx, ref.Name, noisy(t, 1)); !errors.Is(err, errExists) {
		t.Errorf("a Put over another gives %v", err)
	}
	got, err := r.get(ctx, ref)
	must(t, err)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}

	// An operator can back it up and restore it as any other object.
	backup, err := r.objects.GetBytes(ctx, ref.Name)
	must(t, err)
	must(t, r.remove(ctx, ref.Name))
	_, err = r.objects.Put(ctx, jetstream.ObjectMeta{Name: ref.Name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: 500}}, bytes.NewReader(backup))
	must(t, err)
	_, err = r.get(ctx, ref)
	must(t, err)

	_, err = r.put(ctx, "other", want)
	must(t, err)
	if names, err := r.objectNames(ctx, "main."); err != nil || !slices.Equal(names, []string{ref.Name}) {
		t.Errorf("the names are %q, %v", names, err)
	}
	for _, name := range []string{ref.Name, ref.Name, "other"} {
		must(t, r.remove(ctx, name))
	}
	if _, err := r.get(ctx, ref); !errors.Is(err, ErrMissing) || r.messages(t) != 0 {
		t.Errorf("after the delete, Get gives %v and %d messages are left", err, r.messages(t))
	}
}

func TestTheLatestCompleteSnapshotIsFoundAndOlderOnesArePruned(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, 1024), t.Context()
	if ref, _, err := r.Latest(ctx, "main", 1); ref != nil || err != nil {
		t.Fatalf("an empty store has %v, %v", ref, err)
	}
	var refs []Ref
	for _, id := range []ID{{"main", 1, 1, 0x20}, {"main", 1, 2, 9}, {"main", 1, 2, 0x10}, {"main", 10, 1, 1}} {
		ref, err := r.Save(ctx, id, noisy(t, 1))
		must(t, err)
		refs = append(refs, ref)
	}
	if name := refs[2].Name; !strings.HasPrefix(name, "main/1/00000002-000000000010-") {
		t.Errorf("the name is %s, which earlier releases would not sort", name)
	}
	if _, err := r.putWith(t, ID{"main", 1, 3, 0x30}.newName(), func() error { return context.Canceled }); err == nil {
		t.Fatal("the put was not interrupted")
	}
	if ref, id, err := r.Latest(ctx, "main", 1); err != nil || *ref != refs[2] || id != (ID{"main", 1, 3, 0x10}) {
		t.Errorf("the latest is %v, %v, %v", ref, id, err)
	}
	for _, c := range []struct {
		keep *Ref
		want []bool
	}{{nil, []bool{false, true, true, true}}, {&refs[2], []bool{false, false, true, true}}} {
		r.Prune(ctx, ID{Stage: "main", Index: 1, Epoch: 2}, c.keep)
		for i, ref := range refs {
			if has, err := r.Has(ctx, ref); has != c.want[i] || err != nil {
				t.Errorf("after a prune that keeps %v, Has(%s) gives %t, %v", c.keep, ref.Name, has, err)
			}
		}
	}
	if _, err := r.Load(ctx, &refs[0]); !errors.Is(err, ErrMissing) {
		t.Errorf("loading a pruned snapshot gives %v", err)
	}
}

func TestLossIsNamed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		harm func(context.Context, *rig) error
		want error
	}{
		"a chunk": {func(ctx context.Context, r *rig) error { return r.stream.DeleteMsg(ctx, 3) }, ErrCorrupt},
		"replaced": {func(ctx context.Context, r *rig) error {
			_, err := r.objects.PutString(ctx, "s", "other")
			return err
		}, ErrCorrupt},
		"removed":   {func(ctx context.Context, r *rig) error { return r.objects.Delete(ctx, "s") }, ErrMissing},
		"the store": {func(ctx context.Context, r *rig) error { return r.js.DeleteObjectStore(ctx, "b") }, ErrMissing},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, 1024)
			ref, err := r.put(t.Context(), "s", noisy(t, 100))
			must(t, err)
			must(t, c.harm(t.Context(), r))
			if _, err := r.get(t.Context(), ref); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}

// interrupted calls a function before each chunk.
type interrupted struct {
	jetstream.JetStream
	before func() error
}

func (js interrupted) PublishMsg(ctx context.Context, m *nats.Msg, opts ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	if m.Header == nil {
		if err := js.before(); err != nil {
			return nil, err
		}
	}
	return js.JetStream.PublishMsg(ctx, m, opts...)
}

// putWith calls a function between two chunks of a Put.
func (r *rig) putWith(t *testing.T, name string, meanwhile func() error) (Ref, error) {
	store, chunks := *r.Store, 0
	store.js = interrupted{r.js, func() error {
		if chunks++; chunks == 3 {
			return meanwhile()
		}
		return nil
	}}
	return store.put(t.Context(), name, noisy(t, 200))
}

func TestSweepTakesOnlyWhatNoSnapshotNeeds(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, 1024), t.Context()
	kept, err := r.putWith(t, "kept", func() error { return r.Sweep(ctx, time.Hour) })
	must(t, err)
	stored := r.messages(t)
	if _, err := r.putWith(t, "killed", func() error { return context.Canceled }); err == nil {
		t.Fatal("the Put was not interrupted")
	}
	if _, err := r.putWith(t, "frozen", func() error { return r.Sweep(ctx, 0) }); err == nil {
		t.Error("a Put succeeded although its first chunks were swept")
	}
	must(t, r.Sweep(ctx, 0))
	if _, err := r.get(ctx, kept); err != nil || r.messages(t) != stored {
		t.Errorf("Get gives %v, and %d messages are left, want %d", err, r.messages(t), stored)
	}
}

func TestAnOutageIsNotTakenForLoss(t *testing.T) {
	t.Parallel()
	r, want := newRig(t, 1024), noisy(t, 200)
	if _, err := r.putWith(t, "s", func() error { r.server.Shutdown(); return nats.ErrDisconnected }); err == nil {
		t.Fatal("the Put was not interrupted")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := r.get(ctx, Ref{Name: "s"}); err == nil || errors.Is(err, ErrMissing) || errors.Is(err, ErrCorrupt) {
		t.Errorf("with no server, Get gives %v", err)
	}
	r.server.WaitForShutdown()
	serve(t, r.opts)
	var ref Ref
	persist(t, func(ctx context.Context) (err error) { ref, err = r.put(ctx, "s", want); return err })
	_, err := r.get(t.Context(), ref)
	must(t, err)
}

func BenchmarkAMillionKeys(b *testing.B) {
	r, ctx, s := newRig(b, 0), b.Context(), noisy(b, 1_000_000)
	changed := graphOf(b, "struct{ N int64; Peak, Mean float64 }")
	var put, get, migrate time.Duration
	for b.Loop() {
		start := time.Now()
		ref, err := r.put(ctx, "s", s)
		must(b, err)
		put, start = put+time.Since(start), time.Now()
		got, err := r.get(ctx, ref)
		must(b, err)
		get, start = get+time.Since(start), time.Now()
		migrated, err := got.Migrate(changed)
		must(b, err)
		migrate += time.Since(start)
		if !bytes.Equal(got.Kernels[0].State.Entries, s.Kernels[0].State.Entries) || migrated.Kernels[0].Len() != 1_000_000 {
			b.Fatal("keys were lost")
		}
		must(b, r.remove(ctx, "s"))
		b.ReportMetric(float64(ref.Bytes)/1e6, "MB")
	}
	for unit, total := range map[string]time.Duration{"put-s": put, "get-s": get, "migrate-s": migrate} {
		b.ReportMetric(total.Seconds()/float64(b.N), unit)
	}
}
