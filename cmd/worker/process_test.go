package main

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
)

const timeout = eventually.Timeout

func onEachBackend(t *testing.T, test func(t *testing.T, backend string)) {
	for _, backend := range conformance.Names() {
		t.Run(backend, func(t *testing.T) { test(t, backend) })
	}
}

// process is a running "worker run". The program is a copy of the test binary,
// which TestMain has put on the PATH, so these tests need no Go toolchain.
type process struct {
	t       testing.TB
	cmd     *exec.Cmd
	printed logtest.Buffer
	exited  chan struct{}
}

// workerCommand runs a pipeline on free ports. Later flags override those.
func workerCommand(pipeline string, flags ...string) *exec.Cmd {
	cmd := exec.Command("worker", append([]string{"run", pipeline, "--http", "127.0.0.1:0", "--listen", "127.0.0.1:0"}, flags...)...)
	// It must not find the NATS settings of whoever runs the tests.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "NATS_") })
	cmd.Env = append(cmd.Env, "XDG_CONFIG_HOME="+os.DevNull)
	return cmd
}

// start returns once the worker has said that it is ready.
func start(t testing.TB, cmd *exec.Cmd) *process {
	t.Helper()
	p := launch(t, cmd)
	p.awaitOutput(`is ready`)
	return p
}

func launch(t testing.TB, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd, exited: make(chan struct{})}
	var printed io.Writer = &p.printed
	if testing.Verbose() { // a test that is killed for hanging runs no cleanup
		printed = io.MultiWriter(printed, t.Output())
	}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = printed, printed, time.Second
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have exited already
		<-p.exited
		if t.Failed() && !testing.Verbose() {
			t.Logf("the worker printed:\n%s", &p.printed)
		}
	})
	return p
}

// awaitOutput waits for the worker to print a match, and returns its last group.
func (p *process) awaitOutput(pattern string) string {
	p.t.Helper()
	var match []string
	wanted := regexp.MustCompile(pattern)
	eventually.True(p.t, "the worker prints "+pattern, func() bool {
		exited := p.hasExited()
		match = wanted.FindStringSubmatch(p.printed.String())
		if match == nil && exited {
			p.t.Fatalf("the worker exited without printing %s", pattern)
		}
		return match != nil
	})
	return match[len(match)-1]
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) signal(s os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(s); err != nil {
		p.t.Fatal(err)
	}
}

func (p *process) wantExit(code int) {
	p.t.Helper()
	eventually.True(p.t, "the worker exits", p.hasExited)
	if got := p.cmd.ProcessState; got.ExitCode() != code {
		p.t.Fatalf("the worker ended with %s, want exit status %d", got, code)
	}
}

// client connects to the worker's embedded server.
func (p *process) client() *nats.Conn {
	p.t.Helper()
	return connect(p.t, p.awaitOutput(`NATS +(\S+)`))
}

func (p *process) get(route string) (status int, body string) {
	p.t.Helper()
	response, err := http.Get(p.awaitOutput(`(http://[\d.:]+)\s`) + route)
	if err != nil {
		p.t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		p.t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

// awaitReadiness waits for one answer from /ready.
func (p *process) awaitReadiness(status int, body string) {
	p.t.Helper()
	eventually.True(p.t, "/ready says "+body, func() bool {
		gotStatus, gotBody := p.get("/ready")
		return gotStatus == status && gotBody == body+"\n"
	})
}

// awaitRecords waits for the counters on /metrics to reach exactly these values.
func (p *process) awaitRecords(in, out, dead int) {
	p.t.Helper()
	for name, want := range map[string]int{"in": in, "out": out, "dead": dead, "dropped": 0} {
		sample := regexp.MustCompile(`(?m)^ringbus_records_` + name + `_total\{partition="0",pipeline="\w+",stage="main"\} (\d+)$`)
		eventually.True(p.t, "/metrics counts "+strconv.Itoa(want)+" "+name, func() bool {
			_, body := p.get("/metrics")
			match := sample.FindStringSubmatch(body)
			if match == nil {
				p.t.Fatalf("no counter of records %s in:\n%s", name, body)
			}
			got, _ := strconv.Atoi(match[1])
			if got > want {
				p.t.Fatalf("/metrics counts %d %s, want %d", got, name, want)
			}
			return got == want
		})
	}
}

// skipIfShort leaves a test out of go test -short, which keeps the scripts, the quickest tests on go, and one on native.
func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("slow")
	}
}

func writeFile(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t testing.TB, address string) *bus.Server {
	t.Helper()
	server, err := bus.Serve(address, nil)
	must(t, err)
	t.Cleanup(server.Close)
	return server
}

func connect(t testing.TB, url string) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect(url, nats.NoReconnect())
	must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func subscribe(t testing.TB, conn *nats.Conn, subject string) *nats.Subscription {
	t.Helper()
	subscription, err := conn.SubscribeSync(subject)
	must(t, err)
	return subscription
}

func next(t testing.TB, subscription *nats.Subscription) *nats.Msg {
	t.Helper()
	m, err := subscription.NextMsg(timeout)
	must(t, err)
	return m
}

func wantNext(t testing.TB, subscription *nats.Subscription, subject, payload string) *nats.Msg {
	t.Helper()
	m := next(t, subscription)
	if m.Subject != subject || string(m.Data) != payload {
		t.Fatalf("got %s on %s, want %s on %s", m.Data, m.Subject, payload, subject)
	}
	return m
}
