package worker_test

import (
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
	"github.com/ringbus/ringbus/internal/worker"
)

var routed = strings.Replace(oneStage, "values.{key}", "values.{partition}.{key}", 1) + "stages: {main: {partitions: 4}}\n"

func mappingFor(partitions int) string {
	return fmt.Sprintf(`mappings { 'values.*': 'values.{{partition(%d,1)}}.{{wildcard(1)}}' }`, partitions)
}

func jetStreamIn(t *testing.T) string { return fmt.Sprintf("jetstream {store_dir: %q}", t.TempDir()) }

func awaitReadiness(t *testing.T, w *worker.Worker, text string) {
	t.Helper()
	eventually.True(t, "/ready says "+text, func() bool { return strings.HasPrefix(readiness(w), text) })
}

func TestAMissingMappingFailsReadyUntilItIsThere(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ pipeline, mapping, cause string }{
		"core":          {routed, "", "has no mapping"},
		"durable":       {routed + "durable: true\n", "", "has no mapping"},
		"another count": {routed, mappingFor(8), "not to the 4 partitions"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, log := serveConfigured(t, jetStreamIn(t), c.mapping), &logtest.Buffer{}
			o := operatorAt(t, s.ClientURL())
			w := o.worker(c.pipeline, worker.Options{Log: log.Logger()})
			body := readiness(w)
			printed := regexp.MustCompile(`mappings \{.*\}`).FindString(body)
			if !strings.HasPrefix(body, "unmapped\n") || !strings.Contains(body, c.cause) || printed != mappingFor(4) || !log.Has(printed) {
				t.Fatalf("/ready says %q, and the log must have the mapping too", body)
			}
			s.reload(printed)
			awaitReadiness(t, w, "ready")
			o.send(4)
			o.wantMean(4)
		})
	}
}

func TestAMappingThatAReloadRemovesIsNoticed(t *testing.T) {
	t.Parallel()
	s := serveConfigured(t, "", mappingFor(4))
	o := operatorAt(t, s.ClientURL())
	w := o.worker(routed, worker.Options{})
	wantSame(t, "/ready", readiness(w), "ready")
	s.reload(`mappings {a: b}`) // with no block at all, the server would keep the old one
	o.send(1)
	awaitReadiness(t, w, "unmapped")
	wantSame(t, "the unknown losses", w.Counts().UnknownLosses, 1)
	eventually.True(t, "a trace names the server", func() bool { return strings.Contains(readiness(w), "has no mapping") })
	s.reload(mappingFor(4))
	awaitReadiness(t, w, "ready")
}

func TestTheOneServerThatLacksTheMappingIsNamed(t *testing.T) {
	t.Parallel()
	servers := serveCluster(t, mappingFor(4), mappingFor(4), "")
	o := operatorAt(t, servers[0].ClientURL())
	w := o.worker(routed, worker.Options{})
	o.send(4)
	o.wantMean(4)
	awaitReadiness(t, w, fmt.Sprintf("unmapped\nNATS at %s has no mapping", servers[2].Addr()))
}

func TestClientsMayFillInThePartitionThemselves(t *testing.T) {
	t.Parallel()
	o := operatorAt(t, serveConfigured(t, "", "").ClientURL())
	w := o.worker(routed, worker.Options{})
	must(t, o.client.Publish("values.2.k", []byte(`{"value":4}`)))
	o.wantMean(4)
	awaitReadiness(t, w, "ready")
}

func TestAWorkerThatMayNotCheckTheMappingRuns(t *testing.T) {
	t.Parallel()
	const users = `no_auth_user: all, authorization {users: [{user: all, password: p},
		{user: least, password: p, permissions: {subscribe: ["values.0.*", "values.1.*", "values.2.*", "values.3.*"], publish: ["means.*", "ring.two.dead"]}}]}`
	s, log := serveConfigured(t, users, mappingFor(4)), &logtest.Buffer{}
	o := operatorAt(t, s.ClientURL())
	w := run(t, routed, worker.Options{Server: "least:p@" + s.Addr().String(), HTTP: freePort, Log: log.Logger()})
	log.Await(t, "may not notice")
	o.send(4)
	o.wantMean(4)
	wantSame(t, "/ready", readiness(w), "ready")
	must(t, w.Close())
	wantSame(t, "the counts", w.Counts(), worker.Counts{In: 1, Out: 1})
}

// The server gives an MQTT client even a message that has Nats-Trace-Only.
func TestNobodyReceivesTheProbe(t *testing.T) {
	t.Parallel()
	s := serveConfigured(t, jetStreamIn(t)+"\nserver_name: one, mqtt {listen: \"127.0.0.1:-1\"}", mappingFor(4))
	o := operatorAt(t, s.ClientURL())
	plain := subscribe(t, o.client, "values.>")
	state, err := s.Varz(&server.VarzOptions{})
	must(t, err)
	mqtt, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", state.MQTT.Port))
	must(t, err)
	defer mqtt.Close()
	exchange := func(packet, want string) {
		t.Helper()
		_, err := io.WriteString(mqtt, packet)
		must(t, err)
		got := make([]byte, len(want))
		_, err = io.ReadFull(mqtt, got)
		must(t, err)
		wantSame(t, "what the MQTT client gets", string(got), want)
	}
	exchange("\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01c", "\x20\x02\x00\x00") // CONNECT
	exchange("\x82\x0d\x00\x01\x00\x08values/#\x00", "\x90\x03\x00\x01\x00")      // SUBSCRIBE

	log := &logtest.Buffer{}
	o.worker(routed+"durable: true\n", worker.Options{Log: log.Logger()})
	wantSame(t, "the check was left out", log.Has("may not notice"), false)
	exchange("\xc0\x00", "\xd0\x00") // PINGREQ, whose answer would follow a message
	must(t, o.client.Flush())
	count, _, err := plain.Pending()
	must(t, err)
	wantSame(t, "the messages for a NATS client", count, 0)
}
