package partition

import (
	"context"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// storedFrameBytes is the size at which a frame is cut, unless one record is larger.
const storedFrameBytes = 128 << 10

// ledger is what an egress needs to write to a journal. It counts the steps, keeps quiet
// about those that are stored already, and cuts the rest into pieces that fit one commit.
type ledger struct {
	journal Journal
	results []string // the filters of all that the stream stores for outputs

	at, stored Position
	mostAStep  int // the messages that one step can add
	openBytes  int // about those that wait in batches and parcels

	parcels [][]parcel // by stage and partition; nil where no link leads
	open    []*parcel
	cause   hlc.Stamp // ≥ the stamp of every record in a parcel
}

// parcel is the frame that is gathered for one partition.
type parcel struct {
	causal.Parcel
	subject, wiring string
}

func newLedger(opts Options) *ledger {
	l := &ledger{
		journal: opts.Journal, results: opts.Plan.Storage.Results, parcels: make([][]parcel, len(opts.Plan.Stages)),
		at: Position{Seq: opts.resumed.Seq}, stored: opts.resumed.Stored,
	}
	// A route can close a batch twice and open one, or a link a parcel once, and either can add a dead letter of a tick.
	// The end of an origin adds its dead letter and those that are folded.
	l.mostAStep = 3 + 3*len(opts.Stage.LinksOut)
	for _, routes := range opts.Stage.Routes {
		l.mostAStep = max(l.mostAStep, 3+3*len(opts.Stage.LinksOut)+4*len(routes))
	}
	for _, link := range opts.Stage.LinksOut {
		to := link.To
		l.parcels[to.Number] = make([]parcel, to.Partitions)
		for i := range to.Partitions {
			l.parcels[to.Number][i] = parcel{subject: FrameSubject(opts.Plan.Name, to.Name, i), wiring: to.Wiring}
		}
	}
	return l
}

// hasStored reports whether some step of the next origin, which lies at a place, is stored already.
func (l *ledger) hasStored(next RecordID) bool {
	at := l.at
	if at.Seq != next.Seq-1 {
		at = Position{Seq: next.Seq - 1}
	}
	return at.Before(l.stored)
}

// account is publish's work on one origin.
func (e *egress) account(ctx context.Context, o *origin) {
	l := e.ledger
	if whole := e.origins.placeAt(e.next).Seq - 1; whole != l.at.Seq {
		l.at = Position{Seq: whole}
	}
	if l.at.Seq < l.stored.Seq || o.isMark() {
		for e.result() != nil {
			continue
		}
		return
	}
	// Part of this entry may be stored. Its steps are taken all the same, since a dead letter depends on those before it.
	for r := e.result(); r != nil; r = e.result() {
		e.step(ctx)
		l.openBytes += len(r.Record)
		e.handle(ctx, o, r)
	}
	e.step(ctx)
	e.settle(ctx, o)
}

// step comes before each step. A piece ends only here, so all copies of a record are stored together.
func (e *egress) step(ctx context.Context) {
	l := e.ledger
	switch {
	case e.sender.muted && !l.at.Before(l.stored):
		e.cut(ctx)
	case !l.journal.Fits(e.batches.open+len(l.open)+l.mostAStep, l.openBytes):
		e.cut(ctx)
	}
	l.at.Steps++
}

// cut ends a piece with all that the steps so far have made.
func (e *egress) cut(ctx context.Context) {
	l := e.ledger
	e.sendBatches(ctx)
	for _, p := range l.open {
		e.sendParcel(ctx, p)
	}
	l.open, l.openBytes = l.open[:0], 0
	switch {
	case e.sender.muted:
		e.out, e.sent, e.sender.muted = 0, 0, l.at.Before(l.stored)
	case e.sender.err == nil:
		e.sender.err = l.journal.Cut(ctx, l.at, uint64(e.sender.clock.Last()))
	}
}

// pack adds a record to the parcel for the partition that owns its key.
func (e *egress) pack(ctx context.Context, over *plan.Link, cause hlc.Stamp, r *causal.Record) error {
	l, limit := e.ledger, e.sender.sink.MaxPayload()
	if size := new(causal.Parcel).SizeWith(r); size > limit {
		return fmt.Errorf("%w: it needs %d bytes, of %d", causal.ErrTooLarge, size, limit)
	}
	if over.Feedback {
		if int(r.Hops) >= over.MaxHops {
			return fmt.Errorf("%w, which is %d", causal.ErrHopLimit, over.MaxHops)
		}
		r.Hops++
	}
	p := &l.parcels[over.To.Number][over.To.PartitionOf(r.Key)]
	if p.Empty() {
		l.open = append(l.open, p)
	} else if p.SizeWith(r) > min(limit, storedFrameBytes) {
		e.sendParcel(ctx, p)
	}
	p.Add(r)
	l.cause = max(l.cause, cause)
	return nil
}

func (e *egress) sendParcel(ctx context.Context, p *parcel) {
	frame := p.Seal(p.wiring, e.sender.clock.FollowAt(0, e.ledger.cause))
	if f := e.sender.sendWith(ctx, p.subject, nil, frame); f != nil { // a server with a lower max_payload has taken over
		e.sender.err = fmt.Errorf("cannot store a frame: %s; start the worker again", f.cause)
	}
}

// checkStored refuses a subject that the stream would not take. Only a key from an earlier version of the pipeline can make one.
func (l *ledger) checkStored(subject []byte) *failure {
	if slices.ContainsFunc(l.results, func(filter string) bool { return plan.Matches(filter, borrow(subject)) }) {
		return nil
	}
	return fault(codeBadSubject, fmt.Sprintf("the pipeline's stream does not store the subject %.80q", subject))
}
