package bus

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// Borrow runs on a connection that stays the caller's, with the caller's options: Name and NATS are not used.
// All its handlers keep working. Its error handler is wrapped until Close, so set that one first.
// Close ends only the subscriptions made through the Conn, and leaves nc open.
func Borrow(nc *nats.Conn, opts Options) (*Conn, error) {
	c := newConn(opts)
	changes := nc.StatusChanged() // before the look at the status, so that no change is missed
	if err := usable(nc); err != nil {
		nc.RemoveStatusListener(changes)
		return nil, err
	}
	c.nc, c.borrowed = nc, true
	c.maxPayload.Store(nc.MaxPayload())
	c.heard.Store(new(nc.LastError()))
	untap := tapErrors(c)
	var follower sync.WaitGroup
	follower.Go(func() { c.follow(changes) })
	c.release = sync.OnceFunc(func() {
		c.refusals.unsubscribe()
		_ = c.receipts.confirm(context.Background(), nc) // if it is down, the rest is its owner's affair
		c.awaitRefusals()
		nc.RemoveStatusListener(changes)
		follower.Wait()
		untap()
	})
	return c, nil
}

// awaitRefusals lets the error handler, which runs behind the connection, catch up with it.
// The wait is bounded, since the owner may have replaced the handler.
func (c *Conn) awaitRefusals() {
	for limit := time.Now().Add(time.Second); time.Now().Before(limit); time.Sleep(time.Millisecond) {
		if last := c.nc.LastError(); refusalOf(last) == nil || errors.Is(last, *c.heard.Load()) {
			return
		}
	}
}

func usable(nc *nats.Conn) error {
	switch {
	case !nc.IsConnected():
		return errors.New("the NATS connection is not connected")
	case !nc.HeadersSupported():
		return errors.New("the NATS server does not support headers; use version 2.2 or later")
	case nc.Opts.NoEcho:
		return errors.New("the NATS connection has NoEcho set, so a pipeline would not hear what its own program publishes")
	}
	return nil
}

// follow does for a borrowed connection what handlers do for one's own.
func (c *Conn) follow(changes <-chan nats.Status) {
	for status := range changes {
		switch {
		case status == nats.CLOSED:
			c.onClose(c.nc)
		case status == nats.CONNECTED:
			c.onReconnect(c.nc)
		case c.Connected():
			c.onDisconnect(c.nc, nats.ErrDisconnected)
		}
	}
}

// A connection has one error handler, and borrowers come and go in any order, so they share one wrapper.
// They also share its room for large replies.
var taps = struct {
	sync.Mutex
	of map[*nats.Conn]*tap
}{of: map[*nats.Conn]*tap{}}

type tap struct {
	owner     nats.ErrHandler
	borrowers []*Conn // guarded by taps
}

func (t *tap) onError(nc *nats.Conn, sub *nats.Subscription, err error) {
	taps.Lock()
	borrowers := slices.Clone(t.borrowers)
	taps.Unlock()
	for _, c := range borrowers {
		c.onError(nc, sub, err)
	}
	if t.owner != nil {
		t.owner(nc, sub, err)
	}
}

func tapErrors(c *Conn) (untap func()) {
	taps.Lock()
	defer taps.Unlock()
	t := taps.of[c.nc]
	if t == nil {
		t = &tap{owner: c.nc.ErrorHandler()}
		taps.of[c.nc] = t
		c.nc.SetErrorHandler(t.onError)
	}
	t.borrowers = append(t.borrowers, c)
	c.largeReplies = t.borrowers[0].largeReplies
	return func() {
		taps.Lock()
		defer taps.Unlock()
		if t.borrowers = slices.DeleteFunc(t.borrowers, func(other *Conn) bool { return other == c }); len(t.borrowers) > 0 {
			return
		}
		delete(taps.of, c.nc)
		// A handler that the owner has set in the meantime stays.
		if reflect.ValueOf(c.nc.ErrorHandler()).Pointer() == reflect.ValueOf(t.onError).Pointer() {
			c.nc.SetErrorHandler(t.owner)
		}
	}
}
