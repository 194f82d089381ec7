package transport

import (
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// The values of a deadline that are not times.
const (
	Unknown ring.Time = 0 // the partition has not yet been told the time
	Never   ring.Time = math.MaxInt64
)

// Demand is what a partition needs to hear before its time can move on to the next held record, tick or wanted watermark.
// The ingress keeps it up to date between deliveries. Slices are indexed like Timing.Sources.
type Demand struct {
	Now ring.Time // the partition's time

	// Clock is the [Delivery.Clock] that it needs, [Unknown] or [Never].
	Clock ring.Time
	// Progress is the At of the [KindProgress] that it needs of each stream and sender, or [Never].
	// For a stream that is a reading of the clock, which may lie ahead.
	Progress []ring.Time
	// Holding says that a record waits for those, and not only a tick or a later stage.
	Holding bool

	// Paused marks the streams and senders that are so far ahead of the slowest that their records should stay where they are.
	// It never marks the slowest.
	Paused []bool
	// Slowest has the lowest watermark, so reading it first keeps the fewest records held. It is -1 if there is none.
	Slowest int
}

// Announcement says how far an event_time input has got in one partition. Durable logs store it as JSON.
type Announcement struct {
	Stage     string    `json:"stage"`
	Partition int       `json:"partition"`
	Topic     string    `json:"topic"`
	Highest   ring.Time `json:"highest"` // of the times seen, where each counts at most as its arrival
	Latest    ring.Time `json:"latest"`  // of the times seen, as they are
}
