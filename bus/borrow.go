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
	c.lastRefusal.Store(new(nc.LastError()))
	restore := shareErrorHandler(c)
	var watcher sync.WaitGroup
	watcher.Go(func() { c.watchStatus(changes) })
	c.release = sync.OnceFunc(func() {
		c.refusals.unsubscribe()
		_ = c.flushes.confirm(context.Background(), nc) // if it is down, what is unsent is left to its owner
		c.awaitRefusals()
		nc.RemoveStatusListener(changes)
		watcher.Wait()
		restore()
	})
	return c, nil
}

// awaitRefusals lets the error handler, which runs behind the connection, catch up with it.
// The wait is bounded, since the owner may have replaced the handler.
func (c *Conn) awaitRefusals() {
	for limit := time.Now().Add(time.Second); time.Now().Before(limit); time.Sleep(time.Millisecond) {
		if last := c.nc.LastError(); refusalOf(last) == nil || errors.Is(last, *c.lastRefusal.Load()) {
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

// watchStatus calls the disconnect, reconnect and close handlers for a borrowed connection, whose own handlers are its owner's.
func (c *Conn) watchStatus(changes <-chan nats.Status) {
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

// A nats.Conn has one error handler, and borrowers come and go in any order, so they share one wrapper of it.
// They also share its limit on large replies.
var sharedHandlers = struct {
	sync.Mutex
	of map[*nats.Conn]*sharedHandler
}{of: map[*nats.Conn]*sharedHandler{}}

type sharedHandler struct {
	owner     nats.ErrHandler
	borrowers []*Conn // guarded by sharedHandlers
}

func (h *sharedHandler) onError(nc *nats.Conn, sub *nats.Subscription, err error) {
	sharedHandlers.Lock()
	borrowers := slices.Clone(h.borrowers)
	sharedHandlers.Unlock()
	for _, c := range borrowers {
		c.onError(nc, sub, err)
	}
	if h.owner != nil {
		h.owner(nc, sub, err)
	}
}

// shareErrorHandler has c told of its connection's errors, until restore is called.
func shareErrorHandler(c *Conn) (restore func()) {
	sharedHandlers.Lock()
	defer sharedHandlers.Unlock()
	c.dialer = newServerDialer(c.nc) // under the lock, since it copies the options in which borrowers set the handler
	h := sharedHandlers.of[c.nc]
	if h == nil {
		h = &sharedHandler{owner: c.nc.ErrorHandler()}
		sharedHandlers.of[c.nc] = h
		c.nc.SetErrorHandler(h.onError)
	}
	h.borrowers = append(h.borrowers, c)
	c.largeReplies = h.borrowers[0].largeReplies
	return func() {
		sharedHandlers.Lock()
		defer sharedHandlers.Unlock()
		if h.borrowers = slices.DeleteFunc(h.borrowers, func(other *Conn) bool { return other == c }); len(h.borrowers) > 0 {
			return
		}
		delete(sharedHandlers.of, c.nc)
		// A handler that the owner has set in the meantime stays.
		if reflect.ValueOf(c.nc.ErrorHandler()).Pointer() == reflect.ValueOf(h.onError).Pointer() {
			c.nc.SetErrorHandler(h.owner)
		}
	}
}
