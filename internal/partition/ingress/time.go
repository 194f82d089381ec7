package ingress

import (
	"context"

	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// advance moves the time on to that of a record, and pushes the ticks that go before it.
func (g *Ingress) advance(ctx context.Context, at ring.Time) error {
	if g.time.Observe(at); g.time.TickDue() > g.time.Now() {
		return nil
	}
	return g.pushTicks(ctx, g.time.Now())
}

func (g *Ingress) pushTicks(ctx context.Context, until ring.Time) error {
	for g.time.Due(until) {
		if !g.Inlet.TickReady() {
			if err := g.awaitEmpty(ctx); err != nil {
				return err
			}
		}
		if err := g.reserve(ctx); err != nil {
			return err
		}
		g.time.Tick(until, g.pushTick)
	}
	return nil
}

func (g *Ingress) pushTick(until ring.Time) {
	g.Table.At(g.Inlet.Origin()).Blank = g.time.TickDue() <= g.Start.RepeatedUntil
	if g.tickStamp = uint64(g.Start.Inputs.NowAt(int64(until))); g.replay.skip == nil {
		g.Inlet.PushTick(g.tickStamp, until)
	} else {
		g.Table.At(g.Inlet.Origin()).Failure = g.replay.skip
		g.Inlet.SkipTick(g.tickStamp, until)
	}
	g.work = mostWork
}

// followClock moves the time on while no input waits, if the source can tell it.
func (g *Ingress) followClock(ctx context.Context) error {
	if s := g.sorting; s != nil {
		return s.followClock(ctx)
	}
	if g.time.TickDue() == transport.Never && !g.Stage.Timing.Sends {
		return nil
	}
	now := g.Source.Now()
	if now == 0 {
		return nil
	}
	err := g.pushTicks(ctx, now)
	if err == nil {
		g.time.Settle(now)
	}
	return err
}

// attachWatermark has the last origin carry the watermark to the egress, unless that origin has been flushed.
func (g *Ingress) attachWatermark() {
	if watermark := g.time.Watermark(); watermark > g.sent && g.Inlet.Origin() != g.Table.Flushed.Load() {
		g.sent = watermark
		g.Table.SetWatermark(g.Inlet.Origin()-1, watermark)
	}
}

// pushWatermark makes sure that the next flush has an origin for the watermark. It comes only between two entries, so no ID depends on it.
func (g *Ingress) pushWatermark(ctx context.Context) error {
	if !g.Stage.Timing.Sends || g.time.Watermark() <= g.sent || g.Inlet.Origin() != g.Table.Flushed.Load() {
		return nil
	}
	return g.pushBlank(ctx, transport.RecordID{})
}

func (g *Ingress) updateDemand() {
	wanted := transport.Never
	if g.Stage.Timing.Sends {
		wanted = g.Source.Wanted(g.time.Watermark())
	}
	if g.sorting != nil {
		g.sorting.Demand(&g.demand, wanted)
		return
	}
	g.demand.Now, g.demand.Clock = g.time.Now(), g.time.TickDue()
	if g.demand.Clock == transport.Unknown && wanted != transport.Never || wanted < g.demand.Clock {
		g.demand.Clock = wanted
	}
}

// mayPassBarrier reports that a delivery can show that all before a barrier has been pushed. One that only moves
// time on may go ahead of older messages. If there is none, the watermark must first follow the clock.
func (g *Ingress) mayPassBarrier(d *transport.Delivery, found bool) bool {
	if !found {
		return !g.Stage.Timing.Sends && g.sorting == nil
	}
	return d.Kind != transport.KindProgress && d.Kind != transport.KindAbsent && d.Kind != transport.KindStart && d.Kind != transport.KindAnnouncement
}
