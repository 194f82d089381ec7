// Package ingress takes a partition's input from its source, decodes it, and pushes it into the kernels' rings.
//
// It gives every record an origin, even one that it refuses, and notes in the in-flight table what kernels do not
// see. So it publishes nothing itself: a refused record becomes a dead letter at the egress, in its place in the order.
// An [Ingress] serves one executor, on one goroutine. Other goroutines reach it through a [Mailbox].
package ingress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/eventtime"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Options is what an ingress needs.
type Options struct {
	Stage    *plan.Stage
	Index    int          // which of the stage's partitions this is
	Links    []*plan.Link // all the pipeline's, by number
	Source   transport.Source
	Start    transport.Start
	Inlet    *executor.Inlet
	Table    *inflight.Table
	Mailbox  *Mailbox
	Stats    *stats.Live
	Log      *slog.Logger
	MaxDrift time.Duration

	// Uncounted is the first record that no executor of this run has been given. The ingress moves it on.
	Uncounted transport.RecordID
	// MaxFlightBytes bounds the payloads in the table, though one message or frame may pass it.
	MaxFlightBytes int64
	Parallelism    inflight.Parallelism
}

// Ingress feeds one executor with a source's messages and frames, and with ticks.
type Ingress struct {
	Options

	time      eventtime.Timeline
	tickStamp uint64 // of the last tick
	replay    replay
	demand    transport.Demand
	sorting   *sorting  // nil unless the stage sorts, or has been left held records by a version that did
	sent      ring.Time // the last watermark that was given to the egress

	limit        flightLimit
	room         int    // origins that are known to be free: room ≤ inlet.Ready()
	pushedBytes  int64  // of all messages and linked records so far
	work         int    // since the last flush
	in, received uint64 // not yet added to stats

	// What is taken from the source but not yet pushed.
	delivery transport.Delivery // its Msg is nil once the reader has started on it
	reader   reader
	timing   inflight.Timing // of the reader's message, in a stage that sorts
	frame    causal.Frame
	record   causal.Record // from frame, if its Data is not nil
}

// New returns an ingress that does nothing until Run.
func New(opts Options) *Ingress {
	var nextTick func(ring.Time) ring.Time
	if slices.ContainsFunc(opts.Stage.Graph.Kernels, func(k executor.Kernel) bool { return k.Tick > 0 }) {
		nextTick = opts.Inlet.NextTick
		opts.Inlet.OnGapCut = func(kernel string, skipped int64) {
			opts.Log.Warn("time jumped by too many tick periods, so a kernel skips to the latest", "kernel", kernel, "ticked", executor.MaxGapPeriods, "skipped", skipped)
		}
	}
	start := &opts.Start
	if opts.Stage.Timing.Sorts() { // a sorter's ticks start with its first record
		start.TicksFrom = start.Now
	}
	g := &Ingress{
		Options: opts, reader: newReader(opts), time: eventtime.New(start.Now, start.TicksFrom, nextTick), tickStamp: start.TickStamp,
		replay: replay{seq: start.Seq, marked: start.Seq}, limit: newFlightLimit(opts.Stage.Graph, min(opts.Inlet.Window(), cmp.Or(start.MaxOrigins, math.MaxInt))),
	}
	if opts.Stage.Timing.Sorts() || len(start.Sorter.Held) > 0 {
		g.sorting = newSorting(g)
	}
	return g
}

// Run returns once the source has ended and all that it gave is pushed, or when ctx ends.
func (g *Ingress) Run(ctx context.Context) {
	if g.Start.MayRead != nil {
		g.awaitStart(ctx)
	}
	for g.serveMailbox(ctx) == nil {
		g.updateDemand()
		if err := g.pushWaiting(ctx); errors.Is(err, errMail) {
			continue
		} else if err != nil {
			return
		}
		ended := g.Source.Ended() // asked first, so that the ticks which are due at the end still fire
		if ended && g.sorting != nil && !g.Start.KeepsHeld {
			g.sorting.Drain()
		}
		if g.idle(ctx) != nil {
			return
		}
		if ended {
			g.Inlet.End()
			return
		}
		g.updateDemand()
		g.Source.Await(ctx, &g.demand, g.Mailbox.wake)
	}
}

// pushWaiting pushes deliveries until none waits, or the mailbox has changed.
func (g *Ingress) pushWaiting(ctx context.Context) error {
	for d := &g.delivery; ctx.Err() == nil; {
		if !d.More && g.Mailbox.changed.Load() { // never between the deliveries of one stored message, since a checkpoint may follow
			return errMail
		}
		first := !d.More
		*d = transport.Delivery{}
		found := g.Source.Next(d, &g.demand)
		if d.Kind == transport.KindFrame {
			g.frame = *d.Frame
		}
		if g.Mailbox.barrier != nil && g.mayPassBarrier(d, found) && g.pastBarrier(d.At) {
			if err := g.passBarrier(ctx); err != nil {
				return err
			}
		}
		if !found {
			return nil
		}
		if first {
			g.beginEntry(d.Seq)
		}
		if err := g.push(ctx, d); err != nil {
			return err
		}
		if g.Stage.Timing.Sends && !d.More && g.work >= flushWork { // input that never pauses may push no origin
			if err := g.pushWatermark(ctx); err != nil {
				return err
			}
			g.flush()
		}
		g.updateDemand()
	}
	return ctx.Err()
}

