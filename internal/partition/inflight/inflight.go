// Package inflight is the table of origins that lie between a partition's ingress and its egress.
// An origin is the number that the ingress gives each record or tick, and that all its results carry.
// The table holds what kernels never see, such as the payload for a dead letter and the subject for a reply.
//
// The ingress owns an entry until Inlet.Flush. Then the egress does, and it clears the entry before
// Outlet.Release hands it back. Those two calls order the accesses, so the table needs no lock.
package inflight

import (
	"iter"
	"slices"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Origin is what the host remembers of one origin: a record of a message, a record
// from another stage, or a tick, which is the zero value.
type Origin struct {
	Msg      *nats.Msg
	Record   []byte              // its part of Msg's payload
	Envelope *codec.Envelope     // what Record needs around it to be a payload; mostly nil
	Linked   *causal.Record      // set in place of Msg if it came from another stage
	Failure  *deadletter.Failure // the first, whether the ingress or the egress found it

	Input   int32  // for a message, an index into Stage.Inputs
	Hops    uint16 // how often its causes were fed back
	Last    bool   // no further origin comes of Msg
	Blank   bool   // it is no record, and only ends Msg (an empty batch, or one that ends in other partitions' keys) or Linked's request
	Batched bool   // Msg holds it in an array, or with other records
	Answers bool   // Msg is a request, and this partition is the one to answer it or pass it on
	Sorted  bool   // it was held for its time, so origins of other messages may lie between those of Msg
}

// IsTick is also true of a marker.
func (o *Origin) IsTick() bool { return o.Msg == nil && o.Linked == nil }

// IsMarker reports an origin of which nothing is published. It tells the sink that the entries before
// its ID are complete, or it is a tick that an earlier owner may have run already.
func (o *Origin) IsMarker() bool { return o.Blank && o.IsTick() }

// LinkedBytes is what a record from another stage counts for while it is in flight.
func LinkedBytes(r *causal.Record) int { return len(r.Data) + len(r.Baggage) }

// OriginsOf gives the unread records of some frames. Each is valid until the next.
func OriginsOf(frames ...causal.Frame) iter.Seq[*Origin] {
	return func(yield func(*Origin) bool) {
		var r causal.Record
		for _, f := range frames {
			for f.More() && f.Next(&r) {
				if !yield(&Origin{Linked: &r}) {
					return
				}
			}
		}
	}
}

// Table holds the origins in flight. Its slices are indexed alike, by the low bits of an origin.
type Table struct {
	origins    []Origin
	ids        []transport.RecordID
	kept       []codec.Kept    // nil if no output keeps fields of this stage's inputs
	linked     []causal.Record // nil if no link ends here
	timings    []Timing        // nil unless the stage sorts
	watermarks []ring.Time     // nil unless it sends watermarks
	mask       uint32

	Flushed    atomic.Uint32 // the first origin that the kernels have not been given
	FreedBytes atomic.Int64  // of all messages and linked records that have left the table
}

// New returns a table for window origins, which is a power of two.
func New(stage *plan.Stage, window int) *Table {
	t := &Table{origins: make([]Origin, window), ids: make([]transport.RecordID, window), mask: uint32(window - 1)}
	t.Flushed.Store(shm.Start)
	if slices.ContainsFunc(stage.Inputs, func(in plan.Input) bool { return in.Keeps }) {
		t.kept = make([]codec.Kept, window)
	}
	if len(stage.LinksIn) > 0 {
		t.linked = make([]causal.Record, window)
	}
	if stage.Timing.Sorts() {
		t.timings = make([]Timing, window)
	}
	if stage.Timing.Sends {
		t.watermarks = make([]ring.Time, window)
	}
	return t
}

// At returns an origin's entry.
func (t *Table) At(origin uint32) *Origin { return &t.origins[origin&t.mask] }

// ID returns where an origin's ID is kept.
func (t *Table) ID(origin uint32) *transport.RecordID { return &t.ids[origin&t.mask] }

// Kept returns the fields that outputs keep of an origin's record, or nil if no output keeps any.
func (t *Table) Kept(origin uint32) *codec.Kept {
	if t.kept == nil {
		return nil
	}
	return &t.kept[origin&t.mask]
}

// Link fills in the entry of a record that came from another stage.
func (t *Table) Link(origin uint32, r *causal.Record, f *deadletter.Failure) {
	o := t.At(origin)
	o.Linked, o.Hops, o.Failure = &t.linked[origin&t.mask], r.Hops, f
	*o.Linked = *r
}

// Between gives the origins from one up to another, but at most a window of them: Inlet.End adds one beyond it.
func (t *Table) Between(from, to uint32) iter.Seq2[uint32, *Origin] {
	return func(yield func(uint32, *Origin) bool) {
		for i := range min(to-from, t.mask+1) {
			if !yield(from+i, t.At(from+i)) {
				return
			}
		}
	}
}

// Free clears the entries of some origins, which lets go of their payloads.
func (t *Table) Free(from, to uint32) {
	bytes := 0
	for origin := from; origin != to; origin++ {
		o := t.At(origin)
		if o.Last {
			bytes += o.Msg.Size()
		} else if o.Linked != nil {
			bytes += LinkedBytes(o.Linked)
			*o.Linked = causal.Record{}
		}
		*o = Origin{}
		t.SetTiming(origin, Timing{})
		if kept := t.Kept(origin); kept != nil {
			kept.Clear()
		}
	}
	t.FreedBytes.Add(int64(bytes))
}
