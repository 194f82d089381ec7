package core

import (
	"context"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/transport/causal"
)

// recordsPerDelivery bounds how much of a frame the ingress gets at once. The ingress limits
// the records in flight only between deliveries, and a drain must wait for all of those.
const recordsPerDelivery = 16

// frameQueue holds frames that have left the causal merge, here or at the previous owner, and that the ingress has yet to take.
type frameQueue struct {
	first  causal.Frame // what is left of the one that the ingress is going through
	later  []causal.Frame
	length atomic.Int64 // of later, for other goroutines
}

func (q *frameQueue) holds() bool { return q.first.More() || len(q.later) > 0 }

func (q *frameQueue) add(frames ...causal.Frame) {
	q.later = append(q.later, frames...)
	q.length.Store(int64(len(q.later)))
}

// next gives the next part of a frame. The queue must hold one.
func (q *frameQueue) next() causal.Frame {
	if !q.first.More() {
		q.first, q.later[0], q.later = q.later[0], causal.Frame{}, q.later[1:]
		q.length.Add(-1)
	}
	return q.first.Cut(recordsPerDelivery)
}

// catchUp returns once the ingress has begun on the last frame.
func (q *frameQueue) catchUp(ctx context.Context) error {
	return poll(ctx, func() bool { return q.length.Load() == 0 })
}

func (q *frameQueue) takeAll() (frames []causal.Frame) {
	if q.first.More() {
		frames = append(frames, q.first)
	}
	frames, q.first, q.later = append(frames, q.later...), causal.Frame{}, nil
	q.length.Store(0)
	return frames
}
