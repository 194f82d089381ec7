package egress

import (
	"cmp"
	"context"
	"math"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/text/nocopy"
)

const (
	maxOpenBatches = 4096
	maxBatchMemory = 16 << 20 // what is kept for reuse once all batches are sent
)

// batch is the records that wait for one subject.
type batch struct {
	to      *plan.Output
	subject []byte
	records *codec.Batch
	origins []uint32 // of each record; all are still in flight
	env     envelope // its cause is the greatest of their stamps, and its trace is that of them all
	peak    int      // the longest payload that records has held
}

// batches holds those that are open. None stays open beyond the origins of one Outlet.Take.
type batches struct {
	pool      []*batch // the first open of them are in use, oldest first
	open      int
	bySubject map[string]*batch // each key borrows its batch's subject
	memory    int               // the sum of the pool's peaks

	// Records come in runs of one key, and a run needs no lookup.
	recent    *batch
	recentKey []byte // of an origin in flight
}

// addToBatch puts the encoded record in its subject's batch.
func (e *Egress) addToBatch(ctx context.Context, to *plan.Output, r *executor.Result, t header.Trace) *deadletter.Failure {
	b := e.batches.recent
	if b == nil || b.to != to || to.Subject.Keyed() && string(e.batches.recentKey) != string(r.Key) {
		if f := e.makeSubject(to, r.Key); f != nil {
			return f
		}
		b = e.batchFor(ctx, to)
		e.batches.recent, e.batches.recentKey = b, r.Key
	}
	if b.env.trace != t {
		e.sendBatch(ctx, b)
		b.env.trace = t
	}
	if most := cmp.Or(to.MaxBytes, math.MaxInt); !b.records.Fits(e.encoded, min(e.sender.room(&b.env), most)) {
		e.sendBatch(ctx, b)
		switch size := b.records.SizeWith(e.encoded); {
		case size > most:
			return aboveLimit(size, to)
		case size > e.sender.room(&envelope{stamped: to.Stamp}):
			return e.sender.tooLarge(e.encoded)
		}
	}
	b.records.Add(e.encoded)
	b.origins, b.env.cause = append(b.origins, e.next), max(b.env.cause, r.Stamp)
	if len(b.origins) == to.Batch {
		e.sendBatch(ctx, b)
	}
	return nil
}

// batchFor returns the open batch of the subject just made, ready for an output's records.
func (e *Egress) batchFor(ctx context.Context, to *plan.Output) *batch {
	all := &e.batches
	b := all.bySubject[nocopy.String(e.subject)]
	if b == nil {
		if all.open == maxOpenBatches {
			e.sendBatches(ctx)
		}
		b = all.start(e.subject)
	}
	if b.to != to {
		e.sendBatch(ctx, b) // two topics may share a subject
		if b.to == nil || b.to.Format != to.Format {
			b.records = codec.NewBatch(to.Format)
		}
		b.to, b.env.stamped = to, to.Stamp
	}
	return b
}

func (all *batches) start(subject []byte) *batch {
	if all.bySubject == nil {
		all.bySubject = map[string]*batch{}
	}
	if all.open == len(all.pool) {
		all.pool = append(all.pool, &batch{})
	}
	b := all.pool[all.open]
	all.open++
	b.subject = append(b.subject[:0], subject...)
	all.bySubject[nocopy.String(b.subject)] = b
	return b
}

// sendBatches sends and closes all that are open.
func (e *Egress) sendBatches(ctx context.Context) {
	all := &e.batches
	for _, b := range all.pool[:all.open] {
		e.sendBatch(ctx, b)
		delete(all.bySubject, nocopy.String(b.subject))
		b.env.trace = header.Trace{} // it may point into a frame
	}
	all.open, all.recent = 0, nil
	if all.memory > maxBatchMemory {
		all.pool, all.memory = nil, 0
	}
}

// sendBatch empties a batch and leaves it open.
func (e *Egress) sendBatch(ctx context.Context, b *batch) {
	if len(b.origins) == 0 {
		return
	}
	payload := b.records.Bytes()
	switch f := e.sender.send(ctx, nocopy.String(b.subject), payload, &b.env); {
	case f != nil:
		e.failBatch(ctx, b, f)
	case e.sender.err != nil:
		for _, number := range b.origins {
			if number != e.next { // that one stays in the table
				e.dropped++
			}
		}
	default:
		e.out += uint64(len(b.origins))
	}
	if len(payload) > b.peak {
		e.batches.memory += len(payload) - b.peak
		b.peak = len(payload)
	}
	b.records.Reset()
	b.origins, b.env.cause = b.origins[:0], 0
}

// failBatch makes dead letters of a batch that the sink refused, as a server may that came back with a lower max_payload.
func (e *Egress) failBatch(ctx context.Context, b *batch, f *deadletter.Failure) {
	for _, number := range b.origins {
		if o := e.Table.At(number); o.Failure == nil {
			if o.Failure = f.At(b.to.Topic); number != e.next { // that one is yet to be finished
				e.deadLetter(ctx, o, o.Failure)
			}
		}
	}
}
