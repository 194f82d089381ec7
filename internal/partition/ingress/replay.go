package ingress

import (
	"context"
	"slices"

	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/transport"
)

// replay gives an ID to each origin of a numbered entry. An entry always makes the same origins,
// so the ID tells a replayed record from a new one. Input with no number leaves all this at zero.
type replay struct {
	seq    uint64 // of the entry in hand, or else the last
	first  uint32 // that entry's first origin
	marked uint64 // the egress will learn that the entries up to here are complete

	// About the origin that was reserved last.
	skip    *deadletter.Failure // why no kernel may see it
	counted bool                // it was counted before
}

// beginEntry comes before an entry's first delivery. A stage that sorts counts records as it takes them, so a whole entry at a time.
func (g *Ingress) beginEntry(seq uint64) {
	r := &g.replay
	if r.seq, r.first = seq, g.Inlet.Origin(); seq == 0 || g.sorting == nil {
		return
	}
	if r.counted = seq <= g.Start.Stored.Seq || seq < g.Uncounted.Seq; !r.counted {
		g.Uncounted = transport.RecordID{Seq: seq + 1}
	}
}

// identify notes the ID of the next origin, and what earlier runs found out about it.
func (g *Ingress) identify(ctx context.Context) error {
	r := &g.replay
	id := transport.RecordID{Seq: r.seq, Index: g.Inlet.Origin() - r.first}
	*g.Table.ID(g.Inlet.Origin()), r.skip = id, nil
	if g.sorting == nil {
		if r.counted = id.Seq <= g.Start.Stored.Seq || id.Before(g.Uncounted); !r.counted {
			g.Uncounted = transport.RecordID{Seq: id.Seq, Index: id.Index + 1}
		}
	}
	if i := slices.IndexFunc(g.Start.Skipped, func(s transport.Skip) bool { return s.RecordID == id }); i >= 0 {
		r.skip = deadletter.Internal(deadletter.ExecutorFailed, "it was skipped, because the executor failed on it alone: "+g.Start.Skipped[i].Cause)
	}
	if g.Start.FirstSuspect <= r.seq && r.seq <= g.Start.LastSuspect {
		return g.awaitEmpty(ctx)
	}
	return nil
}

// pushMarker pushes an origin with no results that stands for the start of the next entry,
// so that the sink's position moves past the last entry even if no other follows.
func (g *Ingress) pushMarker(ctx context.Context) error {
	r := &g.replay
	if r.marked == r.seq {
		return nil
	}
	err := g.pushBlank(ctx, transport.RecordID{Seq: r.seq + 1})
	if err == nil {
		r.marked = r.seq
	}
	return err
}

func (g *Ingress) pushBlank(ctx context.Context, id transport.RecordID) error {
	if err := g.awaitRoom(ctx); err != nil {
		return err
	}
	*g.Table.ID(g.Inlet.Origin()) = id
	g.Table.At(g.Inlet.Origin()).Blank = true
	g.Inlet.Push(nil, 0, g.time.Now())
	return nil
}
