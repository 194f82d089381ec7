package ingress

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Fed is a record that a test puts on a private topic, for the [plan.Feed]s of one partition.
type Fed struct {
	Msg     *nats.Msg // for a dead letter
	Key     []byte
	Rings   []int
	Records [][]byte // one for each of Rings
	Quiet   bool     // another partition makes its dead letter
}

// Feed pushes a record at the current time. Call it in a command of the mailbox, and not in a durable pipeline.
func (g *Ingress) Feed(ctx context.Context, f Fed) (err error) {
	now := g.Start.Inputs.Physical()
	if s := g.sorting; s == nil {
		err = g.advance(ctx, ring.Time(now))
	} else if err = s.followClock(ctx); err == nil {
		err = s.Advance(&s.releaser)
	}
	if err == nil {
		err = g.reserve(ctx)
	}
	if err != nil {
		return err
	}
	*g.Table.At(g.Inlet.Origin()) = inflight.Origin{Msg: f.Msg, Record: f.Msg.Data, Input: inflight.NoInput, Last: true, Blank: f.Quiet}
	g.Table.SetTiming(g.Inlet.Origin(), inflight.Timing{At: ring.Time(now), Arrival: ring.Time(now), Untimed: true})
	for i, ring := range f.Rings {
		copy(g.Inlet.Record(ring), f.Records[i])
	}
	g.pushedBytes += int64(f.Msg.Size())
	g.Inlet.Push(f.Key, uint64(g.Start.Inputs.NowAt(now)), g.time.Now(), f.Rings...)
	return nil
}

// CatchUpEventTime moves the event_time inputs on to the clock's time. Call it in a command of the mailbox.
func (g *Ingress) CatchUpEventTime() {
	if g.sorting != nil {
		g.sorting.Skip(ring.Time(g.Start.Inputs.Physical()))
	}
}
