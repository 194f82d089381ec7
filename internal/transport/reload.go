package transport

import (
	"context"

	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// Reload is a transport's part in a partition's change to other code. Its methods are called in this order, and any but Close may be left out.
type Reload interface {
	// Pausing says that the partition is about to pause, as others may have. So its sink must not wait for those.
	Pausing()
	// Flush returns once the server has all that the paused partition has sent to other stages.
	Flush(ctx context.Context) error
	// Store returns once either version could recover the paused partition exactly, if the transport promises that.
	// migrates says that the state will change its layout.
	Store(ctx context.Context, checkpoint func(context.Context) (snapshot.Checkpoint, error), migrates bool) error
	// Commit says that all later results and checkpoints are the new code's. Nothing is in flight, and it must not wait for the server.
	Commit()
	Close()
}
