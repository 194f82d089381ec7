package file

import (
	"context"
	"encoding/binary"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition/eventtime"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// maxClosingTicks bounds the further ticks of a kernel whose Tick can forget a key, but leaves some.
const maxClosingTicks = 4096

// closeWindows moves time on after the last record, for each kernel that ticks, publishers first. Over NATS it would go on for ever,
// and so would the results of a kernel that reports at every tick. So it goes only as far as each kernel can be seen to need.
func (r *Run) closeWindows(ctx context.Context, checkpoint Checkpointer) error {
	var latest ring.Time
	for _, s := range r.stages {
		for _, at := range s.source.latest {
			latest = max(latest, at)
		}
	}
	if latest == 0 { // records that are handled on arrival still need a time
		latest = r.now
	}
	// The stages without event time come first, since their results can go to those with it.
	for _, c := range []closing{{Run: r, time: &r.now, last: r.now}, {Run: r, event: true, time: &r.watermark, last: latest}} {
		c.checkpoint = checkpoint
		if err := c.closeAll(ctx); err != nil {
			return err
		}
	}
	return nil
}

// closing ends one of a run's two times: the clock, or event time.
type closing struct {
	*Run
	checkpoint Checkpointer
	event      bool
	time       *ring.Time
	last       ring.Time // no record so far, or result of a tick, is later
}

func (c *closing) closeAll(ctx context.Context) error {
	err := c.advance(ctx, c.last+1)
	for _, stage := range c.Plan.Stages {
		for i := 0; err == nil && stage.Timing.Event == c.event && i < len(stage.Graph.Kernels); i++ {
			if stage.Graph.Kernels[i].Tick > 0 {
				err = c.closeKernel(ctx, stage, i)
			}
		}
	}
	return err
}

// closeKernel ticks a kernel through its open period and its longest duration parameter, such as a session's gap or a window's size.
// If its Tick forgets keys, it goes on until there are none.
func (c *closing) closeKernel(ctx context.Context, stage *plan.Stage, index int) error {
	k := &stage.Graph.Kernels[index]
	period := ring.Time(k.Tick)
	end := c.last + min(max(longestDuration(k), 1)-1, eventtime.Latest-c.last)
	if err := c.advance(ctx, end-end%period+period); err != nil {
		return err
	}
	for ticks := ring.Time(1); k.Def.TickForgets() && ticks <= maxClosingTicks/2 && period < (eventtime.Latest-*c.time)/ticks; ticks *= 2 {
		state, err := c.checkpoint(ctx, stage)
		if err != nil || !hasKeys(k, state, index) {
			return err
		}
		if err := c.advance(ctx, *c.time+ticks*period); err != nil {
			return err
		}
	}
	return nil
}

// advance fires the ticks up to a time. Their results lie just before it.
func (c *closing) advance(ctx context.Context, to ring.Time) error {
	*c.time = max(*c.time, min(to, eventtime.Latest))
	c.last = *c.time - 1
	return c.round(ctx, nil)
}

func longestDuration(k *executor.Kernel) (longest ring.Time) {
	for _, p := range k.Def.Params {
		if p.Type.Kind == schema.Duration {
			longest = max(longest, ring.Time(binary.LittleEndian.Uint64(k.Params[p.Offset:])))
		}
	}
	return longest
}

func hasKeys(k *executor.Kernel, state snapshot.Checkpoint, index int) bool {
	for rest := state.Kernels[index].Entries; len(rest) > 0; rest = rest[k.EntryStride():] {
		if snapshot.Entry(rest).Expires() > state.Now {
			return true
		}
	}
	return false
}
