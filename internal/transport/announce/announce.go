// Package announce limits the rate at which a partition announces how far its event_time inputs have got.
//
// Of the announcements for one topic that wait, only the latest is published. The first after a pause goes at once, and
// the last is never forgotten. One that equals the one before still goes, since it shows that the input is not silent.
package announce

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// Period returns the least time between two announcements of a topic by one partition.
// Each partition hears every other, so it grows with their number.
func Period(partitions int) time.Duration {
	return max(10*time.Millisecond, time.Duration(partitions)*2*time.Millisecond)
}

// Coalescer holds one partition's announcements until they are published. Any goroutine may call its methods.
type Coalescer struct {
	period  time.Duration
	publish func(context.Context, transport.Announcement) error
	added   chan struct{} // signalled when waiting is no longer empty
	turn    chan struct{} // full during a Flush, which keeps each topic's announcements in order

	mu      sync.Mutex
	waiting []transport.Announcement // at most one for each topic
}

// New returns a coalescer for a partition of a stage with so many partitions.
// publish is called one at a time, and may block. If it fails, it is tried again a period later.
func New(partitions int, publish func(context.Context, transport.Announcement) error) *Coalescer {
	return &Coalescer{period: Period(partitions), publish: publish, added: make(chan struct{}, 1), turn: make(chan struct{}, 1)}
}

// Add replaces the announcement that waits for a's topic. It does not wait for a publish.
func (c *Coalescer) Add(a transport.Announcement) { c.add(a, true) }

// Repeat adds an announcement that was published before, unless a later one waits for its topic.
func (c *Coalescer) Repeat(a transport.Announcement) { c.add(a, false) }

func (c *Coalescer) add(a transport.Announcement, replace bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch i := slices.IndexFunc(c.waiting, func(w transport.Announcement) bool { return w.Topic == a.Topic }); {
	case i < 0:
		c.waiting = append(c.waiting, a)
		lifecycle.Signal(c.added)
	case replace:
		c.waiting[i] = a
	}
}

// Run publishes what is added, until ctx ends. Call Flush after that, for what still waits.
func (c *Coalescer) Run(ctx context.Context) {
	for {
		select {
		case <-c.added:
		case <-ctx.Done():
			return
		}
		_ = c.Flush(ctx) // what has failed waits again
		select {
		case <-time.After(c.period):
		case <-ctx.Done():
			return
		}
	}
}

// Flush returns once all that was added before it has been published, or with the first error of a publish.
func (c *Coalescer) Flush(ctx context.Context) (err error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	c.mu.Lock()
	taken := c.waiting
	c.waiting = nil
	c.mu.Unlock()
	for _, a := range taken {
		if err == nil {
			err = c.publish(ctx, a)
		}
		if err != nil {
			c.Repeat(a)
		}
	}
	return err
}
