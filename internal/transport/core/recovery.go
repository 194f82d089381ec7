package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// recovery has no copy of anything. State passes from one executor to the next only in a planned
// replacement; otherwise the kernels start empty, and the records in flight become dead letters.
type recovery struct {
	*common
	source *source
	sink   *sink
	next   transport.Start // what Recover has left for Resume
}

func (r *recovery) Resume(context.Context) (start transport.Start, _ error) {
	start, r.next = r.next, start
	start.Inputs, start.Outputs = r.clock, r.clock
	if start.TicksFrom == 0 {
		start.TicksFrom = cmp.Or(r.source.Now(), 1) // a test's clock may stand at zero, which here would mean unknown
	}
	return start, nil
}

func (*recovery) Preserve(ctx context.Context, save func(context.Context) error) error {
	return save(ctx)
}

func (r *recovery) Recover(ctx context.Context, stopped transport.Interruption) (transport.Loss, error) {
	if r.next.Checkpoint = stopped.State; stopped.Saved {
		r.next.TicksFrom = stopped.TickDue - 1
		r.Log.Info("replacing the executor; its state is kept")
		return transport.Loss{}, nil
	}
	r.sink.allowed = 0
	lost := transport.Loss{Records: stopped.DeadLetter(ctx, stopped.Cause), State: true}
	r.source.streams.reloadReference()
	level := slog.LevelError
	if stopped.Planned {
		level = slog.LevelWarn
	}
	r.Log.Log(ctx, level, "replacing the executor; its kernels start with empty state", "cause", stopped.Cause, "dead_letters", lost.Records)
	return lost, nil
}

// Close finds only feedback left after a whole drain.
func (r *recovery) Close(ctx context.Context, left transport.Unfinished, cause error) error {
	var unsent []causal.Frame
	if l := r.source.links; l != nil {
		defer l.stop()
		r.source.unread, unsent = l.Close()
	}
	r.sink.allowed = 0
	dropped, err := left.Abandon(ctx, unsent, cause)
	if err == nil {
		// After a break nothing is left to send, and the bus has reported what was in doubt.
		if err = r.Bus.Flush(ctx); errors.Is(err, nats.ErrDisconnected) {
			err = nil
		}
	}
	if err = cmp.Or(cause, err); dropped > 0 {
		return fmt.Errorf("%w; %d records were dropped", err, dropped)
	}
	return cmp.Or(err, r.source.streams.err())
}