func (g *Ingress) push(ctx context.Context, d *transport.Delivery) error {
	if p := g.reader.prefetcher; p != nil && d.Kind == transport.KindMessage {
		p.advance(g.Source.Peek())
	}
	if g.sorting != nil {
		if g.Stage.Timing.Sorts() {
			return g.sorting.take(ctx, d)
		}
		if err := g.sorting.release(ctx); err != nil {
			return err
		}
		g.sorting = nil
	}
	switch d.Kind {
	case transport.KindMessage:
		if err := g.advance(ctx, d.At); err != nil {
			return err
		}
		return g.pushMessage(ctx, &d.Message)
	case transport.KindFrame:
		return g.pushFrame(ctx)
	case transport.KindBadFrame:
		return g.pushBadFrame(ctx, d)
	case transport.KindTime:
		return g.advance(ctx, d.At)
	}
	return nil
}

// idle does what is due when no input waits.
func (g *Ingress) idle(ctx context.Context) error {
	g.limit.cancelTiming()
	err := g.pushMarker(ctx) // lets a sink that stores results commit the input so far
	if err == nil {
		err = g.followClock(ctx)
	}
	if err == nil {
		err = g.pushWatermark(ctx)
	}
	if g.flush(); err == nil && g.Mailbox.barrier != nil {
		err = g.passBarrier(ctx)
	}
	return err
}

// pushMessage pushes a message's records at the present time. It clears m.Msg once the reader has them.
func (g *Ingress) pushMessage(ctx context.Context, m *transport.Message) error {
	if err := g.awaitFlightRoom(ctx); err != nil {
		return err
	}
	return g.readMessage(ctx, m)
}

func (g *Ingress) readMessage(ctx context.Context, m *transport.Message) error {
	if g.work >= flushWork && !g.Start.Bulk {
		g.flush()
	}
	g.reader.start(*m)
	m.Msg = nil
	for first := true; g.reader.more; first = false {
		if err := g.reserve(ctx); err != nil {
			return err
		}
		if g.reader.in.Lookup != nil {
			g.pushUpdate(first)
		} else {
			g.pushRecord(first)
		}
	}
	return nil
}

// pushRecord decodes the next record of a message straight into the rings' slots.
func (g *Ingress) pushRecord(first bool) {
	r, origin := &g.reader, g.Inlet.Origin()
	o, rings := g.Table.At(origin), r.in.Rings
	for i, ring := range rings {
		r.in.slots[i] = g.Inlet.Record(ring)
	}
	if r.next(o); g.replay.skip != nil && !o.Blank {
		o.Failure = g.replay.skip
	}
	switch {
	case o.Blank && first && !o.Answers: // the message holds no record for this partition, so the egress need never hear of it
		*o = inflight.Origin{}
		g.room++
		g.work += recordWork
		return
	case o.Blank || o.Failure != nil:
		rings = nil
	case r.in.Keeps:
		r.in.decoder.Keep(g.Table.Kept(origin))
	}
	if first {
		g.pushedBytes += int64(o.Msg.Size())
	}
	if !o.Blank && !g.replay.counted {
		g.in++
	}
	g.Table.SetTiming(origin, g.timing)
	g.Inlet.Push(r.key, r.stamp, g.time.Now(), rings...)
	g.work += len(o.Record) + recordWork
}

// pushFrame copies the records of a frame from another stage into their rings.
func (g *Ingress) pushFrame(ctx context.Context) error {
	if err := g.awaitFlightRoom(ctx); err != nil {
		return err
	}
	late := lateFrame(&g.frame)
	for r := &g.record; g.frame.More() && g.frame.Next(r); r.Data = nil {
		if err := g.advance(ctx, min(r.Now, eventtime.Latest)); err != nil {
			return err
		}
		if err := g.reserve(ctx); err != nil {
			return err
		}
		g.pushLinked(r, max(uint64(g.frame.Stamp), g.tickStamp), late)
		if !g.replay.counted {
			g.received++
		}
	}
	return nil
}

// lateFrame returns why no kernel may see a frame's records, or nil.
func lateFrame(f *causal.Frame) *deadletter.Failure {
	if !f.Late {
		return nil
	}
	return deadletter.Internal(deadletter.Late, fmt.Sprintf("%s was passed over as silent, and later records have been handled since", f.Peer))
}

// pushLinked gives the origin that is reserved to a record from another stage.
func (g *Ingress) pushLinked(r *causal.Record, stamp uint64, refused *deadletter.Failure) {
	refused = cmp.Or(refused, g.replay.skip)
	g.Table.Link(g.Inlet.Origin(), r, refused)
	if link := g.Links[r.Link]; link.Broadcast && refused == nil { // as in pushUpdate
		g.Table.At(g.Inlet.Origin()).Blank = g.Index != 0 || !link.Reports
	}
	if to := g.Links[r.Link].ToRing; refused == nil && !inflight.IsBlank(g.Links[r.Link], r) {
		copy(g.Inlet.Record(to), r.Data)
		g.Inlet.Push(r.Key, stamp, g.time.Now(), to)
	} else {
		g.Inlet.Push(r.Key, stamp, g.time.Now())
	}
	g.pushedBytes += int64(inflight.LinkedBytes(r))
	g.work += len(r.Data) + recordWork
}

// pushBadFrame makes a whole frame one dead letter.
func (g *Ingress) pushBadFrame(ctx context.Context, d *transport.Delivery) error {
	if err := g.reserve(ctx); err != nil {
		return err
	}
	*g.Table.At(g.Inlet.Origin()) = inflight.Origin{Msg: d.Msg, Record: d.Msg.Data, Last: true, Failure: deadletter.Internal(deadletter.BadFrame, d.Err.Error())}
	g.pushedBytes += int64(d.Msg.Size())
	g.Inlet.Push(nil, 0, g.time.Now())
	return nil
}
