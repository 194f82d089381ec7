package bus

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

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

// abandon returns how many messages were unconfirmed when a connection broke, and stops counting them.
func (f *flushTracker) abandon(nc *nats.Conn) uint64 { return f.account(nc.Stats().OutMsgs) }

func (f *flushTracker) account(sent uint64) (newly uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	newly = max(sent, f.accounted) - f.accounted
	f.accounted += newly
	return newly
}
