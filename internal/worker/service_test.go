package worker_test

import (
	"encoding/json"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
	"github.com/ringbus/ringbus/internal/worker"
)

func TestWorkersAnswerNATSsOwnTools(t *testing.T) {
	t.Parallel()
	o := newOperator(t, false)
	w := o.worker(twoStages, worker.Options{})
	ask := func(subject, payload string) *nats.Msg {
		m, err := o.client.Request(subject, []byte(payload), timeout)
		must(t, err)
		return m
	}
	var info micro.Info
	must(t, json.Unmarshal(ask("$SRV.INFO", "").Data, &info))
	if info.Name != "ringbus" || info.Metadata["pipeline"] != "two" || len(info.Endpoints) != 12 || info.Endpoints[0].Subject != "ring.two.ctl.status" {
		t.Errorf("discovery gives %+v", info)
	}
	must(t, o.client.Publish("ring.two.ctl.stop", []byte(`{"stage":"a"}`))) // with no reply subject, it is no request
	for _, c := range [][3]string{
		{"stop", "", "the pipeline has several stages, so name one: a or b"},
		{"stop", `{"stage":"c\r\nX: y"}`, `no stage "c\r\nX: y"`},
		{"stop", `{"stages":["a"]}`, `unknown field "stages"`},
		{"stop", `{"stage":"a"}{}`, "more follows it"},
		{"stop", `{"stage":"a","timeout_seconds":1e300}`, "at most an hour"},
		{"stop", `{"stage":"a","window_seconds":-1e300}`, "at most an hour"},
		{"barrier", `{"barrier":"don"}`, "did you mean done?"},
		{"reset", `{"stage":"a","level":"context","cancel":true}`, "choose the level hard or full"},
		{"reset", `{"stage":"a"}`, ""},
		{"profile", `{"stage":"a"}`, ""},
		{"resume", "\ufeff{\"stage\": \"a\"}\r\n\r\n", ""},
	} {
		if got := ask("ring.two.ctl."+c[0], c[1]).Header.Get(micro.ErrorHeader); !strings.Contains(got, c[2]) || c[2] == "" && got != "" {
			t.Errorf("%s %s gives %q, want %q", c[0], c[1], got, c[2])
		}
	}
	wantSame(t, "/ready", readiness(w), "ready")
}

func TestALongRequestHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	o := newOperator(t, false)
	o.worker(twoStages, worker.Options{})
	must(t, o.client.PublishRequest("ring.two.ctl.profile", nats.NewInbox(), []byte(`{"stage":"a","window_seconds":3600}`)))
	m, err := o.client.Request("ring.two.ctl.profile", []byte(`{"stage":"b","window_seconds":0.01}`), timeout)
	if must(t, err); !strings.Contains(string(m.Data), `"bottleneck"`) {
		t.Errorf("the second profile is %s", m.Data)
	}
}

func TestControlOutlastsTheServer(t *testing.T) {
	t.Parallel()
	first, err := bus.Serve(freePort, nil)
	must(t, err)
	url := first.URL()
	w := run(t, oneStage, worker.Options{Server: url, HTTP: freePort})
	first.Close()
	second, err := bus.Serve(strings.TrimPrefix(url, "nats://"), nil)
	must(t, err)
	defer second.Close()
	defer w.Close() // the cleanup checks its result
	operatorAt(t, url).members(1)
}

func TestAWorkerWithoutPermissionForControlRunsAndSaysSoOnce(t *testing.T) {
	t.Parallel()
	deny := func(subjects ...string) *server.SubjectPermission { return &server.SubjectPermission{Deny: subjects} }
	for name, c := range map[string]struct {
		may  server.Permissions
		says string
	}{
		"to listen":   {server.Permissions{Subscribe: deny("ring.two.ctl.>", "$SRV.>")}, "control is off"},
		"to answer":   {server.Permissions{Publish: deny("_INBOX.>")}, "control is off"},
		"to be found": {server.Permissions{Subscribe: deny("$SRV.>")}, "discovery is off"},
	} {
		t.Run(name, func(t *testing.T) {
			s, err := server.NewServer(&server.Options{
				Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoAuthUser: "operator",
				Users: []*server.User{{Username: "operator"}, {Username: "worker", Password: "xyzzy", Permissions: &c.may}},
			})
			must(t, err)
			s.Start()
			t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
			eventually.True(t, "the server listens", func() bool { return s.ReadyForConnections(time.Second) })
			o, log := operatorAt(t, s.ClientURL()), new(logtest.Buffer)
			w := o.worker(oneStage, worker.Options{
				Bus: bus.Options{NATS: []nats.Option{nats.UserInfo("worker", "xyzzy")}}, Log: slog.New(slog.NewTextHandler(log, nil)),
			})
			for _, subject := range []string{"$SRV.PING", "ring.two.ctl.status", "ring.two.ctl.status"} {
				must(t, o.client.PublishRequest(subject, nats.NewInbox(), nil))
			}
			eventually.True(t, "the log says "+c.says, func() bool { return log.Count(c.says) > 0 })
			o.send(3)
			o.wantMean(3)
			wantSame(t, "/ready", readiness(w), "ready")
			must(t, w.Close())
			wantSame(t, "lines about permissions", log.Count("permissions violation:"), 1)
		})
	}
}
