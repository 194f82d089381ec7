package core

import (
	"context"
	"strconv"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
)

// Fingerprint is what the stages of a plan put in their frames, so that they take none of another version.
func Fingerprint(p *plan.Plan) uint64 {
	fingerprint, _ := strconv.ParseUint(p.Version().Digest(), 16, 64) // a digest is 16 hex digits
	return fingerprint
}

// reload stores nothing: after a crash, either version goes on from the last clean stop.
type reload struct {
	*recovery
	plan *plan.Plan
}

func (r *recovery) PrepareReload(_ context.Context, next *plan.Plan, _ string) (transport.Reload, error) {
	return reload{r, next}, nil
}

func (r reload) Flush(ctx context.Context) error { return r.sink.FlushFrames(ctx) }

func (r reload) Commit() {
	if r.Saved != nil {
		r.Saved.Reload(r.plan)
	}
}

func (reload) Store(context.Context, func(context.Context) (snapshot.Checkpoint, error), bool) error {
	return nil
}

func (reload) Pausing() {}
func (reload) Close()   {}
