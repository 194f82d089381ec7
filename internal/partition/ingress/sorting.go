package ingress

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/eventtime"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// sorting is the part of an ingress that puts deliveries into a sorter. A record gets its origin only when it is released,
// so the kernels and the egress see input that is sorted already.
//
// Taking a delivery never waits. So an ingress that is stopped has each record either held, refused or in flight.
type sorting struct {
	*eventtime.Sorter[heldRecord]
	g        *Ingress
	releaser releaser

	inputSources []int // by input, its index in Timing.Sources; -1 if it is handled on arrival
	linkSources  []int // by link, that of its sender's partition 0; -1 likewise

	refused []inflight.Origin // of the delivery in hand; they become dead letters at once
	unread  []snapshot.Held   // the saved records among those, which a checkpoint keeps until they are pushed
	status  *timeStatus
}

func newSorting(g *Ingress) *sorting {
	stage, timing := g.Stage, g.Stage.Timing
	needsTime := slices.ContainsFunc(stage.Inputs, func(in plan.Input) bool { return in.NeedsTime }) ||
		slices.ContainsFunc(stage.Graph.Kernels, func(k executor.Kernel) bool { return k.Tick > 0 || k.TTL > 0 })
	s := &sorting{Sorter: eventtime.NewSorter[heldRecord](&stage.Timing, g.MaxDrift, &g.time, needsTime), g: g, status: newTimeStatus(g.Stats, &timing)}
	s.releaser = releaser{sorting: s, warnings: jsapi.Throttle{Log: g.Log}}
	for i := range stage.Inputs {
		s.inputSources = append(s.inputSources, stage.SourceOf(i))
	}
	for _, link := range g.Links {
		s.linkSources = append(s.linkSources, slices.IndexFunc(timing.Sources, func(from plan.TimeSource) bool { return link.Sorted && from.Sender == link.From }))
	}
	if !timing.Sorts() {
		s.Drain()
	}
	s.restore(g.Start.Sorter)
	g.Start.Sorter.Held = nil // or they would be kept alive
	return s
}

// take tells the sorter of a delivery, and pushes all that may then go.
func (s *sorting) take(ctx context.Context, d *transport.Delivery) (err error) {
	s.g.work += recordWork
	switch s.Clock(d.Clock); d.Kind {
	case transport.KindMessage:
		err = s.takeMessage(ctx, &d.Message)
	case transport.KindFrame:
		s.holdFrame(&s.g.frame)
	case transport.KindBadFrame:
		err = s.g.pushBadFrame(ctx, d)
	case transport.KindProgress:
		s.Progress(d.Source, d.At)
	case transport.KindWatermark:
		s.Raise(d.Source, d.At)
	case transport.KindAbsent:
		s.Absent(d.Source)
	case transport.KindAnnouncement:
		s.hear(d.Announcement, d.At)
	case transport.KindStart:
		s.Start(d.At)
	}
	if err == nil {
		err = s.release(ctx)
	}
	return err
}

func (s *sorting) release(ctx context.Context) error {
	s.releaser.ctx = ctx
	if err := s.pushRefused(ctx); err != nil {
		return err
	}
	return s.Release(&s.releaser)
}

// followClock is for when no input waits. Where only the log tells the time, nothing is released outside an entry.
func (s *sorting) followClock(ctx context.Context) error {
	now := s.g.Source.Now()
	if now == 0 && s.g.Start.KeepsHeld {
		return nil
	}
	s.Clock(now)
	return s.release(ctx)
}

