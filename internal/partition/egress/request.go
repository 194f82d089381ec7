package egress

import (
	"context"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// request is what a partition has seen of one request, from its first origin until its last.
type request struct {
	inflight.RequestTag // of the origin in hand; the egress makes one up for a message
	answer
	failure *deadletter.Failure // of the first record that failed
	seen    uint32              // its origins that are finished

	// What has gone on to the next stage.
	sent     uint32
	lastLink *plan.Link
	lastKey  []byte // a copy
	lastNow  ring.Time
}

// maxOpenRequests bounds the requests that have more records to come from other stages. Each partition that reads
// requests has one open at a time, so only those whose end was lost add up to this.
const maxOpenRequests = 1024

// requests holds those that have begun and not ended.
type requests struct {
	inHand *request // of the origin that is being published; nil if that is part of none

	message request    // a message's origins are consecutive, so one is enough
	whole   request    // for one that comes from another stage as a single record
	open    []*request // the others from there, oldest first
	savedAt *uint32    // the origin before which a checkpoint last took those; nil if none has

	// The latest result for the next stage waits here until another follows or its origin is finished.
	// So the tag that ends a request can mostly go with a result, and needs no record of its own.
	deferred     executor.Result
	deferredLink *plan.Link // nil if none waits
}

// beginOrigin finds the request that an origin is part of, if any.
func (e *Egress) beginOrigin(o *inflight.Origin) {
	if tracer := e.sender.tracer; tracer != nil {
		tracer.Trace(o.Msg, o.Linked)
	}
	all := &e.requests
	switch all.inHand = nil; {
	case o.Answers:
		all.inHand = &all.message
		all.inHand.RequestTag = inflight.RequestTag{RequestID: inflight.RequestID{Address: o.Msg.Reply}, Index: all.message.seen, Last: o.Last, Batched: o.Batched || all.message.Batched}
	case o.Linked != nil && len(o.Linked.Baggage) > 0:
		if tag, _ := inflight.ReadRequestTag(e.Plan.Links[o.Linked.Link], o.Linked); tag.Address != "" {
			o.Blank, all.inHand = tag.Blank, e.linkedRequest(tag)
		}
	}
}

func (e *Egress) linkedRequest(tag inflight.RequestTag) *request {
	all := &e.requests
	if tag.Index == 0 && tag.Last {
		all.whole.RequestTag = tag
		return &all.whole
	}
	i := slices.IndexFunc(all.open, func(r *request) bool { return r.RequestID == tag.RequestID })
	if i >= 0 && tag.Index > 0 {
		tag.Address = all.open[i].Address
		all.open[i].RequestTag = tag
		return all.open[i]
	}
	if i >= 0 || len(all.open) == maxOpenRequests {
		i = max(i, 0)
		e.dropAnswer(all.open[i], "the rest of their request was lost between stages")
		all.open = slices.Delete(all.open, i, i+1)
	}
	tag.Address = strings.Clone(tag.Address) // or it would keep its frame in memory
	r := &request{RequestTag: tag}
	all.open = append(all.open, r)
	return r
}

// spansEntries reports that the request in hand came from another stage as several records, which several frames may hold.
func (all *requests) spansEntries() bool {
	return all.inHand != nil && all.inHand != &all.message && all.inHand != &all.whole
}

// forwardInOrder sends a result to another stage, or defers it if it takes the request in hand there.
func (e *Egress) forwardInOrder(ctx context.Context, o *inflight.Origin, r *executor.Result, link *plan.Link) *deadletter.Failure {
	all := &e.requests
	if all.inHand == nil {
		return e.forward(ctx, o, r, link, nil)
	}
	if e.sendDeferred(ctx, o, false); !link.Requests {
		return e.forward(ctx, o, r, link, nil)
	}
	all.deferred, all.deferredLink = *r, link
	return nil
}

// sendDeferred forwards the result that waits, if there is one, and reports whether it went.
func (e *Egress) sendDeferred(ctx context.Context, o *inflight.Origin, last bool) bool {
	all := &e.requests
	r, link := all.inHand, all.deferredLink
	if link == nil {
		return false
	}
	all.deferredLink = nil
	tag := e.onwardTag(r, last)
	if f := e.forward(ctx, o, &all.deferred, link, &tag); f != nil {
		e.fail(ctx, o, all.deferred.Key, f.At(link.Topic))
		return false
	}
	r.sent, r.lastLink, r.lastKey, r.lastNow = r.sent+1, link, append(r.lastKey[:0], all.deferred.Key...), all.deferred.Now
	return true
}

func (e *Egress) onwardTag(r *request, last bool) inflight.RequestTag {
	const pathBase = 1099511628211 // odd, and above the number of any partition of any stage
	id := inflight.RequestID{Address: r.Address, Path: r.Path*pathBase + uint64(e.Stage.Number<<16+e.Index+1)}
	return inflight.RequestTag{RequestID: id, Index: r.sent, Last: last, Answered: last && !r.goesOn(), Batched: r.Batched}
}

// goesOn reports that nothing so far gives this partition, or gave an earlier one, a reason to answer.
func (r *request) goesOn() bool { return !r.Answered && r.failure == nil && r.to == nil }

// passOn follows the results of an origin of the request in hand. If that was its last, the next stage is told so.
func (e *Egress) passOn(ctx context.Context, o *inflight.Origin) {
	r := e.requests.inHand
	r.noteFailure(o.Failure)
	if r.seen != r.Index {
		r.noteFailure(deadletter.Internal(deadletter.Undelivered, "some of the request's records were lost between stages, or their results with this partition's state"))
	}
	r.seen++
	ended := e.sendDeferred(ctx, o, r.Last)
	if r.noteFailure(o.Failure); !r.Last || ended || r.sent == 0 {
		return
	}
	tag := e.onwardTag(r, true)
	tag.Blank = true
	blank := executor.Result{Now: r.lastNow, Key: r.lastKey, Record: e.zeros(r.lastLink.Record.Size)}
	r.noteFailure(e.forward(ctx, o, &blank, r.lastLink, &tag))
}

func (r *request) noteFailure(f *deadletter.Failure) {
	if r.failure == nil {
		r.failure = f
	}
}

func (e *Egress) zeros(size int) []byte {
	e.encoded = slices.Grow(e.encoded[:0], size)[:size]
	clear(e.encoded)
	return e.encoded
}

// endRequest answers the request in hand, unless an earlier stage has or a later one will.
func (e *Egress) endRequest(ctx context.Context, o *inflight.Origin) {
	all := &e.requests
	r := all.inHand
	switch {
	case r.Answered:
		e.dropAnswer(r, "an earlier stage has answered their request; give the topic a subject")
	case r.sent == 0 || !r.goesOn():
		e.reply(ctx, o, r)
	}
	if e.sender.err != nil { // Abandon counts what it holds
		return
	}
	*r = request{lastKey: r.lastKey[:0], answer: answer{payload: r.payload, batch: r.batch, format: r.format}}
	if i := slices.Index(all.open, r); i >= 0 {
		all.open = slices.Delete(all.open, i, i+1)
	}
}

// heldBefore counts the results that only an unsent answer carries, of the origins before the given one.
// After a clean stop, it leaves out those that were saved with the state.
func (all *requests) heldBefore(origin uint32, clean bool) uint64 {
	held := all.message.heldBefore(origin)
	if clean && all.savedAt != nil && *all.savedAt == origin {
		return held
	}
	for _, r := range all.open {
		held += r.heldBefore(origin)
	}
	return held
}
