package transport

import (
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/transport/causal"
)

// Tracer is a [Sink] that wants to know which input each result and dead letter comes of.
type Tracer interface {
	// Trace comes before an origin's results, with the message or the record that the source gave for it. Both are nil for a tick.
	Trace(msg *nats.Msg, linked *causal.Record)
}
