package partition

import (
	"context"
	"fmt"
	"iter"

	"github.com/ringbus/ringbus/internal/transport/causal"
)

// salvage accounts for all that a run leaves behind, and returns what Run does.
// The ingress, the egress and the source must have stopped. After a whole drain, cause is nil, and only feedback is left.
func (s *Runner) salvage(ctx context.Context, cause error) error {
	e := s.egress
	if ctx.Err() != nil {
		e.sender.err = context.Cause(ctx)
	}
	var unread, unsent []causal.Frame
	if s.links != nil {
		unread, unsent = s.links.Close()
	}
	e.sender.unfenced = fenceEvery // so it asks first, if there is anything to publish
	dropped := e.abandon(ctx, originsOf(unsent), undelivered())
	if cause != nil {
		dropped += e.abandon(ctx, s.ingress.unsettled(e.next, unread, true), fault(codeExecutor, cause.Error()))
	}
	dropped += e.stranded + e.batches.abandoned + e.fold.records
	s.counters.dropped.Add(dropped)

	err := e.sender.err
	if err == nil {
		err = e.sender.flush(ctx)
	}
	if cause != nil {
		err = cause // it says more
	}
	if dropped > 0 {
		return fmt.Errorf("%w; %d records were dropped", err, dropped)
	}
	return err
}

// buryInFlight makes dead letters of what a failed executor held and the ingress had in hand, and returns their number.
// What is queued stays for the next executor.
func (s *Runner) buryInFlight(ctx context.Context, cause error) uint64 {
	e, g, before := s.egress, s.ingress, s.counters.dead.Load()
	e.sender.fence(ctx)
	dropped := e.abandon(ctx, g.unsettled(e.next, nil, false), fault(codeExecutor, cause.Error()))
	s.counters.dropped.Add(dropped + e.stranded + e.batches.abandoned + e.fold.records)
	e.next, e.stranded, e.batches.abandoned, e.fold = g.inlet.Origin(), 0, 0, fold{}
	g.waiting, g.frame, g.record = delivery{}, causal.Frame{}, causal.Record{}
	return s.counters.dead.Load() - before
}

func undelivered() *failure {
	return fault(codeUndelivered, "the partition stopped before this record's receiver could take it")
}

// abandon makes dead letters of origins, and returns how many it had to drop instead.
func (e *egress) abandon(ctx context.Context, left iter.Seq[*origin], why *failure) (dropped uint64) {
	for o := range left {
		if o.failure == nil {
			o.failure = why
		}
		if e.sender.err == nil {
			e.settle(ctx, o)
		}
		if e.sender.err != nil && !o.blank {
			dropped++
		}
	}
	return dropped
}

func originsOf(frames []causal.Frame) iter.Seq[*origin] {
	return func(yield func(*origin) bool) {
		var r causal.Record
		for _, f := range frames {
			for f.More() && f.Next(&r) {
				if !yield(&origin{linked: &r}) {
					return
				}
			}
		}
	}
}

// unsettled gives all that was received from an origin on: in flight, in hand and, if asked, queued.
func (g *ingress) unsettled(from uint32, unread []causal.Frame, queued bool) iter.Seq[*origin] {
	return func(yield func(*origin) bool) {
		defer g.count()
		// Inlet.End adds an origin beyond the window.
		for i := range min(g.inlet.Origin()-from, uint32(g.inlet.Window())) {
			if o := g.origins.at(from + i); !o.isTick() && !yield(o) {
				return
			}
		}
		if !g.unreadMessages(yield, queued) {
			return
		}
		if g.record.Data != nil {
			if g.received++; !yield(&origin{linked: &g.record}) {
				return
			}
		}
		for o := range originsOf(append([]causal.Frame{g.frame}, unread...)) {
			if g.received++; !yield(o) {
				return
			}
		}
	}
}

// unreadMessages gives the rest of the message in hand, and then each that waits, whole if it is all this partition's.
func (g *ingress) unreadMessages(yield func(*origin) bool, queued bool) bool {
	r := &g.reader
	for _, in := range r.inputs {
		for i, ring := range in.Rings {
			in.slots[i] = make([]byte, r.stage.Graph.Rings[ring].Record.Size) // decoding only finds where records end
		}
	}
	for d, found := g.waiting, true; found; d, found = g.source.next() {
		if d.msg != nil {
			r.start(d)
			r.whole = !r.in.byRecord
		}
		for r.more {
			var o origin
			if r.next(&o); !o.blank {
				g.in++
			}
			if !yield(&o) {
				return false
			}
		}
		if !queued {
			break
		}
	}
	return true
}
