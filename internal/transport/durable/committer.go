package durable

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/transport"

	"github.com/nats-io/nats.go"
)

// idleCommitDelay is how long a position with no results may wait to be committed.
// Without it, a partition would commit for each message of another partition's keys.
const idleCommitDelay = 500 * time.Millisecond

// committer stores one partition's results and positions, by group commit.
//
// The egress publishes into a piece, and cuts it at a position. One batch is in flight at a time, since each is guarded
// by the one before. The pieces that are cut meanwhile make the next, so a lone result leaves at once, and under load every batch is large.
type committer struct {
	writer     *batchWriter
	pipeline   string
	checkLease func(context.Context) error

	piece batch         // only the egress touches it
	wake  chan struct{} // tells run that there may be something to commit

	mu      sync.Mutex
	pending batch  // the pieces that are cut and not yet sent
	next    Commit // what would end pending
	edits   uint64 // how often next has changed
	urgent  bool   // someone waits for next to be stored

	stored      storedCommit
	storedEdits uint64 // ≤ edits; how many of them stored reflects

	changed chan struct{} // closed and replaced when any field under mu changes,
	awaited bool          // if someone has taken it
}

// MaxPayload returns the most that one message may count toward the server's max_payload.
func (c *committer) MaxPayload() int { return c.writer.maxPayload() }

// Fits reports whether the open piece has room for so many more messages and bytes.
func (c *committer) Fits(messages, bytes int) bool {
	return c.writer.fits(c.piece.len()+messages, c.piece.bytes()+bytes)
}

// Publish adds a message to the open piece. It refuses one that is too large, as a connection would.
func (c *committer) Publish(_ context.Context, m *nats.Msg) error {
	if header.MessageBytes(m) > c.MaxPayload() {
		return nats.ErrMaxPayload
	}
	c.piece.add(m)
	return nil
}

// Cut closes the open piece: its messages and the position that they reach will be stored together.
// It waits while the next batch has no room for the piece.
func (c *committer) Cut(ctx context.Context, at transport.Position, stamp uint64) error {
	return c.await(ctx, func() bool {
		p := &c.pending
		if p.len() > 0 && c.piece.len() > 0 && !c.Fits(p.len(), p.bytes()) {
			return false
		}
		if c.next.Position.Before(at) {
			p.take(&c.piece)
			c.next.Position, c.next.Stamp = at, max(c.next.Stamp, stamp)
			c.edits++
			c.broadcast()
			signal(c.wake)
		}
		return true
	})
}

// Flush returns once all that was cut is stored.
func (c *committer) Flush(ctx context.Context) error { return c.amend(ctx, nil) }

// flushThrough waits until the entries up to a sequence have been cut, and then flushes.
func (c *committer) flushThrough(ctx context.Context, seq uint64) error {
	if err := c.await(ctx, func() bool { return c.next.Position.Seq >= seq }); err != nil {
		return err
	}
	return c.Flush(ctx)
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
	signal(c.wake)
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

// latestCommit returns the last commit that was stored.
func (c *committer) latestCommit() *storedCommit {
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

// run stores one batch after another, until ctx ends or a batch cannot be stored.
func (c *committer) run(ctx context.Context) error {
	var sending batch
	var idle <-chan time.Time
	for {
		overdue := false
		select {
		case <-c.wake:
		case <-idle:
			overdue, idle = true, nil
		case <-ctx.Done():
			return nil
		}
		c.mu.Lock()
		commit, edits := c.stored, c.edits
		dirty := edits > c.storedEdits
		due := dirty && (overdue || c.urgent || c.pending.len() > 0)
		if due {
			c.next.Count++
			commit.Commit, c.urgent = c.next, false
			sending.take(&c.pending)
			c.broadcast()
		}
		c.mu.Unlock()
		if due {
			if err := c.store(ctx, &sending, commit, edits); err != nil {
				return err
			}
			sending.reset()
			idle = nil
		} else if dirty && idle == nil {
			idle = time.After(idleCommitDelay)
		}
	}
}

// store writes a batch with the commit that ends it, which reflects so many edits.
func (c *committer) store(ctx context.Context, b *batch, commit storedCommit, edits uint64) (err error) {
	if err := c.checkLease(ctx); err != nil {
		return err
	}
	if commit.seq, err = c.writer.write(ctx, b, commit.message(c.pipeline)); errors.Is(err, errGuardGone) {
		return commitLost(c.pipeline, commit.Partition)
	} else if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stored, c.storedEdits = commit, edits
	c.broadcast()
	return nil
}
