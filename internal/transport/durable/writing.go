package durable

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/partition"
)

// lazyCommit is how long a position may wait that has no results. Without it, a partition would commit for each message of another's keys.
const lazyCommit = 500 * time.Millisecond

// writing is the side of a journal that the egress uses.
//
// One batch is on its way at a time, since each is guarded by the one before. The pieces that are cut
// meanwhile make the next, so a lone result leaves at once, and under load every commit is large.
type writing struct {
	piece batch // the egress's own
	kick  chan struct{}

	mu      sync.Mutex
	pending batch
	next    Commit // what would end pending
	edits   uint64 // of next
	urgent  bool   // someone waits for it

	stored      head
	storedEdits uint64        // ≤ edits
	changed     chan struct{} // closed and replaced when any of these changes
	awaited     bool          // someone has taken changed
}

// MaxPayload implements [stage.Journal].
func (j *Journal) MaxPayload() int { return j.store.maxPayload() }

// Fits implements [stage.Journal].
func (j *Journal) Fits(messages, bytes int) bool {
	return j.store.fits(j.piece.len()+messages, j.piece.bytes()+bytes)
}

// Publish implements [stage.Journal].
func (j *Journal) Publish(_ context.Context, m *nats.Msg) error {
	if err := j.store.checkSize(m); err != nil {
		return err
	}
	j.piece.add(m)
	return nil
}

// Cut implements [stage.Journal]. It waits while the next batch has no room for the piece.
func (j *Journal) Cut(ctx context.Context, at partition.Position, stamp uint64) error {
	return j.await(ctx, func() bool {
		p := &j.pending
		if p.len() > 0 && j.piece.len() > 0 && !j.store.fits(p.len()+j.piece.len(), p.bytes()+j.piece.bytes()) {
			return false
		}
		if j.next.Position.Before(at) {
			p.take(&j.piece)
			j.next.Position, j.next.Stamp = at, max(j.next.Stamp, stamp)
			j.edits++
			j.announce()
			signal(j.kick)
		}
		return true
	})
}

// Flush implements [stage.Journal].
func (j *Journal) Flush(ctx context.Context) error { return j.amend(ctx, nil) }

// amend changes the next commit, unless change is nil, and returns once that is stored.
func (j *Journal) amend(ctx context.Context, change func(next *Commit)) error {
	j.mu.Lock()
	if change != nil {
		change(&j.next)
		j.edits++
	}
	wanted := j.edits
	j.urgent = wanted > j.storedEdits
	j.mu.Unlock()
	signal(j.kick)
	return j.await(ctx, func() bool { return j.storedEdits >= wanted })
}

// await returns once done does, which it calls under the lock.
func (j *Journal) await(ctx context.Context, done func() bool) error {
	for {
		j.mu.Lock()
		finished := done()
		j.awaited = j.awaited || !finished
		changed := j.changed
		j.mu.Unlock()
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

func (j *Journal) announce() {
	if j.awaited {
		close(j.changed)
		j.changed, j.awaited = make(chan struct{}), false
	}
}

func (j *Journal) latest() head {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.stored
}

// reached returns the position of the last cut.
func (j *Journal) reached() partition.Position {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.next.Position
}

// commitAll stores one batch after another.
func (j *Journal) commitAll(ctx context.Context) error {
	var sending batch
	var lazy <-chan time.Time
	for {
		overdue := false
		select {
		case <-j.kick:
		case <-lazy:
			overdue, lazy = true, nil
		case <-ctx.Done():
			return nil
		}
		j.mu.Lock()
		h, edits := j.stored, j.edits
		dirty := edits > j.storedEdits
		due := dirty && (overdue || j.urgent || j.pending.len() > 0)
		if due {
			j.next.Count++
			h.Commit, j.urgent = j.next, false
			sending.take(&j.pending)
			j.announce()
		}
		j.mu.Unlock()
		if due {
			if err := j.commit(ctx, &sending, h, edits); err != nil {
				return err
			}
			sending.reset()
			lazy = nil
		} else if dirty && lazy == nil {
			lazy = time.After(lazyCommit)
		}
	}
}

func (j *Journal) commit(ctx context.Context, b *batch, h head, edits uint64) (err error) {
	if err := j.hold(ctx); err != nil {
		return err
	}
	if h.seq, err = j.store.write(ctx, b, j.store.record(&h)); errors.Is(err, errGone) {
		return j.store.commitGone(j.partition)
	} else if err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stored, j.storedEdits = h, edits
	j.announce()
	return nil
}
