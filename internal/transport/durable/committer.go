package durable

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// idleCommitDelay is how long a position with no results may wait to be committed.
// Without it, a partition would commit for each message of another partition's keys.
const idleCommitDelay = 500 * time.Millisecond

// watermarkPeriod, times the stage's partitions, is the least time between two commits that are made for a watermark alone.
const watermarkPeriod = 2 * time.Millisecond

// A batch of fewer than smallBatch messages takes about as long as an empty one, so it waits for more, for at most maxGather.
const smallBatch, maxGather = 64, 2 * time.Millisecond

// committer stores one partition's results and positions, by group commit.
//
// One batch is in flight at a time, since each is guarded by the one before. The pieces that the sink cuts
// meanwhile make the next, so a lone result leaves at once, and under load every batch is large.
type committer struct {
	writer     *batchWriter
	answerer   *answerer
	pipeline   string
	version    func() string // may be nil
	checkLease func(context.Context) error
	delivered  func() uint64          // the last entry that the ingress has taken
	consumer   atomic.Pointer[string] // the name of the consumer through which the partition reads; nil until it has one
	wake       chan struct{}          // tells run that there may be something to commit

	watermarkSubject string // empty unless later stages wait for this one

	mu      sync.Mutex
	pending results // the pieces that are cut and not yet sent
	next    Commit  // what would end pending
	edits   uint64  // how often next has changed
	urgent  bool    // someone waits for next to be stored

	watermark ring.Time // the highest that this owner has been given; it covers pending and all that is stored
	raised    bool      // it is not yet sent

	stored      storedCommit
	storedEdits uint64 // ≤ edits; how many of them stored reflects

	changed chan struct{} // closed and replaced when any field under mu changes,
	awaited bool          // if someone has taken it
}

// ownMessages returns how many messages the committer may add to a batch, besides the commit.
func (c *committer) ownMessages() int { return min(len(c.watermarkSubject), 1) }

// add empties a piece into the next batch: its messages, and the position and the watermark that they reach, will be stored together.
// It waits while that batch has no room for the piece.
func (c *committer) add(ctx context.Context, piece *results, at transport.Position, stamp uint64, watermark ring.Time, ahead span) error {
	return c.await(ctx, func() bool {
		p := &c.pending
		if !p.empty() && !piece.empty() && !c.writer.fits(p.len()+piece.len()+c.ownMessages(), p.bytes()+piece.bytes()) {
			return false
		}
		moved, raised := c.next.Position.Before(at), watermark > c.watermark
		if moved {
			p.take(piece)
			c.next.Position, c.next.Stamp, c.next.Ahead = at, max(c.next.Stamp, stamp), ahead
		}
		if raised {
			c.watermark, c.next.Watermark, c.raised = watermark, watermark, true
		}
		if moved || raised {
			c.edits++
			c.broadcast()
			lifecycle.Signal(c.wake)
		}
		return true
	})
}

// flush returns once all that was cut is stored.
func (c *committer) flush(ctx context.Context) error { return c.amend(ctx, nil) }

// flushThrough waits until the entries up to a sequence have been cut, and then flushes.
func (c *committer) flushThrough(ctx context.Context, seq uint64) error {
	if err := c.await(ctx, func() bool { return c.next.Position.Seq >= seq }); err != nil {
		return err
	}
	return c.flush(ctx)
}

// amend changes the next commit, unless change is nil, and returns once that is stored.
func (c *committer) amend(ctx context.Context, change func(next *Commit)) error {
	c.mu.Lock()
	if change != nil {
		change(&c.next)
		c.edits++
	}
	wanted := c.edits
	c.urgent = wanted > c.storedEdits
	c.mu.Unlock()
	lifecycle.Signal(c.wake)
	return c.await(ctx, func() bool { return c.storedEdits >= wanted })
}

// await returns once done is true. It calls done under the lock.
func (c *committer) await(ctx context.Context, done func() bool) error {
	for {
		c.mu.Lock()
		finished := done()
		c.awaited = c.awaited || !finished
		changed := c.changed
		c.mu.Unlock()
		if finished {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// broadcast wakes every await. The caller holds the lock.
func (c *committer) broadcast() {
	if c.awaited {
		close(c.changed)
		c.changed, c.awaited = make(chan struct{}), false
	}
}

// latest returns a copy of the last commit that was stored.
func (c *committer) latest() *storedCommit {
	c.mu.Lock()
	defer c.mu.Unlock()
	return new(c.stored)
}

// lastCut returns the position of the last cut, which may not be stored yet.
func (c *committer) lastCut() transport.Position {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.next.Position
}

// gather lets a small batch wait, for a limited time, for the results of the entries that the kernels have in hand.
// Entries that were stored during a commit arrive together, and each that missed the batch would wait for a whole further commit.
func (c *committer) gather(ctx context.Context, limit time.Duration) {
	delivered := c.delivered()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_ = c.await(ctx, func() bool { // at the limit, the batch leaves as it is
		return c.next.Position.Seq >= delivered || c.urgent || c.pending.empty() || c.pending.len() >= smallBatch
	})
}

// run stores one batch after another, until ctx ends or a batch cannot be stored.
func (c *committer) run(ctx context.Context) error {
	var sending results
	var idle, watermarkPause <-chan time.Time
	var took time.Duration // by the last commit
	for {
		overdue := false
		select {
		case <-c.wake:
			c.gather(ctx, min(took/4, maxGather))
		case <-idle:
			overdue, idle = true, nil
		case <-watermarkPause:
			watermarkPause = nil
		case <-ctx.Done():
			return nil
		}
		c.mu.Lock()
		commit, edits := c.stored, c.edits
		dirty := edits > c.storedEdits
		due := dirty && (overdue || c.urgent || !c.pending.empty())
		if !due && c.raised && watermarkPause == nil {
			due, watermarkPause = true, time.After(watermarkPeriod*time.Duration(c.next.Partitions))
		}
		if due {
			c.next.Count++
			commit.Commit, c.urgent = c.next, false
			if sending.take(&c.pending); c.raised {
				sending.add(&nats.Msg{Subject: c.watermarkSubject, Data: formatWatermark(c.watermark, c.next.Partitions)})
				c.raised = false
			}
			c.broadcast()
		}
		c.mu.Unlock()
		if due {
			began := time.Now()
			if err := c.store(ctx, &sending, commit, edits); err != nil {
				return err
			}
			sending.reset()
			idle, took = nil, time.Since(began)
		} else if dirty && idle == nil {
			idle = time.After(idleCommitDelay)
		}
	}
}

// store writes a batch with the commit that ends it, which reflects so many edits. It then sends the
// batch's answers, before anyone learns that it is stored, so a drain does not end ahead of them.
func (c *committer) store(ctx context.Context, r *results, commit storedCommit, edits uint64) (err error) {
	if err := c.checkLease(ctx); err != nil {
		return err
	}
	if c.version != nil {
		commit.Pipeline = c.version()
	}
	if name := c.consumer.Load(); name != nil {
		commit.Reader = *name
	}
	if commit.seq, err = c.writer.write(ctx, &r.batch, commit.message(c.pipeline)); errors.Is(err, errGuardGone) {
		return commitLost(c.pipeline, commit.Partition)
	} else if err != nil {
		return err
	}
	if err := c.answerer.sendAll(ctx, &r.answers); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stored, c.storedEdits = commit, edits
	c.broadcast()
	return nil
}
