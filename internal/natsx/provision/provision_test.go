package provision_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/provision"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// account starts a server, and returns a client in an account with some limits.
func account(t *testing.T, limits string) jetstream.JetStream {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "server.conf")
	must(0, os.WriteFile(file, fmt.Appendf(nil, "jetstream {store_dir: %q}\naccounts {A {jetstream {%s}, users: [{user: a, password: a}]}}", t.TempDir(), limits), 0o600))
	opts := must(server.ProcessConfigFile(file))
	opts.Host, opts.Port, opts.NoSigs = "127.0.0.1", server.RANDOM_PORT, true
	s := must(server.NewServer(opts))
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	conn := must(nats.Connect(s.ClientURL(), nats.UserInfo("a", "a")))
	t.Cleanup(conn.Close)
	return must(jetstream.New(conn, jetstream.WithDefaultTimeout(eventually.Timeout)))
}

// store writes so many halves of a MiB to a pipeline's object store.
func store(t *testing.T, js jetstream.JetStream, pipeline string, chunks int) (err error) {
	chunk := make([]byte, 512<<10)
	for ; chunks > 0 && err == nil; chunks-- {
		_, err = provision.Growing(t.Context(), js, "OBJ_RING_"+pipeline, len(chunk), func() (*jetstream.PubAck, error) {
			return js.Publish(t.Context(), "$O.RING_"+pipeline+".C.x", chunk)
		})
	}
	return err
}

func TestManyObjectStoresAndALargeStateFitOneAccount(t *testing.T) {
	for _, limits := range []string{"max_file: 32MB", "max_file: 32MB, max_bytes_required: true"} {
		t.Run(limits, func(t *testing.T) {
			js := account(t, limits)
			for i := range 20 {
				must(provision.Snapshots(t.Context(), js, jsapi.Policy{}, fmt.Sprint("p", i), 0, 0))
			}
			if err := store(t, js, "p19", 30); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestAnOperatorsLimitDoesNotGrow(t *testing.T) {
	js := account(t, "max_file: 32MB, max_bytes_required: true")
	config := must(provision.Snapshots(t.Context(), js, jsapi.Policy{}, "p", 0, 0)).Config
	config.MaxBytes = 2 << 20
	must(js.UpdateStream(t.Context(), config))
	if err := store(t, js, "p", 5); err == nil || !strings.Contains(err.Error(), "max_bytes of 2MiB") {
		t.Errorf("the error is %v", err)
	}
}

func TestAReserveTakesTheRoomThatThereIs(t *testing.T) {
	js, own := account(t, "max_file: 9MB"), provision.Limits{Bytes: 8 << 20, Msgs: provision.NoLimit}
	stream := must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "LOG", MaxBytes: own.Bytes}))
	must(0, provision.Update(t.Context(), js, jsapi.Policy{}, provision.Closed(stream.CachedInfo().Config, own, own.WithReserve()), own.Bytes))
	if c := must(stream.Info(t.Context())).Config; c.MaxBytes <= own.Bytes || provision.LimitsOf(c) != own {
		t.Errorf("max_bytes is %d, in place of %+v", c.MaxBytes, provision.LimitsOf(c))
	}
}
