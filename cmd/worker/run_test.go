package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
)

// meansPipeline is all that most tests run, so that native compiles it once.
const meansPipeline = `
name: means
topics:
  values: {subject: "values.{key}"}
  means:  {subject: "means.{key}"}
kernels:
  mean: {use: ewma, subscribes: [values], publishes: [means], params: {alpha: 0.5}}
`

func startMeans(t testing.TB, backend string, flags ...string) *process {
	t.Helper()
	return start(t, workerCommand(writeFile(t, "means.yaml", meansPipeline), append(flags, "--backend", backend)...))
}

func TestRoutes(t *testing.T) {
	worker := startMeans(t, "auto")
	for route, want := range map[string]int{"/healthz": 200, "/ready": 200, "/metrics": 200, "/other": 404} {
		if got, body := worker.get(route); got != want {
			t.Errorf("%s: got %d %s, want %d", route, got, body, want)
		}
	}
	worker.awaitRecords(0, 0, 0)
}

func TestServerFromEnvironment(t *testing.T) {
	server := serve(t, "127.0.0.1:0")
	cmd := workerCommand(writeFile(t, "means.yaml", meansPipeline), "--http", "off")
	cmd.Env = append(cmd.Env, "NATS_URL="+strings.Replace(server.URL(), "//", "//user:hunter2@", 1))
	worker := start(t, cmd)

	client := connect(t, server.URL())
	means := subscribe(t, client, "means.*")
	must(t, client.Publish("values.a", []byte(`{"value":3}`)))
	wantNext(t, means, "means.a", `{"value":3,"mean":3}`)
	for _, unwanted := range []string{"hunter2", "embedded", "http://"} {
		if strings.Contains(worker.printed.String(), unwanted) {
			t.Errorf("the worker printed %q", unwanted)
		}
	}
}

func TestPortsInUse(t *testing.T) {
	taken := strings.TrimPrefix(serve(t, "127.0.0.1:0").URL(), "nats://")
	for flag, advice := range map[string]string{"--http": "give --http another", "--listen": "choose another address"} {
		worker := launch(t, workerCommand(writeFile(t, "means.yaml", meansPipeline), flag, taken))
		worker.wantExit(1)
		worker.awaitOutput(taken + ".*" + advice)
	}
}

func TestBadInputMakesOneDeadLetterEach(t *testing.T) {
	cases := []struct{ subject, stamp, payload, cause string }{
		{"values.a", "", `{"value":`, "JSON"},
		{"values.a", "", `{"other":1}`, "value"},
		{"values.a", "", `{"value":"warm"}`, "value"},
		{"values.a", "", `{"value":1e999}`, "value"},
		{"values.a", "", "\xff\x00", "JSON"},
		{"values.a", "ffffffffffff0000", `{"value":1}`, "ahead"},
		{"values.a", "yesterday", `{"value":1}`, "Ring-Hlc"},
		{"values." + strings.Repeat("k", 256), "", `{"value":1}`, "has 256 bytes; the most is 255"},
	}
	onEachBackend(t, func(t *testing.T, backend string) {
		worker := startMeans(t, backend)
		client := worker.client()
		means, dead := subscribe(t, client, "means.*"), subscribe(t, client, "ring.means.dead")
		var last hlc.Stamp
		for _, c := range cases {
			bad := &nats.Msg{Subject: c.subject, Data: []byte(c.payload)}
			if c.stamp != "" {
				bad.Header = nats.Header{"Ring-Hlc": {c.stamp}}
			}
			must(t, client.PublishMsg(bad))
			must(t, client.Publish("values.a", []byte(`{"value":8}`)))

			letter := wantNext(t, dead, "ring.means.dead", c.payload).Header
			if letter.Get("Ring-Subject") != c.subject || !strings.Contains(letter.Get("Ring-Error"), c.cause) {
				t.Errorf("%q: got the headers %v, want its subject and a cause that names %s", c.payload, letter, c.cause)
			}
			stamp, err := hlc.Parse(wantNext(t, means, "means.a", `{"value":8,"mean":8}`).Header.Get("Ring-Hlc"))
			if err != nil || stamp <= last {
				t.Errorf("the stamp after %s is %s, %v", last, stamp, err)
			}
			last = stamp
		}
		worker.awaitRecords(2*len(cases), len(cases), len(cases))
	})
}

func TestStateSurvivesServerRestart(t *testing.T) {
	skipIfShort(t)
	onEachBackend(t, func(t *testing.T, backend string) {
		server := serve(t, "127.0.0.1:0")
		url := server.URL()
		worker := startMeans(t, backend, "--server", url)
		exchange := func(value, want string) {
			client := connect(t, url)
			means := subscribe(t, client, "means.*")
			must(t, client.Publish("values.a", []byte(value)))
			wantNext(t, means, "means.a", want)
		}
		exchange(`{"value":10}`, `{"value":10,"mean":10}`)

		server.Close()
		worker.awaitReadiness(http.StatusServiceUnavailable, "disconnected")
		if status, _ := worker.get("/healthz"); status != http.StatusOK {
			t.Errorf("/healthz gives %d in an outage; a restart would lose the state for nothing", status)
		}
		serve(t, strings.TrimPrefix(url, "nats://"))
		worker.awaitReadiness(http.StatusOK, "ready")
		exchange(`{"value":20}`, `{"value":20,"mean":15}`)
	})
}
