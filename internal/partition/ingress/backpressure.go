package ingress

import (
	"context"
	"time"

	"github.com/ringbus/ringbus/internal/partition/stats"
)

// Under a backlog the ingress flushes after about flushWork of decoding, counted in bytes of payload. That waits
// for the end of a message, up to mostWork, since each flush may cut an output's batch short.
const (
	flushWork  = 64 << 10
	mostWork   = 4 * flushWork
	recordWork = 192 // what a record costs beside its bytes
)

// awaitStart serves only the mailbox, until the transport lets the ingress read.
func (g *Ingress) awaitStart(ctx context.Context) {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-g.Start.MayRead:
			cancel()
		case <-waiting.Done():
		}
	}()
	for waiting.Err() == nil && g.serveMailbox(ctx) == nil {
		g.Source.Buffer(waiting, g.Mailbox.wake)
	}
}

// reserve returns once one origin may be pushed.
func (g *Ingress) reserve(ctx context.Context) error {
	if err := g.awaitRoom(ctx); err != nil || g.replay.seq == 0 {
		return err
	}
	return g.identify(ctx)
}

func (g *Ingress) awaitRoom(ctx context.Context) error {
	if g.work >= mostWork {
		g.flush()
	}
	for g.room == 0 {
		if g.room = g.Inlet.Ready(); g.room == 0 {
			if err := g.awaitRelease(ctx); err != nil {
				return err
			}
		}
	}
	g.room--
	return nil
}

// awaitFlightRoom comes before each message or frame. It returns once the payloads and the origins in flight are within their bounds.
// So it also frees the long keys that are out of use, when that is due.
func (g *Ingress) awaitFlightRoom(ctx context.Context) error {
	if g.Inlet.KeySweepDue() {
		if err := g.awaitEmpty(ctx); err != nil {
			return err
		}
		g.Inlet.SweepKeys(ctx)
	}
	for g.FlightBytes() > g.MaxFlightBytes || g.Inlet.Window()-g.room >= g.limit.origins && g.atFlightLimit() {
		if err := g.awaitRelease(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (g *Ingress) atFlightLimit() bool {
	g.room = g.Inlet.Ready()
	return g.limit.reached(g.Inlet.Origin(), g.Inlet.Window()-g.room, time.Now)
}

// FlightBytes returns the size of the payloads in flight.
func (g *Ingress) FlightBytes() int64 { return g.pushedBytes - g.Table.FreedBytes.Load() }

// awaitEmpty returns once the egress has released every origin.
func (g *Ingress) awaitEmpty(ctx context.Context) error {
	g.Inlet.SuspendLinger()
	defer g.Inlet.ResumeLinger()
	for g.Inlet.Ready() < g.Inlet.Window() {
		if err := g.awaitRelease(ctx); err != nil {
			return err
		}
	}
	return nil
}

// awaitRelease may return before the egress has released anything.
func (g *Ingress) awaitRelease(ctx context.Context) error {
	g.flush()
	g.Source.Buffer(ctx, g.Inlet.Freed())
	return ctx.Err()
}

// flush lets the kernels see all that was pushed.
func (g *Ingress) flush() {
	g.count()
	g.work = 0
	if g.Stage.Timing.Sends {
		g.attachWatermark()
	}
	if g.sorting != nil {
		g.sorting.report()
	}
	g.Table.Flushed.Store(g.Inlet.Origin())
	g.Inlet.Flush()
}

func (g *Ingress) count() {
	stats.Move(&g.Stats.In, &g.in)
	stats.Move(&g.Stats.Received, &g.received)
}
