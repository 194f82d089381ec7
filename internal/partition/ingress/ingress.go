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
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/eventtime"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/text/nocopy"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Options is what an ingress needs.
type Options struct {
	Stage   *plan.Stage
	Index   int          // which of the stage's partitions this is
	Links   []*plan.Link // all the pipeline's, by number
	Source  transport.Source
	Start   transport.Start
	Inlet   *executor.Inlet
	Table   *inflight.Table
	Mailbox *Mailbox
	Stats   *stats.Live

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
	demanded  transport.Demand

	limit        flightLimit
	room         int    // origins that are known to be free: room ≤ inlet.Ready()
	pushedBytes  int64  // of all messages and linked records so far
	work         int    // since the last flush
	in, received uint64 // not yet added to stats

	// What is taken from the source but not yet pushed.
	delivery transport.Delivery // its Msg is nil once the reader has started on it
	reader   reader
	frame    causal.Frame
	record   causal.Record // from frame, if its Data is not nil
}

// New returns an ingress that does nothing until Run.
func New(opts Options) *Ingress {
	var nextTick func(ring.Time) ring.Time
	if slices.ContainsFunc(opts.Stage.Graph.Kernels, func(k executor.Kernel) bool { return k.Tick > 0 }) {
		nextTick = opts.Inlet.NextTick
	}
	start := &opts.Start
	return &Ingress{
		Options: opts, reader: newReader(opts), time: eventtime.New(start.Now, start.TicksFrom, nextTick), tickStamp: start.TickStamp,
		replay: replay{seq: start.Seq, marked: start.Seq}, limit: newFlightLimit(opts.Stage.Graph, opts.Inlet.Window()),
	}
}

// Run returns once the source has ended and all that it gave is pushed, or when ctx ends.
func (g *Ingress) Run(ctx context.Context) {
	for g.serveMailbox(ctx) == nil {
		if err := g.pushWaiting(ctx); errors.Is(err, errMail) {
			continue
		} else if err != nil {
			return
		}
		ended := g.Source.Ended() // asked first, so that the ticks which are due at the end still fire
		if g.idle(ctx) != nil {
			return
		}
		if ended {
			g.Inlet.End()
			return
		}
		g.Source.Await(ctx, g.demand(), g.Mailbox.wake)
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
		found := g.Source.Next(d, g.demand())
		if d.Kind == transport.KindFrame {
			g.frame = *d.Frame
		}
		if g.Mailbox.barrier != nil && g.pastBarrier(d.At) {
			if err := g.passBarrier(ctx); err != nil {
				return err
			}
		}
		if !found {
			return nil
		}
		if first {
			g.replay.seq, g.replay.first = d.Seq, g.Inlet.Origin()
		}
		if err := g.push(ctx, d); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (g *Ingress) push(ctx context.Context, d *transport.Delivery) error {
	switch d.Kind {
	case transport.KindMessage:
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
	if err == nil && g.time.TickDue() != transport.Never {
		if now := g.Source.Now(); now != 0 {
			err = g.pushTicks(ctx, now)
		}
	}
	if g.flush(); err == nil && g.Mailbox.barrier != nil {
		err = g.passBarrier(ctx)
	}
	return err
}

func (g *Ingress) pushMessage(ctx context.Context, m *transport.Message) error {
	if p := g.reader.prefetcher; p != nil {
		p.advance(g.Source.Peek())
	}
	if err := g.advance(ctx, m.At); err != nil {
		return err
	}
	if err := g.awaitFlightRoom(ctx); err != nil {
		return err
	}
	if g.work >= flushWork {
		g.flush()
	}
	g.reader.start(*m)
	m.Msg = nil
	for first := true; g.reader.more; first = false {
		if err := g.reserve(ctx); err != nil {
			return err
		}
		g.pushRecord(first)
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
	g.Inlet.Push(&r.key, r.stamp, g.time.Now(), rings...)
	g.work += len(o.Record) + recordWork
}

// pushFrame copies the records of a frame from another stage into their rings.
func (g *Ingress) pushFrame(ctx context.Context) error {
	if err := g.awaitFlightRoom(ctx); err != nil {
		return err
	}
	var late *deadletter.Failure
	if g.frame.Late {
		late = deadletter.Internal(deadletter.Late, fmt.Sprintf("%s was passed over as silent, and later records have been handled since", g.frame.Peer))
	}
	for r := &g.record; g.frame.More() && g.frame.Next(r); r.Data = nil {
		if err := g.advance(ctx, min(r.Now, eventtime.Latest)); err != nil {
			return err
		}
		if err := g.reserve(ctx); err != nil {
			return err
		}
		refused := cmp.Or(late, g.replay.skip)
		g.Table.Link(g.Inlet.Origin(), r, refused)
		key, stamp := ring.TextOf(nocopy.String(r.Key)), max(uint64(g.frame.Stamp), g.tickStamp)
		if to := g.Links[r.Link].ToRing; refused == nil {
			copy(g.Inlet.Record(to), r.Data)
			g.Inlet.Push(&key, stamp, g.time.Now(), to)
		} else {
			g.Inlet.Push(&key, stamp, g.time.Now())
		}
		g.pushedBytes += int64(inflight.LinkedBytes(r))
		if !g.replay.counted {
			g.received++
		}
		g.work += len(r.Data) + recordWork
	}
	return nil
}

// pushBadFrame makes a whole frame one dead letter.
func (g *Ingress) pushBadFrame(ctx context.Context, d *transport.Delivery) error {
	if err := g.reserve(ctx); err != nil {
		return err
	}
	*g.Table.At(g.Inlet.Origin()) = inflight.Origin{Msg: d.Msg, Record: d.Msg.Data, Last: true, Failure: deadletter.Internal(deadletter.BadFrame, d.Err.Error())}
	g.pushedBytes += int64(d.Msg.Size())
	g.Inlet.Push(&g.reader.key, 0, g.time.Now())
	return nil
}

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

func (g *Ingress) demand() *transport.Demand {
	g.demanded.Now, g.demanded.Clock = g.time.Now(), g.time.TickDue()
	return &g.demanded
}
