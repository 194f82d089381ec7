package snapshot

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

var restarts = flag.Int("restarts", 0, "how many times to restart a server of a cluster while snapshots are stored")

func freePort(t *testing.T) int {
	spare, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer spare.Close()
	return spare.Addr().(*net.TCPAddr).Port
}

// persist repeats a call as a worker does, and fails on an error that would halt one.
func persist(t *testing.T, call func(context.Context) error) {
	t.Helper()
	eventually.True(t, "a call succeeds", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		err := call(ctx)
		if Lost(err) || errors.Is(err, errExists) {
			t.Fatal(err)
		}
		return err == nil
	})
}

func TestNoSnapshotIsLostOrThoughtLostInACluster(t *testing.T) {
	if *restarts == 0 {
		t.Skip("takes some seconds for each of -restarts")
	}
	var options []*server.Options
	var routes, urls []string
	for i := range 3 {
		o := &server.Options{
			ServerName: fmt.Sprint("n", i), Host: "127.0.0.1", Port: freePort(t), NoSigs: true, JetStream: true, StoreDir: t.TempDir(), MaxPayload: 4096,
			Cluster: server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: freePort(t)},
		}
		options, routes, urls = append(options, o), append(routes, fmt.Sprint("nats://127.0.0.1:", o.Cluster.Port)), append(urls, fmt.Sprint("127.0.0.1:", o.Port))
	}
	var servers []*server.Server
	for _, o := range options {
		o.Routes = server.RoutesFromStr(strings.Join(routes, ","))
		servers = append(servers, serve(t, o))
	}
	conn, err := bus.Connect(strings.Join(urls, ","), bus.Options{NATS: []nats.Option{nats.ReconnectWait(50 * time.Millisecond)}})
	must(t, err)
	defer conn.Close()
	js, err := conn.JetStream()
	must(t, err)
	var store *Store
	persist(t, func(ctx context.Context) (err error) {
		if _, err = js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "b", Replicas: 3}); err == nil {
			store, err = Open(ctx, conn, "b", nil)
		}
		return err
	})
	snap, random, round := noisy(t, 2000), rand.New(rand.NewPCG(3, 4)), 0
	cycle := func() {
		var ref Ref
		round++
		persist(t, func(ctx context.Context) (err error) { ref, err = store.put(ctx, fmt.Sprint(round), snap); return err })
		persist(t, func(ctx context.Context) error { return store.Sweep(ctx, 0) })
		persist(t, func(ctx context.Context) error { _, err := store.get(ctx, ref); return err })
		persist(t, func(ctx context.Context) error { return store.remove(ctx, ref.Name) })
	}
	for range *restarts {
		i := random.IntN(3)
		victim := servers[i]
		time.AfterFunc(time.Duration(random.IntN(50))*time.Millisecond, victim.Shutdown)
		for victim.Running() {
			cycle()
		}
		victim.WaitForShutdown()
		servers[i] = serve(t, options[i])
		cycle()
	}
	persist(t, func(ctx context.Context) error {
		if err := store.Sweep(ctx, 0); err != nil {
			return err
		}
		info, err := store.stream.Info(ctx)
		if err == nil && info.State.Msgs > 0 {
			return fmt.Errorf("%d messages are left", info.State.Msgs)
		}
		return err
	})
	t.Logf("%d snapshots", round)
}
