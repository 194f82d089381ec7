package partition

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	// Under a backlog the kernels are fed after about this much decoding, counted in bytes of payload.
	// That waits for the end of a message, unless it is long, since each feed may cut an output's batch short.
	flushWork  = 64 << 10
	mostWork   = 4 * flushWork
	recordWork = 192 // what a record costs beside its bytes

	messagesPerFrame = 256 // where both wait, they take turns

	// latestTime leaves room to add any period.
	latestTime = ring.Time(math.MaxInt64 - 100*365*24*time.Hour)
)

// ingress feeds a partition's inlet with a source's messages, the frames of its links, and ticks.
type ingress struct {
	source    source
	frames    *causal.Endpoint // nil if no channel ends here
	entries   *entries         // nil without a journal
	links     []*plan.Link     // by number
	partition *executor.Instance
	inlet     *executor.Inlet
	origins   *origins
	clock     *hlc.Clock
	counters  *counters
	desk      *desk
	draining  <-chan struct{}

	now       ring.Time // never goes back
	tickDue   ring.Time
	tickStamp uint64 // of the last tick

	room         int   // origins that are known to be free: room ≤ inlet.Ready()
	pushedBytes  int64 // of all messages and records from links so far
	flightBytes  int64 // the bound on pushedBytes - origins.freedBytes, which one message or frame may pass
	work         int   // since the last flush
	in, received uint64

	// What is taken but not yet pushed.
	waiting delivery // a message that the reader has not started on
	reader  reader
	frame   causal.Frame
	record  causal.Record // from frame, if its Data is not nil
	skip    *failure      // why no kernel may see the origin that was reserved last
	again   bool          // that origin was counted before, and is being replayed
}

func newIngress(opts Options, from source, l *links, table *origins, c *counters) *ingress {
	at := opts.resumed
	g := &ingress{
		source: from, links: opts.Plan.Links, partition: opts.Executor, inlet: opts.Executor.Inlet, origins: table, clock: opts.clock,
		counters: c, desk: opts.desk, draining: opts.draining, now: at.Now, tickStamp: at.TickStamp,
		flightBytes: int64(opts.limits.flightBytes), reader: newReader(opts),
	}
	if l != nil && len(opts.Stage.LinksIn) > 0 {
		g.frames = l.Endpoint
	}
	switch {
	case opts.Journal != nil:
		if g.entries = newEntries(opts); g.now > 0 || !slices.ContainsFunc(opts.Stage.Graph.Kernels, func(k executor.Kernel) bool { return k.Tick > 0 }) {
			g.tickDue = g.inlet.NextTick(g.now)
		}
	case opts.tickDue != 0:
		g.tickDue = g.inlet.NextTick(opts.tickDue - 1)
	default:
		g.tickDue = g.inlet.NextTick(ring.Time(opts.clock.Physical()))
	}
	return g
}

// run returns once the source and the links have ended and all that they gave is pushed, or when ctx ends.
func (g *ingress) run(ctx context.Context) {
	timer := time.NewTimer(math.MaxInt64)
	defer timer.Stop()
	wake := alarms{poked: g.desk.poked}
	if g.frames != nil {
		wake.frames = g.frames.Readable()
	}
	// The desk and the source's end come first, or a message could slip in after the look for more.
	for g.attend(ctx) == nil {
		ended := g.source.ended()
		if err := g.pushWaiting(ctx); errors.Is(err, errCalled) {
			continue
		} else if err != nil {
			return
		}
		untilTick, err := g.rest(ctx)
		if err != nil {
			return
		}
		if ended && (g.frames == nil || g.frames.Ended()) {
			g.inlet.End()
			return
		}
		if g.ticks() {
			timer.Reset(untilTick)
			wake.tick = timer.C
		}
		g.source.await(ctx, wake)
	}
}

// rest does what is due when nothing waits, and returns the time until a tick needs it again.
func (g *ingress) rest(ctx context.Context) (untilTick time.Duration, err error) {
	switch {
	case g.entries != nil:
		if err = g.mark(ctx); g.ticks() {
			untilTick = g.askForTick()
		}
	case g.ticks():
		err = g.pushTicks(ctx, ring.Time(g.clock.Physical()))
		untilTick = time.Duration(int64(g.tickDue) - g.clock.Physical())
	}
	if g.flush(); err == nil && g.desk.barrier != nil {
		err = g.pass(ctx)
	}
	return untilTick, err
}

