package worker

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/transport/durable"
)

// lagCountInterval is the least time between two counts, each of which costs the server a consumer.
const lagCountInterval = time.Second

// pausedLag counts the unread log entries of a paused durable partition.
// A running partition learns its lag from the entries that it reads, and a paused one reads none.
type pausedLag struct {
	life     context.Context // the partition's
	journal  *durable.Journal
	counting atomic.Bool
	latest   atomic.Uint64
}

// lag gives the latest count and asks for the next, so a scrape never waits for JetStream.
func (b *pausedLag) lag(paused bool, known uint64) uint64 {
	if !paused {
		b.latest.Store(0)
		return known
	}
	if b.counting.CompareAndSwap(false, true) {
		go func() {
			if count, err := b.journal.Unread(b.life); err == nil { // the journal reports an outage itself
				b.latest.Store(count)
			}
			time.AfterFunc(lagCountInterval, func() { b.counting.Store(false) })
		}()
	}
	return max(known, b.latest.Load())
}
