package bus_test

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/logtest"
)

func dial(t *testing.T, url string, opts ...nats.Option) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(url, append(opts, nats.MaxReconnects(-1), nats.ReconnectWait(time.Millisecond))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(nc.Close)
	return nc
}

func borrow(t *testing.T, nc *nats.Conn) (*bus.Conn, *logtest.Buffer) {
	t.Helper()
	log := &logtest.Buffer{}
	c, err := bus.Borrow(nc, bus.Options{Log: slog.New(slog.NewTextHandler(log, nil))})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c, log
}

func TestBorrowersLeaveTheConnectionAsItWas(t *testing.T) {
	heard := make(chan error, 1)
	handler := func(_ *nats.Conn, _ *nats.Subscription, err error) { heard <- err }
	nc := dial(t, "nats://ann:hunter2@"+serveGuarded(t).Addr().String(), nats.ErrorHandler(handler))
	first, _ := borrow(t, nc)
	second, log := borrow(t, nc)
	subscribe(t, first, "open.a", make(chan *nats.Msg))
	subscribe(t, second, "open.b", make(chan *nats.Msg))

	first.Close()
	publish(t, second, "shut.door", "")
	wantError(t, <-heard, "shut.door")
	log.Await(t, "shut.door")

	second.Close()
	if !nc.IsConnected() || nc.NumSubscriptions() != 0 {
		t.Errorf("the connection is %s, with %d subscriptions", nc.Status(), nc.NumSubscriptions())
	}
	if reflect.ValueOf(nc.ErrorHandler()).Pointer() != reflect.ValueOf(handler).Pointer() {
		t.Error("the owner's error handler is not back")
	}
	if err := second.Publish(t.Context(), &nats.Msg{Subject: "open.a"}); !errors.Is(err, nats.ErrConnectionClosed) {
		t.Errorf("publishing after Close gave %v", err)
	}
}

func TestAHandlerSetWhileBorrowedStays(t *testing.T) {
	nc := dial(t, serve(t, "127.0.0.1:0").URL())
	c, _ := borrow(t, nc)
	nc.SetErrorHandler(nil)
	c.Close()
	if nc.ErrorHandler() != nil {
		t.Error("Close replaced the owner's newer handler")
	}
}

func TestABorrowerFollowsItsConnection(t *testing.T) {
	s := serve(t, "127.0.0.1:0")
	url, reconnects := s.URL(), make(chan struct{}, 1)
	nc := dial(t, url, nats.ReconnectHandler(func(*nats.Conn) { reconnects <- struct{}{} }))
	c, log := borrow(t, nc)
	got := make(chan *nats.Msg, 1)
	subscribe(t, c, "a", got)

	s.Close()
	log.Await(t, "lost the connection")
	brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := c.Publish(brief, &nats.Msg{Subject: "a", Data: []byte("given up")}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("publishing in an outage gave %v, want it to wait", err)
	}
	serve(t, strings.TrimPrefix(url, "nats://"))
	publish(t, c, "a", "held")
	if m := <-got; string(m.Data) != "held" {
		t.Errorf("got %q after the outage", m.Data)
	}
	<-reconnects

	nc.Close()
	<-c.Done()
	wantError(t, c.Err(), "connection closed")
	_, err := bus.Borrow(nc, bus.Options{})
	wantError(t, err, "not connected")
	_, err = bus.Borrow(dial(t, url, nats.NoEcho()), bus.Options{})
	wantError(t, err, "NoEcho")
}
