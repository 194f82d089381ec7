package durable

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// senderPacer paces the frames of a partition. It pauses the egress between two groups of origins, where the watchdog blames
// no kernel. A snapshot waits for those too, so the base stays at most one period behind a position that stands still.
type senderPacer struct {
	*pacer
	entries   *entryReader
	readAhead *readAhead
	event     bool
	draining  atomic.Bool
	suspended atomic.Bool // by a reload, in which the peers may have paused

	piece     span      // what the open piece forwards; its Time is the latest of a record
	checkedAt time.Time // when it last asked whether a peer needs room in the log,
	needsRoom bool      // and the answer
}

// newSenderPacer returns nil for a partition that has no peers.
func newSenderPacer(j *Journal) *senderPacer {
	st := j.claim.Stage
	p := newPacer(j.store, j.claim.Log, plan.TimeSource{Sender: st, Partition: j.claim.Index}, receivers(st))
	if p == nil {
		return nil
	}
	p.resume(j.commits.latest().Ahead)
	return &senderPacer{pacer: p, entries: j.entries, readAhead: &readAhead{step: p.limit / 4, wake: j.entries.limitMoved}, event: st.Timing.Event}
}

func (p *senderPacer) noteRecord(r *causal.Record) {
	p.piece.Time = max(p.piece.Time, r.Now)
	p.piece.Bytes += int64(heldRecordBytes + 2*len(r.Key) + len(r.Data) + len(r.Baggage))
}

// cut ends a piece of so many frames, which completes the entries up to a sequence. It returns what the piece's commit is to store.
func (p *senderPacer) cut(seq uint64, frames int, watermark ring.Time) span {
	p.readAhead.noteCut(seq)
	if s := p.piece; s.Bytes > 0 {
		if s.Arrival = s.Time; p.event { // a receiver counts silence from when it hears of a record
			s.Arrival = max(s.Time, ring.Time(time.Now().UnixNano()))
		}
		s.Time, s.Bytes = min(s.Time, watermark), s.Bytes+int64(frames*heldMessageBytes)
		p.add(s)
	}
	p.piece = span{}
	return p.total()
}

// await returns once the partition may forward more. In a drain, one that is ahead reads no further, and finishes what it has read.
func (p *senderPacer) await(ctx context.Context) error {
	if !p.mayBeAhead() {
		return nil
	}
	return p.wait(ctx, func(behind *peer) (_ bool, err error) {
		if p.draining.Load() {
			p.entries.limit.CompareAndSwap(noLimit, p.entries.delivered.Load())
			return true, nil
		}
		if p.suspended.Load() {
			return true, nil
		}
		if time.Since(p.checkedAt) > pacerCheckPeriod {
			p.needsRoom, err = behind.needsRoom(ctx, p.store)
			p.checkedAt = time.Now()
		}
		return p.needsRoom, err
	})
}

// readAhead keeps the ingress of a paced partition at most two steps ahead of its egress. What it has read cannot be
// taken back, so a drain sends it however far ahead the partition is. Only under a small max_held is the executor's own bound higher.
type readAhead struct {
	step int64 // in about the bytes that entries' results count toward max_held
	wake chan struct{}

	bytes    int64  // of the present step
	lastStep uint64 // the last entry of the step before

	awaited, cut atomic.Uint64 // reading goes on once the entries up to awaited are cut
}

// reset is for a new executor, whose ingress and egress do not run yet.
func (r *readAhead) reset() {
	r.bytes, r.lastStep = 0, 0
	r.awaited.Store(0)
	r.cut.Store(0)
}

func (r *readAhead) mayRead() bool { return r.cut.Load() >= r.awaited.Load() }

// noteEntry allows for an entry to be a batch of short records.
func (r *readAhead) noteEntry(seq uint64, bytes int) {
	if r.bytes += int64(heldRecordBytes + 4*bytes); r.bytes > r.step {
		r.awaited.Store(r.lastStep)
		r.bytes, r.lastStep = 0, seq
	}
}

func (r *readAhead) noteCut(seq uint64) {
	if before := r.cut.Swap(seq); before < r.awaited.Load() {
		lifecycle.Signal(r.wake)
	}
}
