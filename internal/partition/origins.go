package partition

import (
	"slices"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// origin is what the host remembers of one push: a record of a message, a record
// that came by a link, or a tick, whose origin is the zero value.
type origin struct {
	msg     *nats.Msg
	record  []byte // its part of msg's payload
	linked  *causal.Record
	failure *failure // the first, whether the ingress or the egress found it

	input   int32  // for a message, an index into Stage.Inputs
	hops    uint16 // the feedback behind it
	last    bool   // no further origin comes of msg
	blank   bool   // it is no record, and only ends msg: an empty batch, or one that ends in other partitions' keys
	answers bool   // msg is a request, and this partition is the one to answer
}

func (o *origin) isTick() bool { return o.msg == nil && o.linked == nil }

// isMark reports an origin that only tells a ledger that an entry is whole.
func (o *origin) isMark() bool { return o.blank && o.msg == nil }

// flightBytes is what a record from a link counts for while it is in flight.
func flightBytes(r *causal.Record) int { return len(r.Data) + len(r.Baggage) }

// origins is the table of those in flight.
//
// The ingress owns an entry until Inlet.Flush. Then the egress does, and it zeroes
// the entry before Outlet.Release hands it back.
type origins struct {
	entries []origin
	kept    []codec.Kept    // beside entries; nil if no output keeps fields of this stage's inputs
	linked  []causal.Record // beside entries; nil if no link ends here
	places  []RecordID      // beside entries; nil without a journal
	mask    uint32

	flushed    atomic.Uint32 // the first origin that the kernels have not been given, for the watchdog
	freedBytes atomic.Int64  // of all messages whose last origin was released, and all records from links that were
}

func newOrigins(p *plan.Stage, window int) *origins {
	t := &origins{entries: make([]origin, window), mask: uint32(window - 1)}
	t.flushed.Store(shm.Start)
	if slices.ContainsFunc(p.Inputs, func(in plan.Input) bool { return in.Keeps }) {
		t.kept = make([]codec.Kept, window)
	}
	if len(p.LinksIn) > 0 {
		t.linked = make([]causal.Record, window)
	}
	return t
}

func (t *origins) at(number uint32) *origin { return &t.entries[number&t.mask] }

func (t *origins) placeAt(number uint32) *RecordID { return &t.places[number&t.mask] }

// keptAt returns nil if no output keeps fields.
func (t *origins) keptAt(number uint32) *codec.Kept {
	if t.kept == nil {
		return nil
	}
	return &t.kept[number&t.mask]
}

// link makes an origin of a record that came by a link.
func (t *origins) link(number uint32, r *causal.Record, f *failure) {
	o := t.at(number)
	o.linked, o.hops, o.failure = &t.linked[number&t.mask], r.Hops, f
	*o.linked = *r
}

// free lets go of the payloads of some origins.
func (t *origins) free(from, to uint32) {
	bytes := 0
	for number := from; number != to; number++ {
		o := t.at(number)
		if o.last {
			bytes += o.msg.Size()
		} else if o.linked != nil {
			bytes += flightBytes(o.linked)
			*o.linked = causal.Record{}
		}
		*o = origin{}
		if kept := t.keptAt(number); kept != nil {
			kept.Clear()
		}
	}
	t.freedBytes.Add(int64(bytes))
}