func (s *sorting) takeMessage(ctx context.Context, m *transport.Message) error {
	g, in, source := s.g, &s.g.Stage.Inputs[m.Input], s.inputSources[m.Input]
	arrival := cmp.Or(m.Stored, m.At)
	switch {
	case source < 0 && in.NeedsTime && !s.HasTime():
		s.holdWhole(m, eventtime.Position{Time: eventtime.Untimed})
	case source < 0:
		if err := s.release(ctx); err != nil {
			return err
		}
		if in.Lookup == nil { // an update needs no time, and must make no record late
			if err := s.Advance(&s.releaser); err != nil {
				return err
			}
		}
		g.timing = inflight.Timing{At: m.At, Arrival: arrival, Untimed: true}
		return g.pushMessage(ctx, m)
	case in.EventTime == nil:
		if in.Stream != "" {
			s.Progress(source, arrival)
		}
		s.holdWhole(m, eventtime.Position{Time: arrival})
	case m.Msg.Header != nil && stream.IsDeleteMarker(m.Msg): // it has no time, and must follow the value that it deletes
		s.holdWhole(m, eventtime.Position{Time: s.LatestOf(source), Arrival: transport.Never})
	default:
		s.Begin(source, arrival)
		s.holdRecords(m, source)
		highest, latest := s.End()
		if g.Stage.Timing.Announces && (in.Mapping != nil || g.Index == 0) {
			g.Source.Announce(transport.Announcement{Stage: g.Stage.Name, Partition: g.Index, Topic: in.Topic, Highest: highest, Latest: latest})
		}
	}
	return nil
}

func (s *sorting) hear(a *transport.Announcement, arrival ring.Time) {
	stage := s.g.Stage
	if a.Stage != stage.Name {
		s.Hear(-1, a, arrival)
		return
	}
	routed := slices.IndexFunc(stage.Inputs, func(in plan.Input) bool { return in.Topic == a.Topic && in.Mapping != nil && in.EventTime != nil })
	if routed >= 0 && a.Partition != s.g.Index {
		s.Hear(s.inputSources[routed], a, arrival)
	}
}

// holdWhole holds a message that is not decoded, since all its records have one time.
func (s *sorting) holdWhole(m *transport.Message, at eventtime.Position) {
	held := newHeldMessage(m)
	held.whole, held.left = true, 1
	s.Hold(m.Input, at, heldRecord{message: held})
	s.charge(held)
	m.Msg = nil
}

// holdRecords decodes a message of an event_time input, and holds those of its records that are this partition's.
func (s *sorting) holdRecords(m *transport.Message, source int) {
	g, r := s.g, &s.g.reader
	held := newHeldMessage(m)
	r.start(*m)
	held.Msg = r.message.Msg // unpacked, since that is what its records refer to
	g.work += len(held.Msg.Data)
	m.Msg, r.watermarks = nil, &s.Watermarks
	handleLate := r.in.EventTime.HandleLate
	var o inflight.Origin
	for r.more {
		held.reserve(r.in, g.Stage.Graph)
		if r.next(&o); o.Blank {
			break
		}
		if g.work += recordWork; !g.replay.counted {
			g.in++
		}
		at := eventtime.Position{Time: r.in.decoder.Time(), Arrival: cmp.Or(g.delivery.Order, r.arrival)}
		switch {
		case o.Failure != nil:
		case r.message.Answers && (r.in.decoder.More() || r.decoded > 1):
			o.Failure = deadletter.BadInput(deadletter.BadRequest, "the records of an event_time input are answered one by one, in time order; send one record in each request").Unredacted()
		case r.verdict == eventtime.Late && handleLate:
			s.status.countLate(source, g.replay.counted)
			at.Time = eventtime.Untimed
		case r.verdict != eventtime.OnTime:
			o.Failure = s.refuseTime(r.verdict, at.Time, source)
		default:
			s.resumeTicksAfter(at.Time)
		}
		if o.Failure != nil {
			s.refused = append(s.refused, o)
			continue
		}
		held.origin = o
		s.Hold(m.Input, at, held.add(r, &o))
	}
	r.watermarks = nil
	if n := len(s.refused); o.Blank && o.Answers && held.left == 0 || n > 0 && !s.refused[n-1].Last { // the egress needs an end to them
		s.refused = append(s.refused, inflight.Origin{Msg: o.Msg, Input: o.Input, Blank: true, Last: true, Answers: o.Answers && held.left == 0})
	}
	s.charge(held)
}

