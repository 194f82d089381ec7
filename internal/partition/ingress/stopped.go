package ingress

import (
	"iter"

	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// The methods here are for a command from the mailbox, or for after Run has returned.

// Checkpoint returns all of a checkpoint but the kernels' state, and the time of the next tick.
func (g *Ingress) Checkpoint() (_ snapshot.Checkpoint, tickDue ring.Time) {
	g.count()
	c := snapshot.Checkpoint{Seq: g.replay.seq, Now: g.time.Now(), Clock: uint64(g.Start.Inputs.Last()), TickStamp: g.tickStamp, Loaded: g.Start.Loaded}
	if g.sorting != nil {
		c.Sorter = g.sorting.save()
	}
	return c, g.time.TickDue()
}

// Unpushed takes what the ingress has in hand and, if asked, all that it holds and that the source still gives. It counts each as received.
func (g *Ingress) Unpushed(andQueued bool) iter.Seq[*inflight.Origin] {
	return func(yield func(*inflight.Origin) bool) {
		defer g.count()
		clear(g.demand.Paused)
		g.reader.decodeToScratch()
		if g.sorting != nil && !g.sorting.yieldUnpushed(yield, andQueued) {
			return
		}
		for d := &g.delivery; g.yieldInHand(yield, andQueued) && andQueued && g.Source.Next(d, &g.demand); {
			if d.Kind == transport.KindFrame {
				g.frame = *d.Frame
			}
		}
	}
}

// yieldInHand gives an origin for each record. A long queue would take too long to decode, so if whole is set,
// a message that the reader has not started on is one origin, provided that it is all this partition's.
func (g *Ingress) yieldInHand(yield func(*inflight.Origin) bool, whole bool) bool {
	r, message, record, frame := &g.reader, g.delivery.Message, g.record, g.frame
	g.delivery, g.record, g.frame = transport.Delivery{}, causal.Record{}, causal.Frame{}
	if message.Msg != nil {
		r.check(message)
		r.whole = r.whole || whole && !r.in.byRecord
		r.open(message)
	}
	for r.more {
		var o inflight.Origin
		if r.next(&o); !o.Blank {
			g.in++
		}
		if !yield(&o) {
			return false
		}
	}
	if record.Data != nil {
		if g.received++; !yield(&inflight.Origin{Linked: &record}) {
			return false
		}
	}
	for o := range inflight.OriginsOf(frame) {
		if g.received++; !yield(o) {
			return false
		}
	}
	return true
}
