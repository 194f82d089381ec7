package partition

import "context"

// reserve returns once one origin may be pushed.
func (g *ingress) reserve(ctx context.Context) error {
	if err := g.awaitRoom(ctx); err != nil || g.entries == nil {
		return err
	}
	return g.place(ctx)
}

func (g *ingress) awaitRoom(ctx context.Context) error {
	if g.work >= mostWork {
		g.flush()
	}
	for g.room == 0 {
		if g.room = g.inlet.Ready(); g.room == 0 {
			if err := g.awaitRelease(ctx); err != nil {
				return err
			}
		}
	}
	g.room--
	return nil
}

// awaitFlight returns once the payloads in flight are within their bound.
func (g *ingress) awaitFlight(ctx context.Context) error {
	for g.pushedBytes-g.origins.freedBytes.Load() > g.flightBytes {
		if err := g.awaitRelease(ctx); err != nil {
			return err
		}
	}
	return nil
}

// awaitQuiet returns once the egress has released every origin.
func (g *ingress) awaitQuiet(ctx context.Context) error {
	for g.inlet.Ready() < g.inlet.Window() {
		if err := g.awaitRelease(ctx); err != nil {
			return err
		}
	}
	return nil
}

// awaitRelease may return before the egress has released anything.
func (g *ingress) awaitRelease(ctx context.Context) error {
	g.flush()
	g.source.hold(ctx, g.inlet.Freed())
	return ctx.Err()
}

func (g *ingress) flush() {
	g.count()
	g.work = 0
	g.origins.flushed.Store(g.inlet.Origin())
	g.inlet.Flush()
}

func (g *ingress) count() {
	moveTo(&g.counters.in, &g.in)
	moveTo(&g.counters.received, &g.received)
}