// holdFrame holds the records of a frame from another stage.
func (s *sorting) holdFrame(f *causal.Frame) {
	g, held, late := s.g, newHeldMessage(nil), lateFrame(f)
	for r := &g.record; f.Next(r); r.Data = nil {
		link, source := g.Links[r.Link], s.linkSources[r.Link]
		at := eventtime.Position{Time: min(max(r.Now, 0), eventtime.Latest), Stage: uint8(link.From.Number + 1)}
		refused := late
		if link.HasEventTime() {
			timing, _ := inflight.ReadTiming(r.Baggage)
			switch at.Arrival = timing.Arrival; {
			case timing.Untimed:
				at.Time = eventtime.Untimed
			case at.Time > g.time.Now(): // whatever it caused is no earlier, so has not been handled
				refused = nil
			case at.Time < g.time.Now() && timing.HandleLate:
				s.status.countLate(source, g.replay.counted)
				at.Time, refused = eventtime.Untimed, nil
			case at.Time < g.time.Now():
				refused = s.refuseTime(eventtime.Late, at.Time, source)
			}
			if refused == nil && at.Time != eventtime.Untimed {
				s.resumeTicksAfter(at.Time)
			}
		}
		if source < 0 {
			at.Time = eventtime.Untimed
		}
		if g.work += recordWork; !g.replay.counted {
			g.received++
		}
		if refused != nil {
			s.refused = append(s.refused, inflight.Origin{Linked: new(*r), Failure: refused})
		} else {
			s.Hold(s.runOf(r), at, held.addLinked(r))
		}
	}
	s.charge(held)
}

func (s *sorting) runOf(r *causal.Record) int {
	return len(s.inputSources) + slices.Index(s.g.Stage.LinksIn, s.g.Links[r.Link])
}

// resumeTicksAfter has the ticks that follow a new record publish, though the clock says that an earlier owner may have run them.
func (s *sorting) resumeTicksAfter(at ring.Time) {
	s.g.Start.RepeatedUntil = min(s.g.Start.RepeatedUntil, at)
}

func (s *sorting) refuseTime(verdict eventtime.Verdict, at ring.Time, source int) *deadletter.Failure {
	from, now := s.g.Stage.Timing.Sources[source], s.g.time.Now()
	switch verdict {
	case eventtime.Future:
		return deadletter.BadInput(deadletter.FutureTime, fmt.Sprintf("its time, %s, is more than lateness and max_drift (%v) ahead of its arrival; correct the sender's clock or the time's unit",
			formatTime(at), from.Input.EventTime.Lateness+s.g.MaxDrift))
	case eventtime.BeforeEpoch:
		return deadletter.BadInput(deadletter.BadTime, fmt.Sprintf("its time, %s, is before 1970", formatTime(at)))
	}
	s.status.countLate(source, s.g.replay.counted)
	advice := "raise lateness, or set late: handle"
	if from.Sender != nil { // nothing that depends on this run may be said, since a replay must give the same letter
		advice = "stage " + from.Sender.Name + " repeats it after a crash, or was passed over, or max_held is too low"
	}
	return deadletter.BadInput(deadletter.Late, fmt.Sprintf("its time, %s, is %v before %s, which has been handled; %s",
		formatTime(at), time.Duration(now-at), formatTime(now), advice))
}

func formatTime(at ring.Time) string { return time.Unix(0, int64(at)).UTC().Format(time.RFC3339Nano) }

// pushRefused gives consecutive origins to the records that no kernel will see.
func (s *sorting) pushRefused(ctx context.Context) error {
	g := s.g
	if len(s.refused) == 0 {
		return nil
	}
	if err := g.awaitFlightRoom(ctx); err != nil {
		return err
	}
	for ; len(s.refused) > 0; s.refused = s.refused[1:] {
		if err := g.reserve(ctx); err != nil {
			return err
		}
		o := &s.refused[0]
		if o.Linked != nil {
			g.pushLinked(o.Linked, 0, o.Failure)
			continue
		}
		if *g.Table.At(g.Inlet.Origin()) = *o; o.Last {
			g.pushedBytes += int64(o.Msg.Size())
		}
		g.Inlet.Push(nil, 0, g.time.Now())
		g.work += recordWork
	}
	s.refused, s.unread = nil, nil
	return nil
}
