package durable

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// senderPacer paces the frames of a partition. It pauses the egress between two groups of origins, where the watchdog blames
// no kernel. A snapshot waits for those too, so the base stays at most one period behind a position that stands still.
type senderPacer struct {
	*pacer
	entries  *entryReader
	event    bool
	draining atomic.Bool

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
	return &senderPacer{pacer: p, entries: j.entries, event: st.Timing.Event}
}

func (p *senderPacer) noteRecord(r *causal.Record) {
	p.piece.Time = max(p.piece.Time, r.Now)
	p.piece.Bytes += int64(heldRecordBytes + 2*len(r.Key) + len(r.Data) + len(r.Baggage))
}

// cut ends a piece of so many frames, and returns what its commit is to store.
func (p *senderPacer) cut(frames int, watermark ring.Time) span {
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
		if time.Since(p.checkedAt) > pacerCheckPeriod {
			p.needsRoom, err = behind.needsRoom(ctx, p.store)
			p.checkedAt = time.Now()
		}
		return p.needsRoom, err
	})
}
