package snapshot

import (
	"encoding/json"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Sorter is the state of a partition that puts records in time order. It is zero for any other.
type Sorter struct {
	// Watermarks is package eventtime's own, in JSON, but for what [Sorter.Event] reads.
	// It names its sources, so any partition of any version of the stage can take it.
	Watermarks []byte
	// Held is the records that wait for their time, in the order in which they will be handled.
	Held []Held
}

// IsZero reports that there is nothing to store.
func (s Sorter) IsZero() bool { return len(s.Watermarks) == 0 && len(s.Held) == 0 }

// Event reports whether the partition kept event time, and not the time of arrival.
func (s Sorter) Event() bool {
	var watermarks struct {
		Event bool `json:"event"`
	}
	return json.Unmarshal(s.Watermarks, &watermarks) == nil && watermarks.Event
}

// Held is a record, or a whole message, that a partition has taken and no kernel has seen.
// That of an input is kept as it came, so it outlasts a change to the kernels' types.
type Held struct {
	Time    ring.Time // its place in the order; -1 if it only waits for the stage to have a time
	Arrival ring.Time // orders equal times
	At      ring.Time // when it reached the pipeline
	Bytes   int64     // what it counts toward max_held
	Key     []byte    // empty for a Whole message, and for any record without one
	Hops    uint16
	Data    []byte
	Baggage []byte // from an input, the record's saved envelope if it has one; from a stage, what travelled with it

	// If it came from an input:
	Topic          string
	Subject, Reply string
	Header         nats.Header
	Whole          bool // Data is a message that is not yet decoded, and may have other partitions' keys
	Batched        bool // Data was one record of a batch

	// If it came from an earlier stage:
	Wiring string // the stage's digest of its links, under which alone Link and Data can be read
	Link   uint16
}
