package ingress

import (
	"context"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/partition/eventtime"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/text/quantity"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// releaser pushes what the sorter releases.
type releaser struct {
	*sorting
	ctx      context.Context // of the call of Release
	pushed   int
	warnings jsapi.Throttle
}

// recordsPerFlightCheck is how many released records go between two checks of the bounds on what is in flight.
const recordsPerFlightCheck = 16

func (r *releaser) PushTicks(until ring.Time) error { return r.g.pushTicks(r.ctx, until) }

func (r *releaser) Reserve(held heldRecord) error {
	if r.pushed++; held.message.whole || r.pushed%recordsPerFlightCheck == 0 {
		if err := r.g.awaitFlightRoom(r.ctx); err != nil || held.message.whole {
			return err
		}
	}
	return r.g.reserve(r.ctx)
}

func (r *releaser) PushHeld(held heldRecord, at eventtime.Position, early bool) (err error) {
	g, m := r.g, held.message
	if g.timing = (inflight.Timing{At: m.At, Arrival: at.Arrival, Untimed: at.Time == eventtime.Untimed}); m.whole {
		err = g.readMessage(r.ctx, &m.Message)
	} else {
		g.pushHeld(held)
	}
	if early && !g.replay.counted {
		r.noteEarly()
	}
	if m.left--; m.left == 0 {
		r.Charge(-m.bytes)
		m.free()
	}
	return err
}

// pushHeld gives the origin that is reserved to a decoded record, or one from another stage.
func (g *Ingress) pushHeld(held heldRecord) {
	m, timing := held.message, g.timing
	// The clock has followed the stamps of all that is held, so its last reading is at or above each.
	origin, stamp := g.Inlet.Origin(), uint64(g.Start.Inputs.Last())
	if m.Msg == nil {
		record := &m.linked[held.index]
		if timing.At = record.Now; g.Links[record.Link].HasEventTime() {
			sent, _ := inflight.ReadTiming(record.Baggage)
			timing.At, timing.HandleLate = sent.At, sent.HandleLate
		}
		g.Table.SetTiming(origin, timing)
		g.pushLinked(record, stamp, nil)
		return
	}
	in, o := &g.Stage.Inputs[m.Input], g.Table.At(origin)
	timing.HandleLate = in.EventTime != nil && in.EventTime.HandleLate
	g.Table.SetTiming(origin, timing)
	if *o = m.originOf(held.index); o.Last {
		g.pushedBytes += int64(m.Msg.Size())
	}
	g.work += len(o.Record) + recordWork
	if o.Failure = g.replay.skip; o.Failure != nil {
		g.Inlet.Push(nil, stamp, g.time.Now())
		return
	}
	decoded := m.decoded[held.index*m.stride:]
	for _, ring := range in.Rings {
		decoded = decoded[copy(g.Inlet.Record(ring), decoded):]
	}
	if in.Keeps {
		kept := g.Table.Kept(origin)
		*kept, m.kept[held.index] = m.kept[held.index], *kept
	}
	g.Inlet.Push(m.keyOf(held.index), stamp, g.time.Now(), in.Rings...)
}

func (r *releaser) noteEarly() {
	if total := r.status.early.Add(1); total%1024 == 1 { // a warning reads the clock
		r.warnings.Warn("handling records before their watermark, to keep within max_held; earlier ones that follow will be late",
			"max_held", quantity.FormatBytes(r.g.Stage.Timing.MaxHeld), "waiting_for", r.slowestName(), "total", total)
	}
}

func (s *sorting) slowestName() string {
	if i := s.Slowest(); i >= 0 {
		return s.g.Stage.Timing.Sources[i].String()
	}
	return "senders that are all absent"
}
