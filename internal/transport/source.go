package transport

import (
	"context"
	"time"

	"github.com/ringbus/ringbus/internal/plan"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Source gives all of a partition's input in one order. The ingress blocks nowhere but in Await and Buffer.
type Source interface {
	// Open returns once input is sure to arrive. ctx is that of the whole run.
	Open(ctx context.Context, partition Controls) error

	// Next fills in the next delivery, if one waits. It may not have one for long, so it also sets about meeting the demand.
	Next(d *Delivery, demand *Demand) bool
	// Peek returns messages that Next will give next, so that they can be decoded ahead. It may return none.
	Peek() []Message
	// Await returns when Next may have a delivery, the source may have ended, the clock may have met the demand, Wanted may have changed, or wake is signalled.
	Await(ctx context.Context, demand *Demand, wake <-chan struct{})
	// Buffer keeps input from being lost while the ingress takes none. It returns when wake is signalled, or sooner.
	Buffer(ctx context.Context, wake <-chan struct{})
	// Now is for when Next has no delivery. It returns what [Delivery.Clock] would be, or zero if only deliveries tell the time.
	Now() ring.Time
	// Wanted returns the lowest watermark above the one given that a later stage waits for, or [Never].
	Wanted(above ring.Time) ring.Time
	// Announce tells the stages that hear this one how far an input has got. It does not wait, and may pass on only the latest.
	Announce(Announcement)

	// CatchUp returns once the server has the results of all the input that it holds now. Input need not pause.
	CatchUp(ctx context.Context) error
	// Stop takes no more input from the server. It may need the ingress to read on, and ctx ends if that stops.
	Stop(ctx context.Context)
	// Ended reports that Stop has returned and Next has nothing left to give.
	Ended() bool

	// Stats may be called at any time, from any goroutine.
	Stats() Stats
}

// Message is a NATS message for one of a stage's inputs.
type Message struct {
	Msg   *nats.Msg
	Input int       // an index into Stage.Inputs
	At    ring.Time // when it reached the pipeline

	Stored ring.Time // when a user's stream stored it; zero if it comes from none
}

// Delivery is one unit of input. Its Kind says which other fields are set.
type Delivery struct {
	Message
	Frame *causal.Frame // valid until the next call of Next
	Err   error

	Source       int // an index into Timing.Sources
	Announcement *Announcement

	// Clock says that all which reached the inputs that have no stream before this time has been given.
	// Any kind may have it, and only a stage that sorts reads it. It is zero if that is not known.
	Clock ring.Time

	// Order, unless it is zero, takes the place of Message's arrival in ordering records of equal event time.
	Order ring.Time

	// Seq numbers the entries of a source that can replay them, and is otherwise zero.
	// An entry or a frame is one delivery or several, and More is set on all but its last.
	Seq  uint64
	More bool
	Kind Kind

	Repeated bool // Message updates lookups, and an earlier executor has made any dead letter of it
}

// Kind says what a [Delivery] holds.
type Kind uint8

// The kinds of delivery.
const (
	KindNothing  Kind = iota // an entry with nothing for this partition
	KindMessage              // Message
	KindFrame                // Frame, with records from another stage; if messages wait behind it, At is no later than theirs
	KindBadFrame             // Msg, which Err says is no readable frame
	KindTime                 // At and Clock, which are equal

	// These are only for a stage that sorts.
	KindProgress     // Source, a stream that has given all that it stored before At, or a sender whose watermark is At
	KindAbsent       // Source, which holds nothing back until its next KindProgress or KindWatermark
	KindAnnouncement // Announcement, which another partition made, and which arrived at At
	KindStart        // At, from when the present owner has run; silence before that does not count toward idle
	KindWatermark    // Source, of any sort, whose watermark the transport knows to be At
)

// Stats is what a source counts. Totals are since it was made.
type Stats struct {
	Queued     uint64        // messages that wait in the worker
	Lag        uint64        // about how many wait in streams
	LagUnknown bool          // a stream cannot be read at present, so Lag may be too low
	Dropped    uint64        // records turned away unread, or lost between stages
	Frames     uint64        // sent to stages, with records
	MergeWait  time.Duration // in which frames waited for their possible causes
	Unread     uint64        // times that CatchUp returned with input left behind a pause
	Events     map[ChannelEvent]uint64
}

// ChannelEvent is one kind of trouble with the channels to or from one peer.
type ChannelEvent struct {
	Kind causal.Kind
	Peer causal.Address // zero if the sender is no peer of this partition, or unknown
}

// KeylessPartition is the partition that takes whatever has no readable key.
const KeylessPartition = 0

// Takes reports whether a message on one of a stage's inputs may hold anything for one partition.
//
// Unless the server routes an input, every partition of the stage gets every message. All decide
// by the message's bytes alone, so exactly one handles, counts and answers each record.
// Every record of an event_time input moves the watermark of every partition, and every partition has every row of a lookup.
func Takes(stage *plan.Stage, partition, input int, subject string) bool {
	in := &stage.Inputs[input]
	return in.KeyInPayload || in.Lookup != nil || in.Mapping != nil || in.EventTime != nil || Owns(stage, partition, in, subject)
}

// Owns reports whether a partition owns the key in an input's subject.
func Owns(stage *plan.Stage, partition int, in *plan.Input, subject string) bool {
	if stage.Partitions == 1 {
		return true
	}
	var buffer [ring.MaxKey]byte
	key, err := in.Subject.AppendKey(buffer[:0], subject)
	if err != nil {
		return partition == KeylessPartition
	}
	return partition == stage.PartitionOf(key)
}
