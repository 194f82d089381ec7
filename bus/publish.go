package bus

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// Publish queues a message for the server and keeps no reference to it. During an outage
// it waits for the connection to return. It fails with [nats.ErrMaxPayload] or
// [nats.ErrBadSubject] if this message cannot be sent, and otherwise only when
// ctx ends or the connection is closed.
func (c *Conn) Publish(ctx context.Context, m *nats.Msg) error {
	if len(m.Subject)+len(m.Reply) > maxSubjectBytes {
		return nats.ErrBadSubject
	}
	for {
		err := nats.ErrDisconnected
		if c.up.Load() && c.mover.publishing.TryRLock() { // a borrowed connection would buffer
			err = c.nc.PublishMsg(m)
			c.mover.publishing.RUnlock()
		}
		if err == nil {
			c.flushes.schedule(c.nc)
			return nil
		}
		if errors.Is(err, nats.ErrMaxPayload) {
			c.maxPayload.Store(c.nc.MaxPayload())
			return err
		}
		if errors.Is(err, nats.ErrBadSubject) || errors.Is(err, nats.ErrBadHeaderMsg) {
			return err
		}
		// A failed write did not get as far as the end of m, so sending it again repeats nothing.
		if err := c.awaitRetry(ctx); err != nil {
			return err
		}
	}
}

// Flush returns once the server has handled all that was sent, and has delivered what it
// held for this connection by then. If the connection is down, it fails with [nats.ErrDisconnected].
func (c *Conn) Flush(ctx context.Context) error {
	for !c.mover.flushing.TryRLock() {
		if err := c.awaitRetry(ctx); err != nil {
			return err
		}
	}
	defer c.mover.flushing.RUnlock()
	err := c.flush(ctx, c.nc)
	if err != nil && c.nc.IsClosed() {
		return c.Err()
	}
	return err
}

func (c *Conn) flush(ctx context.Context, nc *nats.Conn) error {
	for {
		err := c.flushes.confirm(ctx, nc)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case !errors.Is(err, context.DeadlineExceeded): // a server that is only slow is asked again
			return nats.ErrDisconnected
		}
	}
}

// awaitRetry waits until a send that failed is worth another try.
// The timer covers a reconnect that came between the failure and this call.
func (c *Conn) awaitRetry(ctx context.Context) error {
	select {
	case <-c.nextWake():
	case <-time.After(reconnectWait):
	case <-c.Done():
		return c.Err()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return nil
}

const confirmAfter = 250 * time.Millisecond

// flushTracker tracks how many published messages are known to have reached the server.
// The server answers a ping only after all that came before it, so a ping follows
// shortly on every publish. An idle connection sends none.
type flushTracker struct {
	scheduled atomic.Bool

	mu        sync.Mutex
	accounted uint64 // messages confirmed or abandoned; accounted ≤ nats.Statistics.OutMsgs
}

// schedule notes that a message was published, and has a ping sent soon.
func (f *flushTracker) schedule(nc *nats.Conn) {
	if f.scheduled.Load() || f.scheduled.Swap(true) {
		return
	}
	time.AfterFunc(confirmAfter, func() {
		f.scheduled.Store(false)
		_ = f.confirm(context.Background(), nc) // on failure the messages stay in doubt
	})
}

// confirm pings the server, and counts all that was published before as received.
func (f *flushTracker) confirm(ctx context.Context, nc *nats.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	if !nc.IsConnected() {
		return nats.ErrDisconnected
	}
	sent := nc.Stats().OutMsgs
	if err := nc.FlushWithContext(ctx); err != nil {
		return err
	}
	f.account(sent)
	return nil
}

// account notes that the first sent messages are confirmed or given up on, and returns how many of them were still in doubt.
func (f *flushTracker) account(sent uint64) (newly uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	newly = max(sent, f.accounted) - f.accounted
	f.accounted += newly
	return newly
}
