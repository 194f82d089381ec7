package bus_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func isExtra(subject string) bool { return strings.HasPrefix(subject, "extra.") }

// refuse publishes on a subject that the server refuses, and returns once the connection has heard of that.
func refuse(t *testing.T, c *bus.Conn, subject string) {
	t.Helper()
	ctx, release := c.Guard(t.Context(), func(refused string) bool { return refused == subject })
	defer release()
	publish(t, c, subject, "")
	eventually.True(t, "the guard ends", func() bool { return errors.Is(context.Cause(ctx), nats.ErrPermissionViolation) })
}

func TestAnOptionalRefusalConcernsOnlyItsCaller(t *testing.T) {
	c, log := connect(t, "nats://ann:hunter2@"+serveGuarded(t).Addr().String())
	c.Optional(isExtra)
	refuse(t, c, "extra.a")
	if _, err := c.Subscribe(t.Context(), "extra.b", make(chan *nats.Msg, 1)); !errors.Is(err, nats.ErrPermissionViolation) {
		t.Errorf("Subscribe returned %v", err)
	}
	if count, _ := c.Refused(); count != 0 || c.Health() != nil || c.Err() != nil {
		t.Errorf("%d refused, health %v, ended by %v", count, c.Health(), c.Err())
	}
	refuse(t, c, "needed")
	log.Await(t, "needed")
	if count, _ := c.Refused(); count != 1 || c.Health() == nil || strings.Contains(log.String(), "extra") {
		t.Errorf("%d refused, health %v, and the log is:\n%s", count, c.Health(), log)
	}
}

func TestOneBorrowersOptionalRefusalDoesNotFailAnother(t *testing.T) {
	nc, err := nats.Connect("nats://ann:hunter2@"+serveGuarded(t).Addr().String(), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err != nil {
		t.Fatal(err)
	}
	defer nc.Close()
	var borrowers [2]*bus.Conn
	for i := range borrowers {
		if borrowers[i], err = bus.Borrow(nc, bus.Options{}); err != nil {
			t.Fatal(err)
		}
		defer borrowers[i].Close()
	}
	borrowers[1].Optional(isExtra)
	refuse(t, borrowers[1], "extra.a") // the first has heard of it by then
	if err := borrowers[0].Health(); err != nil {
		t.Error(err)
	}
}
