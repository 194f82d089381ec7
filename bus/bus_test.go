package bus_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func serve(t *testing.T, address string) *bus.Server {
	t.Helper()
	s, err := bus.Serve(address, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// serveGuarded starts a server whose one user may use only the subjects under "open".
func serveGuarded(t *testing.T) *server.Server {
	t.Helper()
	open := &server.SubjectPermission{Allow: []string{"open.>"}}
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true,
		Users: []*server.User{{Username: "ann", Password: "hunter2", Permissions: &server.Permissions{Publish: open, Subscribe: open}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	s.Start()
	t.Cleanup(s.Shutdown)
	return s
}

func connect(t *testing.T, url string) (*bus.Conn, *logtest.Buffer) {
	t.Helper()
	log := &logtest.Buffer{}
	c, err := bus.Connect(url, bus.Options{Log: slog.New(slog.NewTextHandler(log, nil))})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c, log
}

func subscribe(t *testing.T, c *bus.Conn, subject string, to chan *nats.Msg) {
	t.Helper()
	if _, err := c.Subscribe(t.Context(), subject, to); err != nil {
		t.Fatal(err)
	}
}

func publish(t *testing.T, c *bus.Conn, subject, data string) {
	t.Helper()
	if err := c.Publish(t.Context(), &nats.Msg{Subject: subject, Data: []byte(data)}); err != nil {
		t.Error(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func TestServeRefusesWhatIsNotLoopback(t *testing.T) {
	for address, want := range map[string]string{
		":0":              "only on loopback",
		"0.0.0.0:0":       "only on loopback",
		"[::]:0":          "only on loopback",
		"4222":            "write HOST:PORT",
		"127.0.0.1:70000": "write HOST:PORT",
	} {
		s, err := bus.Serve(address, nil)
		if err == nil {
			s.Close()
		}
		wantError(t, err, want)
	}
}

func TestServeNamesATakenPort(t *testing.T) {
	address := strings.TrimPrefix(serve(t, "localhost:0").URL(), "nats://")
	_, err := bus.Serve(address, nil)
	wantError(t, err, "cannot listen on "+address+": bind: ")
}

func TestServeMapsSubjects(t *testing.T) {
	s, err := bus.Serve("127.0.0.1:0", &bus.ServerOptions{Mappings: map[string]string{"in.*": "in.{{partition(1,1)}}.{{wildcard(1)}}"}})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	c, _ := connect(t, s.URL())
	got := make(chan *nats.Msg, 1)
	subscribe(t, c, "in.>", got)
	publish(t, c, "in.a", "")
	if m := <-got; m.Subject != "in.0.a" {
		t.Errorf("the message came on %s", m.Subject)
	}
	_, err = bus.Serve("127.0.0.1:0", &bus.ServerOptions{Mappings: map[string]string{"in.*": "in.{{wildcard(2)}}"}})
	wantError(t, err, `cannot map "in.*"`)
}

func TestSubscriptionsShareOneOrder(t *testing.T) {
	c, err := serve(t, "127.0.0.1:0").Connect(bus.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	const count = 3000
	subjects, got := []string{"a", "b", "c"}, make(chan *nats.Msg, count)
	for _, subject := range subjects {
		subscribe(t, c, subject, got)
	}
	for i := range count {
		publish(t, c, subjects[i%3], strconv.Itoa(i))
	}
	for i := range count {
		if m := <-got; string(m.Data) != strconv.Itoa(i) {
			t.Fatalf("message %d is %s", i, m.Data)
		}
	}
}

func TestPublishWaitsThroughAnOutage(t *testing.T) {
	s := serve(t, "127.0.0.1:0")
	url := s.URL()
	c, log := connect(t, url)
	got := make(chan *nats.Msg, 1)
	subscribe(t, c, "a", got)
	publish(t, c, "elsewhere", "confirmed")
	if err := c.Flush(t.Context()); err != nil {
		t.Fatal(err)
	}

	s.Close()
	log.Await(t, "incoming_lost=unknown outgoing_lost_at_most=0")
	if c.Connected() {
		t.Error("connected to a server that is gone")
	}
	brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := c.Publish(brief, &nats.Msg{Subject: "a", Data: []byte("given up")}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("publishing in an outage gave %v, want it to wait", err)
	}
	var held sync.WaitGroup
	defer held.Wait()
	held.Go(func() { publish(t, c, "a", "held") })

	serve(t, strings.TrimPrefix(url, "nats://"))
	if m := <-got; string(m.Data) != "held" {
		t.Errorf("got %q after the outage", m.Data)
	}
	log.Await(t, "reconnected")
}

func TestPublishRefusesWhatWouldEndTheConnection(t *testing.T) {
	c, _ := connect(t, serve(t, "127.0.0.1:0").URL())
	if err := c.Publish(t.Context(), &nats.Msg{Subject: strings.Repeat("a", 4095)}); !errors.Is(err, nats.ErrBadSubject) {
		t.Errorf("a long subject gave %v", err)
	}
	if err := c.Publish(t.Context(), &nats.Msg{Subject: "a", Data: make([]byte, c.MaxPayload()+1)}); !errors.Is(err, nats.ErrMaxPayload) {
		t.Errorf("a long payload gave %v", err)
	}
	if err := c.Flush(t.Context()); err != nil {
		t.Error(err)
	}
	c.Close()
	if err := c.Publish(t.Context(), &nats.Msg{Subject: "a"}); !errors.Is(err, nats.ErrConnectionClosed) {
		t.Errorf("a closed connection gave %v", err)
	}
}

func TestRefusedPermissionsNameTheSubject(t *testing.T) {
	url := "nats://ann:hunter2@" + serveGuarded(t).Addr().String()
	c, _ := connect(t, url)
	_, err := c.Subscribe(t.Context(), "shut.*", make(chan *nats.Msg))
	wantError(t, err, `may not subscribe to "shut.*"`)
	subscribe(t, c, "open.*", make(chan *nats.Msg))

	c, log := connect(t, url)
	needy, cancel := c.Guard(t.Context(), func(subject string) bool { return subject == "shut.door" })
	defer cancel()
	other, cancel := c.Guard(t.Context(), c.ServesJetStream)
	defer cancel()
	for range 100 {
		publish(t, c, "shut.door", "")
	}
	if err := c.Flush(t.Context()); err != nil {
		t.Fatal(err)
	}
	eventually.True(t, "every refusal is counted", func() bool { count, _ := c.Refused(); return count >= 100 })
	wantError(t, c.Health(), `may not publish to "shut.door"`)
	wantError(t, context.Cause(needy), `may not publish to "shut.door"`)
	if other.Err() != nil {
		t.Errorf("work that needs other subjects was ended by %v", context.Cause(other))
	}
	c.Close()
	lines := strings.Split(strings.TrimSpace(log.String()), "\n")
	if len(lines) != 2 || !strings.Contains(lines[0], "shut.door") || !strings.HasSuffix(lines[1], "times=99") {
		t.Errorf("want the first refusal and then a count of the rest, got:\n%s", log)
	}
}

func TestSubscriptionsBeyondANewServersLimitEndTheConnection(t *testing.T) {
	first := serveGuarded(t)
	address := first.Addr().(*net.TCPAddr)
	c, _ := connect(t, "nats://ann:hunter2@"+address.String())
	subscribe(t, c, "open.a", make(chan *nats.Msg))
	subscribe(t, c, "open.b", make(chan *nats.Msg))
	first.Shutdown()
	second, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: address.Port, NoSigs: true, MaxSubs: 1})
	if err != nil {
		t.Fatal(err)
	}
	second.Start()
	defer second.Shutdown()
	<-c.Done()
	wantError(t, c.Err(), "maximum subscriptions")
}

func TestSlowConsumerIsLogged(t *testing.T) {
	c, log := connect(t, serve(t, "127.0.0.1:0").URL())
	subscribe(t, c, "busy", make(chan *nats.Msg))
	publish(t, c, "busy", "")
	log.Await(t, `subject \"busy\": nats: slow consumer`)
}

func TestSecretsStayOutOfErrorsAndLogs(t *testing.T) {
	s := serveGuarded(t)
	host := s.Addr().String()
	for _, credentials := range []string{"ann:xyzzy", "xyzzy", "ann:xyzzy/plugh", "ann:xyzzy#plugh", "ann:xyzzy%plugh", "ann:xyzzy,plugh", "ann:xyzzy plugh"} {
		_, err := bus.Connect("nats://"+credentials+"@"+host, bus.Options{})
		if err == nil || strings.Contains(err.Error(), "xyzzy") || strings.Contains(err.Error(), "plugh") {
			t.Errorf("%s gave the error %v", credentials, err)
		}
	}

	_, log := connect(t, "nats://ann:hunter2@"+host)
	s.Shutdown()
	log.Await(t, "still cannot reach NATS")
	if strings.Contains(log.String(), "hunter2") {
		t.Errorf("the password is in the log:\n%s", log)
	}
}
