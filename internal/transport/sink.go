package transport

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Sink takes a partition's results, in order. For each group of origins that the kernels have finished,
// the egress calls AwaitRoom, then Begin and Step for each that has a [RecordID], and then Cut.
//
// An error ends the run, unless the method says that it refuses one message.
type Sink interface {
	// AwaitRoom returns once the sink can take more. In a drain, it may return early with the frames whose
	// receiver stays absent. The egress makes dead letters of those, and calls again.
	AwaitRoom(ctx context.Context) (undeliverable []causal.Frame, _ error)
	// AwaitDelivery is like AwaitRoom, but waits until other stages have all that was forwarded to them.
	AwaitDelivery(ctx context.Context) (undeliverable []causal.Frame, _ error)

	// Begin starts an origin. It returns false if all its results are stored already, so that the egress discards them.
	Begin(id RecordID) bool
	// Step comes before each step of the origin (see [Position]). The sink calls cut if the piece must end here.
	// openBatches is how many messages the egress still holds back, and bytes the size of the step's record.
	Step(ctx context.Context, openBatches, bytes int, cut func(context.Context))
	// Advance comes before a Cut. It says that no record with an earlier time will be forwarded after that Cut, over any Sorted link.
	// Only a stage that sends watermarks calls it. They never go back in one executor's run, and it may be a replay's.
	Advance(watermark ring.Time)
	// Cut ends a piece: all that was given since the last Cut, which a sink may store as one.
	Cut(ctx context.Context) error
	// Replaying reports that the open piece is stored already, so that none of it is sent or should be counted.
	Replaying() bool

	// Publish keeps no reference to m. It refuses m with nats.ErrMaxPayload or nats.ErrBadSubject.
	Publish(ctx context.Context, m *nats.Msg) error
	// Reply is like Publish, for the one answer to a request. It comes in the last step of the request's last origin, in whichever
	// stage that is. m.Subject is the request's address: the Msg.Reply that a source gave, byte for byte. Only a transport reads
	// an address. It travels with each of the request's records between stages, so it counts toward their MaxPayload.
	Reply(ctx context.Context, m *nats.Msg) error
	// Forward copies a record for the partition that owns its key, at the far end of a link. cause is the record's
	// stamp. It refuses r with causal.ErrTooLarge, causal.ErrHopLimit or causal.ErrFeedbackFull.
	Forward(ctx context.Context, link *plan.Link, cause hlc.Stamp, r *causal.Record) error
	// CheckSubject says why the sink cannot take an output's subject, if it cannot.
	CheckSubject(subject []byte) error
	// MaxPayload returns the most bytes in a message, with its headers.
	MaxPayload() int

	// BeginDrain says that a drain has begun, which must end by ctx's deadline. Any goroutine may call it.
	BeginDrain(ctx context.Context)
	// Flush makes a round trip to the server, which then has all that has left this partition. Any goroutine may call it.
	Flush(ctx context.Context) error
	// FlushFrames returns once the server also has the frames that are waiting for credit. Any goroutine may call it.
	FlushFrames(ctx context.Context) error
}
