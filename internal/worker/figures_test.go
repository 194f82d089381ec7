package worker_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/control"
)

const lagSample = `ringbus_lag_messages{partition="0",pipeline="two",stage="main"} `

func TestTheLagIsTheWholeBacklog(t *testing.T) {
	t.Parallel()
	const backlog = 20_000 // more than a worker fetches ahead
	fromStream := strings.Replace(oneStage, `"values.{key}"`, `"values.{key}", stream: VALUES`, 1)
	for name, pipeline := range map[string]string{
		"core": oneStage, "stream": fromStream, "log": oneStage + "durable: true\n",
		"importer": fromStream + "durable: true\nstorage: {max_bytes: 2MiB}\n", // it stops when the log has no room
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := operatorAt(t, serveConfigured(t, jetStreamIn(t), "").ClientURL())
			if strings.Contains(pipeline, "VALUES") {
				js, err := o.conn.JetStream()
				must(t, err)
				_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "VALUES", Subjects: []string{"values.*"}})
				must(t, err)
			}
			w := o.worker(pipeline, worker.Options{})
			awaitSample(t, w, lagSample+"0")
			members := o.members(1)
			o.command(members, control.Pause, control.Request{})
			for i := range backlog {
				must(t, o.client.Publish("values.k", fmt.Appendf(nil, `{"value":1,"pad":"%0100d"}`, i)))
			}
			awaitSample(t, w, fmt.Sprint(lagSample, backlog))
			// The stream and the log are counted at different moments, so the sum moves until the copying stops.
			eventually.True(t, "ctl status shows the backlog as queued", func() bool { return o.members(1).Holders("main", 0)[0].Queued == backlog })
			if name != "importer" {
				o.command(members, control.Resume, control.Request{})
				awaitSample(t, w, lagSample+"0")
			}
		})
	}
}

func TestWhatABreakHidesIsMarkedUnknown(t *testing.T) {
	t.Parallel()
	s, log := serveConfigured(t, "", ""), &logtest.Buffer{}
	o := operatorAt(t, s.ClientURL())
	w := o.worker(oneStage, worker.Options{Log: log.Logger()})
	awaitSample(t, w, `ringbus_unknown_losses_total{pipeline="two"} 0`)
	clients, err := s.Connz(&server.ConnzOptions{})
	must(t, err)
	for _, client := range clients.Conns {
		if client.Name == "ringbus two" {
			must(t, s.DisconnectClientByID(client.Cid)) // as it would a slow consumer
		}
	}
	awaitSample(t, w, `ringbus_unknown_losses_total{pipeline="two"} 1`)
	log.Await(t, "incoming_lost=unknown")
	wantSame(t, "ctl status marks the drops", o.members(1).Holders("main", 0)[0].DroppedUnknown, true)
	page, err := fetch(w.HTTPURL() + "/status/snapshot")
	must(t, err)
	wantSame(t, "the status page marks the drops", strings.Contains(string(page), `"dropped_unknown":true`), true)
	awaitReadiness(t, w, "ready")
	must(t, w.Close())
	wantSame(t, "the totals", w.Counts(), worker.Counts{UnknownLosses: 1})
}

func TestTheLagOfALogThatCannotBeReadIsUnknown(t *testing.T) {
	t.Parallel()
	storage := jetStreamIn(t)
	s := serveConfigured(t, "", storage)
	w := operatorAt(t, s.ClientURL()).worker(oneStage+"durable: true\n", worker.Options{})
	awaitSample(t, w, lagSample+"0")
	s.reload("")
	awaitSample(t, w, lagSample+"NaN")
	s.reload(storage)
	eventually.True(t, "the worker is ready", func() bool { return readiness(w) == "ready" })
	awaitSample(t, w, lagSample+"0")
}
