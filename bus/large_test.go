package bus_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

func TestALargeRequestLeavesNothingBehind(t *testing.T) {
	url := serve(t, "127.0.0.1:0").URL()
	service, nc := dial(t, url), dial(t, url)
	_, err := service.Subscribe("service.*", func(m *nats.Msg) {
		if m.Subject == "service.echo" {
			_ = m.Respond(m.Data) // a failure shows as a timeout
		}
	})
	if err = errors.Join(err, service.Flush()); err != nil {
		t.Fatal(err)
	}
	c, _ := borrow(t, nc)
	for range 5 { // more than the connection has room for at once
		if reply, err := c.RequestLarge(t.Context(), "service.echo", []byte("a"), time.Minute); err != nil || string(reply.Data) != "a" {
			t.Fatalf("the echo is %v, %v", reply, err)
		}
		if _, err := c.RequestLarge(t.Context(), "service.mute", nil, time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a request with no answer gave %v", err)
		}
		if _, err := c.RequestLarge(t.Context(), "nobody", nil, time.Minute); !errors.Is(err, nats.ErrNoResponders) {
			t.Errorf("a request with no responder gave %v", err)
		}
	}
	if n := nc.NumSubscriptions(); n != 0 {
		t.Errorf("%d subscriptions are left", n)
	}
}

func TestBorrowersShareTheRoomForLargeReplies(t *testing.T) {
	nc := dial(t, serve(t, "127.0.0.1:0").URL())
	first, _ := borrow(t, nc)
	second, _ := borrow(t, nc)
	for range 4 {
		if _, err := first.ReserveLargeReply(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := second.ReserveLargeReply(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a fifth reservation gave %v", err)
	}
}
