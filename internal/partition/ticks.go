package partition

import (
	"context"
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

func (g *ingress) ticks() bool { return g.tickDue != math.MaxInt64 }

// advance moves the time on to that of a record, and pushes the ticks that go before it.
func (g *ingress) advance(ctx context.Context, now ring.Time) error {
	if g.now = max(g.now, now); g.tickDue > g.now {
		return nil
	}
	return g.pushTicks(ctx, g.now)
}

// pushTicks moves the time only as far as the last tick that is due, so records still on their way here keep their own.
func (g *ingress) pushTicks(ctx context.Context, until ring.Time) error {
	if g.tickDue == timeUnknown {
		g.tickDue = g.inlet.NextTick(until)
	}
	for g.tickDue <= until {
		if err := g.reserve(ctx); err != nil {
			return err
		}
		g.now, g.tickStamp = max(g.now, g.tickDue), uint64(g.clock.NowAt(int64(until)))
		if g.skip == nil {
			g.inlet.PushTick(g.tickStamp, until)
		} else {
			g.origins.at(g.inlet.Origin()).failure = g.skip
			g.inlet.SkipTick(g.tickStamp, until)
		}
		g.tickDue = g.inlet.NextTick(until)
		g.work = mostWork
	}
	return nil
}
