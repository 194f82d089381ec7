package plan_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"pgregory.net/rapid"

	"github.com/ringbus/ringbus/internal/plan"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestPartitionOfIsTheServersHash(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := plan.Stage{Partitions: rapid.IntRange(1, 256).Draw(t, "partitions")}
		key := strings.Join(rapid.SliceOfN(rapid.StringMatching(`[a-zA-Z0-9é世_-]{1,6}`), 3, 3).Draw(t, "tokens"), ".")
		transform := must(server.NewSubjectTransform("*.*.*", fmt.Sprintf("{{partition(%d,1,2,3)}}", s.Partitions)))
		if got, want := strconv.Itoa(s.PartitionOf([]byte(key))), must(transform.Match(key)); got != want {
			t.Fatalf("%s is in partition %s, but the server says %s", key, got, want)
		}
	})
}

func TestPartitionOfAllocatesNothing(t *testing.T) {
	s, key := plan.Stage{Partitions: 7}, []byte("acme.v7")
	if allocations := testing.AllocsPerRun(100, func() { s.PartitionOf(key) }); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestAServerWithTheMappingsRoutesEachKeyToItsOwner(t *testing.T) {
	p := mustParse(t, `
name: routed
topics:
  sensors: {subject: "sensors.{partition}.{key}"}
  fleet:   {subject: "{partition}.fleet.{tenant}.*.{vehicle}.>"}
  plain:   {subject: "plain.{key}"}
kernels:
  a: {use: ewma, stage: a, subscribes: [sensors, fleet, plain], publishes: {out: []}}
  b: {use: ewma, stage: b, subscribes: sensors, publishes: {out: []}}
stages: {a: {partitions: 5}, b: {partitions: 5}}
`)
	stage := p.Stages[0]
	if plain := stage.Inputs[2]; len(p.Mappings()) != 2 || plain.Mapping != nil || plain.Filter(3) != "plain.*" {
		t.Fatalf("the mappings are %v, and the plain input is %+v", p.Mappings(), plain)
	}
	conn := connectWith(t, p.Mappings())
	for i, c := range []struct{ subject, key string }{{"sensors.s%d", "s%d"}, {"fleet.acme.gps.v%d.x.y", "acme.v%d"}} {
		in := stage.Inputs[i]
		var subscriptions []*nats.Subscription
		for partition := range stage.Partitions {
			subscriptions = append(subscriptions, must(conn.SubscribeSync(in.Filter(partition))))
		}
		for n := range 40 {
			if err := conn.Publish(fmt.Sprintf(c.subject, n), nil); err != nil {
				t.Fatal(err)
			}
			want := fmt.Sprintf(c.key, n)
			m, err := subscriptions[stage.PartitionOf([]byte(want))].NextMsg(30 * time.Second)
			if err != nil {
				t.Fatalf("the owner of %s got nothing: %v", want, err)
			}
			if key, err := in.Subject.AppendKey(nil, m.Subject); string(key) != want {
				t.Fatalf("%s has the key %q (%v), want %s", m.Subject, key, err, want)
			}
		}
	}
}

// connectWith starts a server from a configuration file that has some mappings.
func connectWith(t *testing.T, mappings []plan.Mapping) *nats.Conn {
	t.Helper()
	text := []byte("mappings {\n")
	for _, m := range mappings {
		text = fmt.Appendf(text, "  %q: %q\n", m.From, m.To)
	}
	path := filepath.Join(t.TempDir(), "nats.conf")
	if err := os.WriteFile(path, append(text, "}\n"...), 0o600); err != nil {
		t.Fatal(err)
	}
	options := must(server.ProcessConfigFile(path))
	options.DontListen, options.NoSigs = true, true
	s := must(server.NewServer(options))
	s.Start()
	t.Cleanup(s.Shutdown)
	conn := must(nats.Connect("", nats.InProcessServer(s), nats.Timeout(30*time.Second)))
	t.Cleanup(conn.Close)
	return conn
}