// pushWaiting pushes messages and frames until none waits, or it is called to its desk.
func (g *ingress) pushWaiting(ctx context.Context) error {
	for turn := 1; ctx.Err() == nil; turn++ {
		if g.desk.called.Load() {
			return errCalled
		}
		var found bool
		if g.waiting, found = g.source.next(); g.desk.barrier != nil && g.outran(&g.waiting) {
			if err := g.pass(ctx); err != nil {
				return err
			}
		}
		if found {
			if err := g.pushDelivery(ctx); err != nil {
				return err
			}
		}
		if g.frames != nil && !g.loading() && (!found || turn%messagesPerFrame == 0) {
			var released bool
			if g.frame, released = g.frames.Next(); released {
				if err := g.pushFrame(ctx); err != nil {
					return err
				}
				continue
			}
		}
		if !found {
			return nil
		}
	}
	return ctx.Err()
}

func (g *ingress) pushDelivery(ctx context.Context) error {
	if g.entries != nil {
		return g.pushEntry(ctx)
	}
	if core, queues := g.source.(*coreSource); queues && g.reader.helpers != nil {
		g.reader.helpers.advance(core.queue[core.head:])
	}
	return g.pushMessage(ctx)
}

func (g *ingress) pushMessage(ctx context.Context) error {
	if err := g.advance(ctx, g.waiting.at); err != nil {
		return err
	}
	if err := g.awaitFlight(ctx); err != nil {
		return err
	}
	if g.work >= flushWork {
		g.flush()
	}
	g.reader.start(g.waiting)
	g.waiting = delivery{}
	for first := true; g.reader.more; first = false {
		if err := g.reserve(ctx); err != nil {
			return err
		}
		g.pushRecord(first)
	}
	return nil
}

// pushRecord decodes the next record of a message into the rings' slots.
func (g *ingress) pushRecord(first bool) {
	r, number := &g.reader, g.inlet.Origin()
	o, rings := g.origins.at(number), r.in.Rings
	for i, ring := range rings {
		r.in.slots[i] = g.inlet.Record(ring)
	}
	if r.next(o); g.skip != nil && !o.blank {
		o.failure = g.skip
	}
	switch {
	case o.blank && first && !o.answers: // the egress need never hear of this message
		*o = origin{}
		g.room++
		g.work += recordWork
		return
	case o.blank || o.failure != nil:
		rings = nil
	case r.in.Keeps:
		r.in.decoder.Keep(g.origins.keptAt(number))
	}
	if first {
		g.pushedBytes += int64(o.msg.Size())
	}
	if !o.blank && !g.again {
		g.in++
	}
	g.inlet.Push(&r.key, r.stamp, g.now, rings...)
	g.work += len(o.record) + recordWork
}

func (g *ingress) pushFrame(ctx context.Context) error {
	if err := g.awaitFlight(ctx); err != nil {
		return err
	}
	late := lateness(&g.frame)
	for r := &g.record; g.frame.More() && g.frame.Next(r); r.Data = nil {
		if err := g.advance(ctx, min(r.Now, latestTime)); err != nil {
			return err
		}
		if err := g.reserve(ctx); err != nil {
			return err
		}
		refused := cmp.Or(late, g.skip)
		g.origins.link(g.inlet.Origin(), r, refused)
		key, stamp := ring.TextOf(borrow(r.Key)), max(uint64(g.frame.Stamp), g.tickStamp)
		if to := g.links[r.Link].ToRing; refused == nil {
			copy(g.inlet.Record(to), r.Data)
			g.inlet.Push(&key, stamp, g.now, to)
		} else {
			g.inlet.Push(&key, stamp, g.now)
		}
		g.pushedBytes += int64(flightBytes(r))
		if !g.again {
			g.received++
		}
		g.work += len(r.Data) + recordWork
	}
	return nil
}
