package bus_test

import (
	"testing"

	"github.com/nats-io/nats.go"
)

func TestAQueueGroupGetsEachMessageOnce(t *testing.T) {
	c, _ := connect(t, "nats://ann:hunter2@"+serveGuarded(t).Addr().String())
	const count = 100
	got := make(chan *nats.Msg, 2*count)
	for range 2 {
		if _, err := c.QueueSubscribe(t.Context(), "open.*", "group", got); err != nil {
			t.Fatal(err)
		}
	}
	for range count {
		publish(t, c, "open.a", "")
	}
	if err := c.Flush(t.Context()); err != nil || len(got) != count {
		t.Errorf("the group got %d of %d messages: %v", len(got), count, err)
	}
	_, err := c.QueueSubscribe(t.Context(), "shut.*", "group", got)
	wantError(t, err, `may not subscribe to "shut.*"`)
}
