package child

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

const (
	calibrateEvery = time.Second
	clockSamples   = 4
	driftOneIn     = 20_000 // two crystals may part by 50 parts in a million
)

// clock estimates the kernels' timer from the host's. A sample is taken between a command and its reply, so its error is at
// most that round trip. The quickest sample is kept until drift could have made it worse than a new one.
type clock struct {
	offset    atomic.Int64 // what the timer shows when the host's clock is at zero
	at, width int64        // when the sample in use was asked for, and its round trip
}

// Clock returns what the kernels' timer shows now.
func (c *conn) Clock() int64 { return executor.Nanoseconds() + c.clock.offset.Load() }

// followClock calibrates the clock if any kernel takes timestamps, and repeats that until the kernels end.
func (c *conn) followClock(ctx context.Context) error {
	kernel := slices.IndexFunc(c.Layout.Plans, func(p shm.KernelPlan) bool { return p.Flushed != 0 })
	if kernel < 0 {
		return nil
	}
	if err := c.calibrate(ctx, kernel); err != nil {
		return err
	}
	c.goroutines.Go(func() {
		ctx, heartbeat := context.WithoutCancel(ctx), c.Layout.Heartbeat(c.Shared)
		for ticks := time.Tick(calibrateEvery); ; {
			select {
			case <-ticks:
			case <-c.stopped:
				return
			}
			// A kernel in event mode is not launched only to tell the time.
			before := heartbeat
			if heartbeat = c.Layout.Heartbeat(c.Shared); (heartbeat != before || c.Layout.Plans[kernel].Parked == 0) && c.calibrate(ctx, kernel) != nil {
				return // the outlet gets the same error
			}
		}
	})
	return nil
}

func (c *conn) calibrate(ctx context.Context, kernel int) error {
	c.commands.Lock()
	defer c.commands.Unlock()
	for range clockSamples {
		asked := executor.Nanoseconds()
		answer, err := c.runCommand(ctx, kernel, shm.Command{Kind: shm.CommandDescribe})
		if err != nil {
			return err
		}
		if best, width := &c.clock, executor.Nanoseconds()-asked; best.at == 0 || width <= best.width+(asked-best.at)/driftOneIn {
			best.at, best.width = asked, width
			best.offset.Store(answer.Clock - asked - width/2)
		}
	}
	return nil
}
